"""What only a real process shows: signals, a terminal, start-up, and a server."""

import os
import pty
import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from provisioner import Provisioner
from provisioner.testing import SimulatedCompute
from tests.support.cli import finish, invoke, provision, start
from tests.support.world import cluster

PAIR = Path(__file__).parents[2] / "fleets" / "h100-pair.yaml"


def simulated(tmp_path, text):
    (file := tmp_path / "scenario.yaml").write_text(text)
    return "--simulate", "--scenario", file


def read_until(process, pattern):
    """Byte by byte, so that `communicate` later gets all the rest."""
    seen = b""
    while not (found := re.search(pattern, seen.decode(errors="replace"))):
        byte = os.read(process if isinstance(process, int) else process.stderr.fileno(), 1)
        assert byte, seen
        seen += byte
    return found


def in_the_cloud():
    return invoke("gc", "--all-owners", "--simulate", "--json").json["orphans"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_first_signal_rolls_back(tmp_path, number):
    process = start(PAIR, "-y", "--json", *simulated(tmp_path, "boot_time: 14m"))
    read_until(process, r"-1 starting\n")
    process.send_signal(number)
    result = finish(process)
    assert (result.code, result.json["error"]["kind"]) == (130, "interrupted")
    assert in_the_cloud() == []


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_report_that_nobody_reads_leaves_the_exit_code_alone(tmp_path, flags):
    process = start(PAIR, "-y", *flags, *simulated(tmp_path, "boot_time: 20s"))
    read_until(process, r"-1 starting\n")
    process.stdout.close()
    assert "The report could not be written" in process.stderr.read()
    assert process.wait() == 0


def test_without_any_standard_input_there_is_nobody_to_ask():
    result = provision(PAIR, "--simulate", preexec_fn=lambda: os.close(0))
    assert (result.code, "Add -y" in result.err) == (2, True)


def test_the_second_signal_stops_at_once_and_says_what_remains(tmp_path):
    process = start(PAIR, "-y", *simulated(tmp_path, "boot_time: 14m\ndelete_time: 9m"))
    read_until(process, r"-1 starting\n")
    process.send_signal(signal.SIGINT)
    read_until(process, r"-1 deleting\n")
    process.send_signal(signal.SIGINT)
    result = finish(process)
    assert result.code == 3
    assert len(re.findall(r"^  node instance-\d+$", result.err, re.M)) == 2
    command = re.search(r"To remove it all, run: provision (.*)", result.err)[1]
    assert invoke(*command.split(), "-y").code == 0
    assert in_the_cloud() == []


def in_a_terminal(*args, answer, env=None):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "80"} | (env or {})
    process = start(*args, stdin=theirs, stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    screen = read_until(ours, r"\[y/N\]").string.encode()
    os.write(ours, answer)
    with (
        os.fdopen(ours, "rb", buffering=0) as terminal,
        pytest.raises(OSError, match="Input/output"),
    ):
        while chunk := terminal.read(4096):
            screen += chunk
    return process.wait(), screen.decode()


def test_a_terminal_gets_the_question_and_a_live_view_of_each_node(tmp_path):
    code, screen = in_a_terminal(PAIR, "--simulate", answer=b"n\n", env={"NO_COLOR": "1"})
    assert (code, in_the_cloud()) == (1, [])
    assert "\x1b[" not in screen
    code, screen = in_a_terminal(PAIR, *simulated(tmp_path, "boot_time: 1m"), answer=b"y\n")
    assert code == 0
    assert re.search(r"[⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏] h100-pair-\w+-1 +starting +\d+s", screen)
    assert "h100-pair is ready" in screen


def test_watch_serves_metrics_on_loopback_until_it_is_stopped():
    invoke(PAIR, "-y", "--simulate")
    process = start("watch", "-y", "--simulate", "--metrics-port", "0")
    url = read_until(process, r"(http://127\.0\.0\.1:\d+/metrics)\n")[1]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        metrics = reply.read().decode()
    process.send_signal(signal.SIGTERM)
    assert finish(process).code == 0
    assert 'provisioner_fleet_dollars_per_hour{fleet="h100-pair"} 72.0' in metrics
    assert 'provisioner_fleet_nodes{fleet="h100-pair",status="running"} 2.0' in metrics


@pytest.mark.parametrize(
    ("args", "unused"),
    [
        (["--help"], "pydantic sqlalchemy rich"),
        (["validate", PAIR], "sqlalchemy rich"),
        (["ls"], "alembic rich"),
    ],
)
def test_light_commands_import_nothing_heavy(args, unused):
    command = [sys.executable, "-X", "importtime", "-m", "provisioner.cli", *args]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    packages = set(re.findall(r"\| +(\w+)", imports))
    assert "click" in packages
    assert not packages & {*unused.split(), "boto3", "nebius", "google", "asyncssh", "cryptography"}


def test_a_command_on_nodes_does_not_import_what_changes_fleets():
    with Provisioner(backends=[SimulatedCompute()]) as provisioner:
        provisioner.apply(cluster(2))
    program = (
        "import sys; from provisioner import Provisioner, testing;"
        "Provisioner(backends=[testing.SimulatedCompute()]).connect(sys.argv[1]).close();"
        "import provisioner.remote.ssh; print(*sys.modules)"
    )
    command = [sys.executable, "-c", program, cluster(2).name]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "provisioner.cluster" in modules
    assert not {"provisioner.engine.wiring", "tenacity"} & {*modules}


def test_help_fits_80_columns_and_the_version_is_told(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    top = invoke("--help").out
    commands = re.findall(r"^  ([a-z]+) {2,}[A-Z]", top, re.M)
    assert {"apply", "down", "run", "jobs", "sync", "watch"} <= set(commands)
    for text in (top, *(invoke(command, "--help").out for command in commands)):
        assert max(map(len, text.splitlines())) <= 80
    assert "..." not in top.split("Fleets:")[1]
    assert re.fullmatch(r"fleet-provisioner \d+\.\d+\.\d+\n", invoke("--version").out)


def complete(words):
    env = {"_PROVISION_COMPLETE": "bash_complete", "COMP_WORDS": f"provision {words}"}
    return provision(env=os.environ | env | {"COMP_CWORD": str(len(words.split()))}).out.split()


def test_the_shell_completes_commands_files_and_fleet_names():
    with Provisioner(backends=[SimulatedCompute()]) as provisioner:
        provisioner.apply(cluster(1))
    assert complete("sc") == ["plain,scale", "plain,schema"]
    assert complete("fleets/h") == ["file,fleets/h"]
    assert complete("down tr") == ["plain,train"]
