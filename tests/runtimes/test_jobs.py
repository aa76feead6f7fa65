import re
import signal

import pytest

from tests.lab import Lab
from tests.runtimes import programs
from tests.runtimes.fleets import Fleet, build_mpi_sum, needs, succeeded, sums
from tests.support import cli

pytestmark = needs("mpirun", "mpicc", modules=["torch"])

LAUNCHERS = ["torchrun", "mpi"]


@pytest.fixture(scope="module")
def fleet():
    """Each host names its interface differently, and only it can resolve its own name."""
    with Lab() as lab:
        fleet = Fleet(lab, [lab.add_host(interface=name) for name in ("eth0", "ens5", "enp1s0")])
        fleet.apply(env={"NOTE": "a 'b' $c"})
        fleet.sum = {
            "torchrun": lab.file("all_reduce.py", programs.ALL_REDUCE),
            "mpi": build_mpi_sum(lab),
        }
        yield fleet


def start_lingering(fleet, launcher):
    """The command, once every process has printed its sum, and those lines."""
    args = ["run", fleet.name, "--launcher", launcher, "--", fleet.sum[launcher], "linger"]
    command = fleet.lab.start_provision(*args)
    return command, "".join(command.stdout.readline() for _ in fleet.hosts)


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_sum_is_right_and_killing_one_rank_ends_all(fleet, launcher):
    command, output = start_lingering(fleet, launcher)
    assert sums(output) == [("node0", 6), ("node1", 6), ("node2", 6)]

    fleet.hosts[1].sh('kill -9 "$1"', re.search(r"node1 (\d+)", output)[1])

    assert cli.finish(command).code == 128 + signal.SIGKILL
    fleet.assert_idle()


@pytest.mark.parametrize(("ending", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_mpi_job_ends_with_the_command_that_started_it(fleet, ending, code):
    command, output = start_lingering(fleet, "mpi")
    assert len(sums(output)) == 3
    command.send_signal(ending)
    assert cli.finish(command).code == code
    fleet.assert_idle()


def test_ctrl_c_stops_every_torchrun_rank(fleet):
    command = fleet.lab.start_provision("run", fleet.name, "--", "sh", "-c", "echo up; sleep 600")
    assert {command.stdout.readline() for _ in fleet.hosts} == {f"[{n}] up\n" for n in range(3)}
    command.send_signal(signal.SIGINT)
    assert cli.finish(command).code == 130
    fleet.assert_idle()


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_failing_processs_own_exit_code_comes_back(fleet, launcher):
    script = '[ "${RANK-$OMPI_COMM_WORLD_RANK}" != 5 ] || exit 7; sleep 600'
    flags = ["--launcher", launcher, "--per-node=2", "--json"]
    run = fleet.provision("run", *flags, "--", "sh", "-c", script)
    assert (run.code, run.json["exit_code"], run.json["error"]["kind"]) == (7, 7, "job")
    fleet.assert_idle()


def test_mpi_ranks_get_their_own_nodes_settings_and_the_words_as_typed(fleet):
    files = fleet.files()
    names = "NCCL_SOCKET_IFNAME", "OMPI_MCA_btl_tcp_if_include", "NOTE"
    code = f"import os, sys; print([*map(os.environ.get, {names}), *sys.argv[1:]], flush=True)"
    words = [":", "--mca", "$(id)", "a b", ""]
    run = fleet.provision("run", "--launcher=mpi", "--", fleet.lab.file("show.py", code), *words)
    assert sorted(succeeded(run).out.splitlines()) == [
        str([f"={name}", name, "a 'b' $c", *words]) for name in ("enp1s0", "ens5", "eth0")
    ]
    assert fleet.files() == files


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_nothing_starts_if_one_node_lacks_the_program(fleet, launcher):
    for host in fleet.hosts[:2]:
        host.install("train", "touch /tmp/trained")
    run = fleet.provision("run", "--launcher", launcher, "--", "train")
    assert run.code == 1
    assert re.findall(r"rank \d", run.err) == ["rank 2"]
    assert "train: not found" in run.err
    assert not any("/tmp/trained" in files for files in fleet.files())


def test_a_node_without_open_mpi_or_one_that_dies_is_named():
    with Lab() as lab:
        fleet = Fleet(lab, lab.add_hosts(3))
        fleet.apply()
        fleet.hosts[1].install("mpirun", "echo HYDRA build details")
        assert "Open MPI's mpirun is not" in fleet.provision("run", "--launcher=mpi", "true").err
        fleet.hosts[1].sh("rm /usr/local/bin/mpirun")

        fleet.sum = {"mpi": build_mpi_sum(lab)}
        command, _ = start_lingering(fleet, "mpi")
        fleet.hosts.pop().stop()
        lab.sh("ip neigh flush all")  # so that finding it gone takes 3 s, not a connect timeout

        run = cli.finish(command)
        assert run.code == 1
        assert "rank 2: " in run.err
        fleet.assert_idle()
