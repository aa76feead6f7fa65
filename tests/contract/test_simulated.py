import pytest

from provisioner import Requirements
from provisioner.testing import ComputeContract, SimulatedCloud, SimulatedCompute
from tests.contract.refusals import refusals_of

WEATHER = {
    "calm": {},
    "rough": {"shortage_delay": 60, "lagging_reads": 3, "throttle_rate": 0.3},
}


class TestSimulatedCompute(ComputeContract):
    @pytest.fixture(params=WEATHER)
    def cloud(self, request):
        cloud = SimulatedCloud(page_size=2, boot_time=3, delete_time=2, **WEATHER[request.param])
        yield cloud
        assert cloud.ledger() == []

    @pytest.fixture(params=["single", "batch"])
    def compute(self, cloud, request):
        return SimulatedCompute(cloud, batch=request.param == "batch")

    @pytest.fixture
    def requirements(self):
        return Requirements(cluster=True, gpu_names=("H100",), gpu_count={"min": 8})

    @pytest.fixture
    def refusals(self, cloud, compute):
        launch = "create_instances" if compute.capabilities.batch else "create_instance"
        return refusals_of(cloud, launch=launch, quota="gpus")
