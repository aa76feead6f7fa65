"""`Provisioner` for asyncio."""

import asyncio
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar

from provisioner.api import Provisioner
from provisioner.clock import Clock
from provisioner.compute import Compute, Finding
from provisioner.errors import CancelledError
from provisioner.events import Event, OnEvent
from provisioner.models import Offer
from provisioner.results import Fleet, Plan, Sweep
from provisioner.spec import FleetSpec

T = TypeVar("T")


class AsyncProvisioner:
    """The methods of `Provisioner`, awaited. `on_event` is called on the event loop.

    Cancelling a task rolls its work back, and the task ends only once that is done. If the
    rollback leaves something behind, the task raises `CleanupError` instead.
    """

    def __init__(
        self,
        *,
        backends: Sequence[Compute] | None = None,
        database_url: str | None = None,
        home: str | os.PathLike[str] | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.blocking = Provisioner(
            backends=backends, database_url=database_url, home=home, clock=clock
        )
        """The `Provisioner` underneath, for use from threads, as with `connect`."""
        # An apply can take an hour, so calls never queue, here or in the loop's own executor.
        self._threads = ThreadPoolExecutor(max_workers=10_000, thread_name_prefix="provisioner")

    async def offers(self, spec: FleetSpec | None = None) -> list[Offer]:
        return await self._read(self.blocking.offers, spec)

    async def plan(self, spec: FleetSpec) -> Plan:
        return await self._read(self.blocking.plan, spec)

    async def apply(
        self, spec: FleetSpec, *, recreate: bool = False, on_event: OnEvent | None = None
    ) -> Fleet:
        return await self._write(partial(self.blocking.apply, spec, recreate=recreate), on_event)

    async def scale(self, name: str, nodes: int, *, on_event: OnEvent | None = None) -> Fleet:
        return await self._write(partial(self.blocking.scale, name, nodes), on_event)

    async def down(self, name: str, *, on_event: OnEvent | None = None) -> Fleet:
        return await self._write(partial(self.blocking.down, name), on_event)

    async def ls(self) -> list[Fleet]:
        return await self._read(self.blocking.ls)

    async def status(self, name: str) -> Fleet:
        return await self._read(self.blocking.status, name)

    async def gc(self, *, owner: str | None = None, on_event: OnEvent | None = None) -> Sweep:
        return await self._write(partial(self.blocking.gc, owner=owner), on_event)

    async def inventory(self) -> Sweep:
        return await self._read(self.blocking.inventory)

    async def watch(
        self, *, interval: float = 30, once: bool = False, on_event: OnEvent | None = None
    ) -> None:
        await self._write(partial(self.blocking.watch, interval=interval, once=once), on_event)

    async def doctor(self) -> list[Finding]:
        return await self._read(self.blocking.doctor)

    async def close(self) -> None:
        """Waits for the calls that are under way."""
        await asyncio.to_thread(self._threads.shutdown)
        await asyncio.to_thread(self.blocking.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _read(self, method: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, method, *args)

    async def _write(self, method: Callable[..., T], on_event: OnEvent | None) -> T:
        loop, cancel = asyncio.get_running_loop(), threading.Event()

        def relay(event: Event) -> None:
            if on_event:
                loop.call_soon_threadsafe(on_event, event)

        work = self._read(partial(method, on_event=relay, cancel=cancel))
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            cancel.set()
            while not work.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([work])
            with suppress(CancelledError):
                # Too late to cancel: the caller must hear of a fleet that is up and billing.
                if (result := work.result()) is not None:
                    return result
            raise
