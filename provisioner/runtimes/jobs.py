"""Running the user's program across a fleet: all of its ranks, or none."""

import re
import secrets
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace

from provisioner.errors import InputError, NodeError
from provisioner.fabric import discover, environment
from provisioner.models import Model
from provisioner.remote import Command, Line, OnOutput, Remote, Result, require_ok
from provisioner.remote.mpi import MpiNode, mpirun
from provisioner.runtimes.lifecycle import RUNTIMES
from provisioner.runtimes.on_node import FIND_PYTHON, answer
from provisioner.runtimes.records import Record

LAUNCHERS = ("torchrun", "mpi", *RUNTIMES)

# Like torchrun itself, take a script or `-m MODULE` to mean Python. Anything else is a program.
_PROGRAM = """
case $1 in *.py | -m) set -- "$python" -u "$@" ;; esac
"""
_CHECK_PROGRAM = """
case $1 in
  -m) ;;
  *.py) [ -f "$1" ] ;;
  */*) [ -f "$1" ] && [ -x "$1" ] ;;
  *) command -v -- "$1" >/dev/null ;;
esac || { printf '%s: not found, or not executable\\n' "$1" >&2; exit 127; }
"""
_CHECK_TORCH = """
exec "$python" -c '
import importlib.util, socket, sys
if not importlib.util.find_spec("torch"):
    sys.exit("torch is not installed for " + sys.executable + ". Name another with --python.")
with socket.socket() as probe:
    probe.bind(("", 0))
    print("\\nanswer", probe.getsockname()[1])
'
"""
# Left to itself, every node's torchrun buries the user's error under a traceback of its own.
_QUIET_TORCHRUN = """
import logging, sys, warnings
warnings.simplefilter("ignore")
from torch.distributed.elastic.multiprocessing import api, errors
from torch.distributed.run import main
logging.disable()
try:
    main()
except (errors.ChildFailedError, api.SignalException):
    sys.exit(1)
"""
# torchrun exits with 1 whatever became of its workers, so each of them reports its own end.
_TORCHRUN = f"""
marker=$1 settings=$2; shift 2
{_PROGRAM}
exec "$python" -c '{_QUIET_TORCHRUN}' $settings --no-python sh -c \\
  '"$@" || {{ code=$?; echo "$0 $RANK $code" >&2; exit $code; }}' "$marker" "$@"
"""
# Once a reboot has emptied /tmp, any user of the node can make a folder of the same name.
_DRIVER = """
[ ! -L "${1%/*}" ] && [ -O "${1%/*}" ] && [ -f "$1/env" ] ||
  { echo "The runtime's files are gone from $1. Start it again." >&2; exit 1; }
. "$1/env"; shift
"""


class JobResult(Model):
    exit_code: int
    """That of the first process to fail, or 128 plus the signal that ended it. Else 0."""
    failure: str | None = None


@dataclass(frozen=True)
class Job:
    remote: Remote
    argv: Sequence[str]
    python: str | None
    per_node: int | None
    on_output: OnOutput
    cancel: threading.Event | None

    def __post_init__(self) -> None:
        if isinstance(self.argv, str) or not self.argv:
            raise InputError("Give the program and its arguments, as in: -- train.py --epochs 3")
        if (first := self.argv[0]).startswith("-") and first != "-m":
            raise InputError(f"The command must begin with a program, a script or -m, not {first}.")
        if self.per_node is not None and self.per_node < 1:
            raise InputError("A job needs at least one process per node.")


def run(job: Job, launcher: str) -> JobResult:
    """Raises `NodeError` if the job cannot start on every node, or if a node is lost."""
    if launcher not in LAUNCHERS:
        raise InputError(f"{launcher!r} is not a launcher. Choose from {', '.join(LAUNCHERS)}.")
    if launcher in RUNTIMES:
        return _driver(job, launcher)
    return _torchrun(job) if launcher == "torchrun" else _mpi(job)


def _places(job: Job) -> list[MpiNode]:
    """One process per GPU, unless the user said otherwise, and one on a node that has none."""
    roster, fabric = job.remote.roster, discover(job.remote)
    settings = environment(fabric)
    return [
        MpiNode(
            host=host,
            address=str(fabric.control[host.rank].address),
            slots=job.per_node or len(fabric.nodes[host.rank].gpus) or 1,
            env=settings[host.rank] | roster.env,
        )
        for host in roster.hosts
    ]


def _check_everywhere(job: Job, script: str, doing: str) -> dict[int, Result]:
    python, env = job.python or "python3", job.remote.roster.env
    check = Command.shell(FIND_PYTHON + script, python, job.argv[0], env=env, timeout=120)
    results = job.remote.run(check, cancel=job.cancel)
    require_ok(results, doing)
    return results


def _torchrun(job: Job) -> JobResult:
    places = _places(job)
    checks = _check_everywhere(job, _CHECK_PROGRAM + _CHECK_TORCH, "launch torchrun")
    port = answer(checks[places[0].host.rank])
    marker, commands = f"ended-{secrets.token_hex(8)}", {}
    # The static rendezvous takes addresses. The dynamic one would have the nodes trade host names.
    for index, place in enumerate(places):
        settings = (
            f"--nnodes={len(places)} --node-rank={index} --nproc-per-node={place.slots} "
            f"--master-addr={places[0].address} --master-port={port} --local-addr={place.address}"
        )
        words = [job.python or "python3", marker, settings, *job.argv]
        commands[place.host.rank] = Command.shell(FIND_PYTHON + _TORCHRUN, *words, env=place.env)
    failures: list[JobResult] = []

    def read(line: Line) -> None:
        # The marker alone is not enough: a job that lists processes prints it too.
        report = re.search(rf"{marker} (\d+) (\d+)$", line.text)
        if report:
            process, code = report.groups()
            failure = f"process {process}, on rank {line.rank}, exited with code {code}"
            failures.append(JobResult(exit_code=int(code), failure=failure))
            line = replace(line, text=line.text[: report.start()])
        if line.text or not report:
            job.on_output(line)

    results = job.remote.run(commands, on_output=read, fail_fast=True, cancel=job.cancel)
    outcome = _outcome(results, "torchrun")
    # A process that loses a peer raises, which is code 1, and can be quicker to exit than the peer.
    return min(failures, key=lambda failure: failure.exit_code == 1, default=outcome)


def _mpi(job: Job) -> JobResult:
    argv = job.argv
    if job.python or argv[0] == "-m" or argv[0].endswith(".py"):
        _check_everywhere(job, _CHECK_PROGRAM, "launch MPI")
        argv = [
            "sh",
            "-c",
            FIND_PYTHON + _PROGRAM + 'exec "$@"',
            "sh",
            job.python or "python3",
            *argv,
        ]
    result = mpirun(job.remote, _places(job), argv, on_output=job.on_output, cancel=job.cancel)
    return _outcome({result.rank: result}, "mpirun")


def _driver(job: Job, name: str) -> JobResult:
    """One process on the head, connected to the runtime, which spreads the work itself."""
    roster, runtime = job.remote.roster, RUNTIMES[name]
    if job.per_node:
        raise InputError(f"{runtime.title} spreads the work itself, so --per-node does not apply.")
    session = Record(roster, runtime).session()
    head = roster.hosts[0]
    if not session or not session.proven or session.head_id != head.id:
        raise NodeError(
            f"{runtime.title} is not running. Run: provision start {roster.name} {name}"
        )
    script = _DRIVER + FIND_PYTHON + _PROGRAM + 'exec "$@"'
    words = [session.folder, job.python or session.python, *job.argv]
    command = Command.shell(script, *words, env=roster.env)
    results = job.remote.run(
        {head.rank: command}, on_output=job.on_output, fail_fast=True, cancel=job.cancel
    )
    return _outcome(results, job.argv[0])


def _outcome(results: dict[int, Result], program: str) -> JobResult:
    require_ok({r: end for r, end in results.items() if end.exit_code is None}, "finish the job")
    for rank, end in results.items():
        if end.exit_code:
            return JobResult(
                exit_code=end.exit_code, failure=f"{program}, on rank {rank}, {end.summary}"
            )
    return JobResult(exit_code=0)
