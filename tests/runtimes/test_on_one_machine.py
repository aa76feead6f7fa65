"""Jobs and starts that need no fabric, on a node that is a shell on this machine."""

import sys

import pytest

from provisioner.errors import NodeError
from provisioner.jobs.launchers import run_attached
from provisioner.jobs.request import JobRequest, new_job
from provisioner.remote import Remote
from provisioner.runtimes.daemons import Daemons
from provisioner.runtimes.dask import Dask
from provisioner.runtimes.records import RuntimeRecord
from tests.remote.test_commands import roster
from tests.runtimes.test_decisions import SESSION

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="nodes run Linux")

# It answers the check for torch, and then stands in for torchrun with one process.
PYTHON = """#!/bin/sh
[ $# -gt 2 ] || exec printf '\\nanswer 29500\\n'
while [ "$1" != --no-python ]; do shift; done
shift; RANK=0 exec "$@"
"""


@pytest.fixture
def remote(tmp_path):
    with Remote(roster(tmp_path, ("env",))) as remote:
        yield remote


def run(remote, launcher, *argv, python=None):
    lines = []
    job = new_job(argv, 0, launcher=launcher, python=python)
    result = run_attached(JobRequest(remote, job), lines.append)
    return result, [line.text for line in lines]


@pytest.mark.parametrize("other", ["/bin/true", "/bin/echo"])
def test_a_python_that_is_some_other_program_is_named(remote, other):
    with pytest.raises(NodeError, match=r"Is it an interpreter\? Name one with --python"):
        Daemons(remote, Dask()).describe(other, {})
    with pytest.raises(NodeError, match=r"Is it an interpreter\? Name one with --python"):
        run(remote, "torchrun", "true", python=other)


@pytest.fixture
def python(tmp_path):
    (file := tmp_path / "python").write_text(PYTHON)
    file.chmod(0o755)
    return str(file)


def test_a_program_that_is_also_built_into_the_shell_is_found(remote, python, tmp_path):
    assert run(remote, "torchrun", "echo", "hello", python=python)[1] == ["hello"]
    for absent in ("no-such-program", str(tmp_path)):
        with pytest.raises(NodeError, match="not found, or not executable"):
            run(remote, "torchrun", absent, python=python)
    for shell_line in ("python3 train.py", "A=1"):
        with pytest.raises(NodeError, match="No shell reads the command"):
            run(remote, "torchrun", shell_line, python=python)


def test_a_job_may_print_the_command_line_that_runs_it(remote, python):
    script = "xargs -0 echo </proc/$PPID/cmdline; printf last >&2; exit 7"
    result, lines = run(remote, "torchrun", "sh", "-c", script, python=python)
    assert (result.exit_code, len(lines), "last" in lines) == (7, 2, True)


def test_a_driver_reads_no_settings_from_a_folder_that_is_not_ours(remote, tmp_path):
    (folder := tmp_path / "fleet/host").mkdir(parents=True)
    (folder / "env").write_text("echo read\n")
    (tmp_path / "planted").symlink_to(folder.parent)
    for parent, code in (("fleet", 0), ("planted", 1)):
        session = SESSION.replace(head_id="i0", proven={"i0": ""}, python=sys.executable)
        RuntimeRecord(remote.roster, Dask()).save(
            session.replace(folder=f"{tmp_path}/{parent}/host")
        )
        result, lines = run(remote, "dask", "true")
        assert (result.exit_code, "read" in lines) == (code, not code)
