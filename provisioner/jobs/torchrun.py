"""Running a job with one torchrun on each node."""

import secrets
from dataclasses import replace

from provisioner.jobs.job import JobResult
from provisioner.jobs.on_node.failures import Failure, first_cause, split_report
from provisioner.jobs.placing import job_nodes
from provisioner.jobs.plan import JobPlan, job_result
from provisioner.jobs.program import PROGRAM, check_program
from provisioner.jobs.request import JobRequest
from provisioner.remote import Command, Label, OnOutput, OutputLine
from provisioner.remote.programs import answer
from provisioner.software.pythons import FIND_PYTHON, NAME_ONE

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
# Left to itself, every node's torchrun hides the user's error behind a traceback of its own.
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
# torchrun exits with 1 whatever became of its workers, so each of them reports its own exit code.
_TORCHRUN = f"""
marker=$1 settings=$2; shift 2
{PROGRAM}
exec "$python" -c '{_QUIET_TORCHRUN}' $settings --no-python sh -c \\
  '"$@" || {{ code=$?; echo "$0 $RANK $code" >&2; exit $code; }}' "$marker" "$@"
"""


def plan_torchrun(request: JobRequest) -> JobPlan:
    nodes = job_nodes(request)
    checks = check_program(
        request, Label("check torch"), "launch torchrun", then_in_python=_CHECK_TORCH
    )
    port = answer(checks[nodes[0].host.rank], NAME_ONE)
    marker, commands = f"ended-{secrets.token_hex(8)}", {}
    first_process = 0
    # The static rendezvous takes addresses. The dynamic one would have the nodes trade host names.
    for index, node in enumerate(nodes):
        settings = (
            f"--nnodes={len(nodes)} --node-rank={index} --nproc-per-node={node.slots} "
            f"--master-addr={nodes[0].address} --master-port={port} --local-addr={node.address}"
        )
        words = [request.interpreter, marker, settings, *request.argv]
        label = Label("torchrun", request.argv, {"marker": marker, "first_process": first_process})
        command = Command.shell(FIND_PYTHON + _TORCHRUN, *words, env=node.env, label=label)
        commands[node.host.rank] = request.on_node(command)
        first_process += node.slots
    return JobPlan(request, nodes, commands, "torchrun", marker)


def run_torchrun(plan: JobPlan, on_output: OnOutput) -> JobResult:
    request = plan.request
    failures: list[Failure] = []

    def read(line: OutputLine) -> None:
        text, failure = split_report(line.text, plan.marker, line.rank)
        if failure:
            failures.append(failure)
        if text or not failure:
            on_output(replace(line, text=text))

    results = request.remote.run(
        plan.commands, on_output=read, fail_fast=True, cancel=request.cancel
    )
    outcome = job_result(results, plan.program)
    cause = first_cause(failures)
    return JobResult(exit_code=cause.exit_code, failure=cause.message) if cause else outcome
