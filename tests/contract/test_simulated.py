import pytest

from provisioner.testing import ComputeContract, SimulatedCloud, SimulatedCompute
from tests.contract.refusals import H100, refusals_of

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
        return H100

    @pytest.fixture
    def refusals(self, cloud, compute):
        launch = "create_instances" if compute.capabilities.batch else "create_instance"
        return refusals_of(cloud, launch=launch, quota="gpus")


class Allocations(SimulatedCompute):
    """Like a batch scheduler: there is no group to make, and a job's nodes end together."""

    def __init__(self, cloud):
        super().__init__(cloud, batch=True)
        self.capabilities = self.capabilities.replace(resizable=False)

    def create_placement_group(self, placement_group, master_offer):
        return placement_group.replace(tenure="implicit")

    def is_suitable_placement_group(self, placement_group, offer):
        return placement_group.domain == offer.domain

    def create_instances(self, offer, configs, placement_group, min_count):
        return super().create_instances(offer, configs, None, min_count)

    def terminate_instances(self, instances):
        jobs = {instance.token for instance in instances}
        super().terminate_instances([r for r in self.cloud.ledger("instance") if r.token in jobs])


class TestImplicitGroupsThatCannotBeResized(ComputeContract):
    @pytest.fixture
    def compute(self, simulated_cloud):
        yield Allocations(simulated_cloud)
        assert simulated_cloud.ledger() == []
