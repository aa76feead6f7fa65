import json

import pytest

from tests.lab import Lab, start_slurm
from tests.lab.slurm import PROGRAMS
from tests.runtimes import programs
from tests.runtimes.fleets import (
    SMALL_RAY,
    Fleet,
    build_mpi_sum,
    eventually,
    needs,
    succeeded,
    sums,
)

pytestmark = needs(*PROGRAMS, "mpirun", "mpicc", modules=["ray", "distributed", "torch"])


@pytest.fixture(scope="module")
def fleet():
    with Lab(shared_home=True) as lab:
        fleet = Fleet(lab, lab.add_hosts(3))
        start_slurm(lab, fleet.hosts)
        keys = {"type": "fleet", "name": fleet.name, "nodes": 3, "placement": "cluster"}
        keys |= {"backends": ["slurm"], "env": SMALL_RAY}
        succeeded(lab.provision(lab.file("fleet.yaml", json.dumps(keys)), "-y"))
        yield fleet
        assert [host.logins() for host in fleet.hosts] == [0, 0, 0]


def steps(fleet):
    return fleet.lab.run("squeue", "-hs", "-o", "%i").stdout.split()


@pytest.mark.parametrize("runtime", ["ray", "dask"])
def test_a_runtime_outlives_the_command_in_steps_that_end_with_it(fleet, runtime):
    before = steps(fleet)
    fleet.start(runtime, "--workers-per-node=1")
    fleet.assert_computes_everywhere(runtime)
    assert len(steps(fleet)) >= len(before) + 3

    fleet.stop(runtime)

    eventually(lambda: steps(fleet) == before)
    assert not any(fleet.processes(runtime))


def test_torchrun_and_mpi_meet_without_ssh(fleet):
    script = fleet.lab.file("all_reduce.py", programs.ALL_REDUCE)
    for launcher, program in (("torchrun", script), ("mpi", build_mpi_sum(fleet.lab))):
        run = succeeded(fleet.provision("run", "--launcher", launcher, "--", program))
        assert sums(run.out) == [("node0", 6), ("node1", 6), ("node2", 6)]
