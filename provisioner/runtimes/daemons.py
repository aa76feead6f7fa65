"""A runtime's processes on the nodes: finding, launching and ending them.

Every process inherits a mark in its environment that names the runtime, the fleet, the host and
the daemon. That is how we tell ours from anyone else's; a process id could have been reused.
"""

import textwrap
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, NoReturn

from provisioner import containers
from provisioner.errors import NodeError
from provisioner.remote import Command, CommandResult, Label, Remote, programs, require_ok
from provisioner.runtimes import on_node
from provisioner.runtimes.base import WORKER, Daemon, Env, NodeInfo, Runtime, RuntimeNode
from provisioner.software.pythons import FIND_PYTHON, NAME_ONE, NODES_OWN
from provisioner.util.digests import short_digest

SLACK_SECONDS = 60
"""What a script gets beyond its own deadline, to start up and to report."""

_PARENTS = ("/tmp", "/var/tmp", "/dev/shm")
_MAX_LOGS_SHOWN = 5

_END = """
mark=$1
ours() { grep -lsF "PROVISIONER_RUNTIME=$mark" /proc/[0-9]*/environ | cut -d/ -f3; }
kill -s TERM $(ours) 2>/dev/null
tenths=0
while left=$(ours); [ -n "$left" ]; do
  [ $tenths -lt 30 ] || kill -s KILL $left 2>/dev/null
  [ $tenths -lt 200 ] || { echo "These processes will not end:" $left >&2; exit 1; }
  tenths=$((tenths + 1))
  sleep 0.1
done
"""
# Each host has a folder of its own inside the fleet's, which goes with the last of them.
_REMOVE_FOLDER = """
fleet=${mark%%/*}; shift
for parent; do
  [ -O "$parent/$fleet" ] && [ ! -L "$parent/$fleet" ] || continue
  rm -rf "${parent:?}/$mark"
  ls "$parent/$fleet"/*/env >/dev/null 2>&1 || rm -rf "${parent:?}/$fleet"
done
"""
_TAIL = """
cd "$1" && shift && for log; do
  [ ! -s "$log" ] || { echo "$log:"; grep . "$log" | tail -n 20 | cut -c -400 | sed 's/^/  /'; }
done
"""


class DaemonStart(NamedTuple):
    """One daemon to start, with its node and what it needs there."""

    node: RuntimeNode
    daemon: Daemon
    env: Env
    files: Mapping[str, str]
    """For the node's private folder, by name."""


class Daemons:
    def __init__(
        self, remote: Remote, runtime: Runtime, cancel: threading.Event | None = None
    ) -> None:
        self._remote = remote
        self._runtime = runtime
        self._cancel = cancel
        self._key = f"provisioner-{runtime.name}-{_digest(remote.roster.id)}"

    def describe(self, python: str, ports: Mapping[str, Sequence[int]]) -> dict[int, NodeInfo]:
        """Describe every node. The head also reports the first free port in each list."""
        roster = self._remote.roster
        if not roster.container:
            return self._describe(python, ports)
        # Only the host sees every container's processes, and only the image knows its Python.
        infos = self._describe(NODES_OWN, ports)
        return {
            rank: infos[rank].replace(
                python=image.python, python_version=image.python_version, packages=image.packages
            )
            for rank, image in self._describe(python, {}, in_container=True).items()
        }

    def _describe(
        self, python: str, ports: Mapping[str, Sequence[int]], *, in_container: bool = False
    ) -> dict[int, NodeInfo]:
        roster, commands = self._remote.roster, {}
        for host in roster.hosts:
            request = {
                "parents": _PARENTS,
                "folder": self._mark(host.rank),
                "mark": f"PROVISIONER_RUNTIME={self._mark(host.rank)}",
                "packages": [self._runtime.package, *self._runtime.optional_packages],
                "ports": ports if host == roster.hosts[0] else {},
            }
            command = on_node.script(
                "describe",
                "describe runtime",
                python,
                request,
                roster.user_env(),
                120,
                roster.workdir,
            )
            commands[host.rank] = containers.inside(roster, command) if in_container else command
        results = self._remote.run(commands, cancel=self._cancel)
        require_ok(results, f"start {self._runtime.title}")
        return {rank: NodeInfo(**programs.answer(done, NAME_ONE)) for rank, done in results.items()}

    def launch(self, launches: Sequence[DaemonStart], timeout: float) -> None:
        """Start them all at once, and return when all are ready."""
        roster, commands = self._remote.roster, {}
        for node, daemon, env, files in launches:
            ours = {
                "PROVISIONER_RUNTIME": self._mark(node.rank, daemon.name),
                "SPT_NOENV": "1",  # or setting a process title wipes the mark
                "PYTHONUNBUFFERED": "1",
            }
            request = vars(daemon) | {"env": {**daemon.env, **ours}, "files": files}
            request |= {"folder": node.info.folder, "timeout": timeout}
            python = node.info.python
            if roster.container:  # The daemon runs inside, and what launches it runs on the host.
                argv = ["sh", "-c", FIND_PYTHON + 'exec "$@"', "sh", python, *daemon.argv]
                request["argv"] = containers.argv_inside(roster, argv, [*env, *daemon.env, *ours])
                python = NODES_OWN
            commands[node.rank] = on_node.script(
                "launch",
                "start runtime",
                python,
                request,
                env,
                timeout + SLACK_SECONDS,
                roster.workdir,
            )
        results = self._remote.run(commands, fail_fast=True, cancel=self._cancel)
        faults = {
            rank: _reason(result)
            for rank, result in results.items()
            if not result.ok and result.outcome != "stopped"
        }
        if faults:
            self.raise_faults([launch.node for launch in launches], faults)

    def raise_faults(self, nodes: Sequence[RuntimeNode], faults: Mapping[int, str]) -> NoReturn:
        """Raise a `NodeError` that names each faulty node, with the tail of its logs."""
        faulty = [node for node in nodes if node.rank in faults]
        logs = ("head.log", "worker.log", *self._runtime.logs)
        label = Label("read runtime logs")
        tails = self._remote.run(
            {
                node.rank: Command.shell(_TAIL, node.info.folder, *logs, timeout=30, label=label)
                for node in faulty[:_MAX_LOGS_SHOWN]
            },
            cancel=self._cancel,
        )
        lines = [f"{self._runtime.title} is not ready."]
        for node in faulty:
            lines.append(f"  rank {node.rank} ({node.host.name}): {faults[node.rank]}")
            if node.rank in tails and (tail := tails[node.rank].stdout.rstrip()):
                lines.append(textwrap.indent(tail, "    "))
        raise NodeError("\n".join(lines))

    def end(
        self, ranks: Iterable[int], *, keep_head_of: int | None = None
    ) -> dict[int, CommandResult]:
        """End these ranks' daemons and remove their files. Of one rank, end just the worker."""
        everything = _END + self._runtime.clean_up + _REMOVE_FOLDER
        commands = {}
        for rank in ranks:
            if rank == keep_head_of:
                mark = self._mark(rank, WORKER)
                words = [_END, mark]
            else:
                mark = self._mark(rank)
                words = [everything, mark, *_PARENTS]
            label = Label("stop runtime", details={"mark": mark})
            commands[rank] = Command.shell(*words, timeout=120, label=label)
        return self._remote.run(commands, cancel=self._cancel)

    def _mark(self, rank: int, daemon: str = "") -> str:
        """Return the text that marks a host's processes.

        It uses the host's id, since its rank can change when the master is lost.
        """
        return f"{self._key}/{_digest(self._remote.host(rank).id)}/{daemon}"


def _digest(id_: str) -> str:
    """Return a short hash: Ray's socket paths include it, and are limited to 107 bytes."""
    return short_digest(id_, 7)


def _reason(result: CommandResult) -> str:
    return result.stderr.strip() or result.summary
