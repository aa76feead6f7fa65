"""Reaching nodes over SSH, with one connection to each host and to each jump host."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from provisioner.errors import InputError
from provisioner.remote.direct import Connection, DirectLogins, RefusedError, can_follow, why
from provisioner.remote.hostkeys import HostKeys
from provisioner.remote.library import asyncssh
from provisioner.remote.multiplexing import SharedLogin
from provisioner.remote.roster import Host, Roster
from provisioner.remote.routes import Route, Routes
from provisioner.remote.transport import Duplex, Shell, UnreachableError

_Login = Connection | SharedLogin
_Streams = tuple[asyncssh.SSHWriter[bytes], asyncssh.SSHReader[bytes], asyncssh.SSHReader[bytes]]

_HANDSHAKES = 64
_SESSIONS = 8  # per connection: sshd's MaxSessions is usually 10
_SLOW_SECONDS = 1.0  # a handshake that takes longer is waiting, not working
_FAILURE_MEMORY_SECONDS = 60


@dataclass(frozen=True)
class _Way:
    """A route, and which client takes it. A jump host can have a connection of each."""

    route: Route
    by_openssh: bool = False


class SshTransport:
    ends_background_processes = False

    def __init__(self, roster: Roster, connect_timeout: float) -> None:
        self._route_to = Routes(roster).to
        self._routes: dict[int, Route] = {}
        self._host_keys = HostKeys(roster.folder)
        self._direct = DirectLogins(self._host_keys, connect_timeout)
        self._connect_timeout = connect_timeout
        self._logins: dict[_Way, asyncio.Task[_Login]] = {}
        self._retry_at: dict[_Way, float] = {}
        self._handshakes = asyncio.Semaphore(_HANDSHAKES)
        self._sessions = defaultdict[int, asyncio.Semaphore](lambda: asyncio.Semaphore(_SESSIONS))

    async def connect(self, host: Host) -> _Login:
        try:
            if host.rank not in self._routes:
                self._routes[host.rank] = await asyncio.to_thread(self._route_to, host)
            return await self._login(_Way(self._routes[host.rank]))
        except InputError as error:
            raise UnreachableError(str(error)) from error

    @asynccontextmanager
    async def shell(self, host: Host) -> AsyncIterator[Shell]:
        login = await self.connect(host)
        if isinstance(login, SharedLogin):
            async with login.shell() as shell:
                yield shell
            return
        async with self._sessions[host.rank]:
            try:
                stdin, stdout, stderr = await self._open_session(login)
            except (asyncssh.Error, OSError) as error:
                raise UnreachableError(f"{host.name} gave no session: {why(error)}") from error
            try:
                yield Shell(_Writer(stdin), _Reader(stdout), _Reader(stderr), abort=stdin.close)
            finally:
                stdin.close()

    async def dial(self, host: Host, port: int, stack: AsyncExitStack) -> Duplex | None:
        login = await self.connect(host)
        if isinstance(login, SharedLogin):
            return None
        for address in filter(None, ("localhost", host.private_ip)):
            with suppress(asyncssh.Error, OSError):
                reader, writer = await login.open_connection(address, port)
                stack.callback(writer.close)
                return _Reader(reader), _Writer(writer)
        return None  # sshd may forbid forwarding, or the port may be on another address

    def forget_failures(self) -> None:
        self._retry_at.clear()

    async def close(self) -> None:
        for task in self._logins.values():
            task.cancel()
        outcomes = await asyncio.gather(*self._logins.values(), return_exceptions=True)
        await asyncio.gather(*(_close(login) for login in outcomes if isinstance(login, _Login)))

    async def _open_session(self, connection: Connection) -> _Streams:
        """Open a session, and retry while it is refused.

        sshd refuses one while it has MaxSessions, and counts some that we have closed.
        """
        open_session = partial(connection.open_session, "exec sh", encoding=None, request_pty=False)
        retry_seconds = 2 * self._connect_timeout
        async with asyncio.timeout(2 * retry_seconds):
            with suppress(asyncssh.ChannelOpenError):
                return await open_session()
            import tenacity  # only now, since setting it up costs more than most sessions do

            return await tenacity.AsyncRetrying(
                retry=tenacity.retry_if_exception_type(asyncssh.ChannelOpenError),
                wait=tenacity.wait_random_exponential(multiplier=0.05, max=1),
                stop=tenacity.stop_after_delay(retry_seconds),
                reraise=True,
            )(open_session)

    async def _login(self, way: _Way) -> _Login:
        task = self._logins.get(way)
        if task is None or self._is_stale(way, task):
            task = self._logins[way] = asyncio.create_task(self._open(way, task))
        return await asyncio.shield(task)

    def _is_stale(self, way: _Way, task: asyncio.Task[_Login]) -> bool:
        if not task.done():
            return False
        if task.exception():
            return task.get_loop().time() >= self._retry_at.get(way, 0)
        return task.result().is_closed()

    async def _open(self, way: _Way, stale: asyncio.Task[_Login] | None) -> _Login:
        """Log in with asyncssh where that does what the SSH config says, and else with `ssh`."""
        if stale and not stale.exception():
            await _close(stale.result())
        route, by_openssh = way.route, _Way(way.route, by_openssh=True)
        if way.by_openssh:
            return await self._open_with_openssh(way)
        if not can_follow(route):
            return await self._login(by_openssh)
        jump = await self._jump(way)
        if isinstance(jump, SharedLogin):
            return await self._login(by_openssh)
        try:
            async with self._handshake(way):
                return await self._direct.log_in(route, jump)
        except RefusedError:
            if not route.is_ours:  # `ssh` also has Kerberos, security keys and the keychain.
                with suppress(UnreachableError):
                    return await self._login(by_openssh)
            raise

    async def _open_with_openssh(self, way: _Way) -> SharedLogin:
        jump = None if way.route.open_master else await self._jump(way)
        assert not isinstance(jump, Connection)
        async with self._handshake(way):
            login = SharedLogin(way.route, jump, self._host_keys)
            await login.open()
        return login

    async def _jump(self, way: _Way) -> _Login | None:
        if way.route.jump is None:
            return None
        try:
            return await self._login(_Way(way.route.jump, way.by_openssh))
        except UnreachableError as error:
            raise type(error)(f"on the way to {way.route}: {error}") from error

    @asynccontextmanager
    async def _handshake(self, way: _Way) -> AsyncIterator[None]:
        """Limit the handshakes at work, without letting dead hosts hold up the queue.

        A host that was slow to fail then fails at once for a while.
        """
        await self._handshakes.acquire()
        loop = asyncio.get_running_loop()
        over = loop.create_future()
        over.add_done_callback(lambda _: self._handshakes.release())
        timer = loop.call_later(_SLOW_SECONDS, over.cancel)
        try:
            yield
        except UnreachableError:
            if over.done():
                self._retry_at[way] = loop.time() + _FAILURE_MEMORY_SECONDS
            raise
        finally:
            timer.cancel()
            over.cancel()


async def _close(login: _Login) -> None:
    if isinstance(login, SharedLogin):
        await login.close()
    else:
        login.close()
        await login.wait_closed()


@dataclass(frozen=True)
class _Reader:
    """A stream that simply ends when its connection is lost."""

    stream: asyncssh.SSHReader[bytes]

    async def read(self, n: int) -> bytes:
        try:
            return await self.stream.read(n)
        except (asyncssh.Error, OSError):
            return b""


@dataclass(frozen=True)
class _Writer:
    """A stream that fails like a pipe when its connection is lost."""

    stream: asyncssh.SSHWriter[bytes]

    def write(self, data: bytes) -> None:
        self.stream.write(data)

    def write_eof(self) -> None:
        self.stream.write_eof()

    async def drain(self) -> None:
        try:
            await self.stream.drain()
        except asyncssh.Error as error:
            raise BrokenPipeError(error.reason) from error
