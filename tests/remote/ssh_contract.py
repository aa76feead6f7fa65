"""Run inside the lab, by test_own_machines.py."""

import os

import pytest

from provisioner.models import OwnHost, SshTarget
from provisioner.testing import ComputeContract
from provisioner_ssh import SshCompute


class TestSsh(ComputeContract):
    @pytest.fixture
    def compute(self):
        return SshCompute()

    @pytest.fixture
    def hosts(self):
        key = os.environ["KEY"]
        return [
            OwnHost(ssh=SshTarget(hostname=address, identity_file=key), network="10.0.0.0/8")
            for address in os.environ["HOSTS"].split()
        ]
