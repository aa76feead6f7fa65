"""Run inside the lab, by test_backend.py."""

import contextlib
import subprocess

import pytest

from provisioner.errors import DeniedError, NoCapacityError
from provisioner.testing import ComputeContract
from provisioner_slurm import SlurmCompute, SlurmConfig


@contextlib.contextmanager
def settings(compute, **changes):
    before = compute.config
    compute.config = before.replace(**changes)
    yield
    compute.config = before


@contextlib.contextmanager
def full_cluster(compute):
    submit = ["sbatch", "--parsable", "--nodes=3", "--exclusive", "-o/dev/null", "--wrap=sleep 600"]
    job = subprocess.check_output(submit, text=True).strip()
    with settings(compute, queue_timeout=0.5):
        yield
    subprocess.check_call(["scancel", job])


class TestSlurm(ComputeContract):
    @pytest.fixture
    def compute(self):
        compute = SlurmCompute(SlurmConfig())
        compute.capabilities = compute.capabilities.replace(poll_interval=0.1)
        return compute

    @pytest.fixture
    def refusals(self, compute):
        return {
            NoCapacityError: full_cluster(compute),
            DeniedError: settings(compute, sbatch_options=("--reservation=staff",)),
        }
