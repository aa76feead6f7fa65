"""The scheduler on the mock. Both `simulated_` fixtures come with the installed package."""

import re
import threading

import pytest

from provisioner import CleanupError, Clock, DeniedError, Fleet, FleetSpec, Provisioner, poll
from provisioner.testing import SimulatedCloud

from .scheduler import Job, Scheduler


@pytest.fixture
def cloud(simulated_cloud: SimulatedCloud) -> SimulatedCloud:
    simulated_cloud.capacity = {"fabric-b": 4, "*": 0}
    return simulated_cloud


@pytest.fixture
def scheduler(simulated_provisioner: Provisioner) -> Scheduler:
    return Scheduler(simulated_provisioner)


def idle(fleet: Fleet) -> None:
    pass


def test_jobs_that_fit_run_side_by_side(scheduler: Scheduler, cloud: SimulatedCloud) -> None:
    both = threading.Barrier(2, timeout=60)
    jobs = [Job(name, 2, work=lambda _: both.wait()) for name in "ab"]
    assert scheduler.run(jobs) == {"a": "done", "b": "done"}
    assert cloud.ledger() == []


def test_a_job_waits_for_room(
    scheduler: Scheduler, cloud: SimulatedCloud, caplog: pytest.LogCaptureFixture
) -> None:
    def until_b_waits(_: Fleet) -> None:
        assert poll(lambda: re.search("b: waits", caplog.text), Clock(), timeout=60, interval=0.01)

    caplog.set_level("INFO")
    jobs = [Job("a", 4, work=until_b_waits), Job("b", 4, work=idle)]
    assert scheduler.run(jobs) == {"a": "done", "b": "done"}
    assert cloud.ledger() == []


def test_a_job_that_can_never_fit_holds_up_no_other(
    scheduler: Scheduler, cloud: SimulatedCloud
) -> None:
    outcomes = scheduler.run([Job("huge", 5, work=idle), Job("small", 1, work=idle)])
    assert outcomes == {"huge": "no room", "small": "done"}
    assert cloud.ledger() == []


def test_a_job_that_fails_gives_its_nodes_back(scheduler: Scheduler, cloud: SimulatedCloud) -> None:
    assert scheduler.run([Job("a", 2, work=lambda _: 1 / 0)]) == {"a": "failed"}
    assert cloud.ledger() == []


def test_stopping_rolls_back_the_fleet_that_is_booting(
    scheduler: Scheduler, cloud: SimulatedCloud
) -> None:
    cloud.on_launch = lambda _: scheduler.stop()
    assert scheduler.run([Job("a", 4, work=idle)]) == {"a": "not started"}
    assert "terminate_instances" in cloud.calls
    assert cloud.ledger() == []


def test_nothing_more_is_bought_while_nodes_cannot_be_deleted(
    scheduler: Scheduler, cloud: SimulatedCloud
) -> None:
    cloud.fail("terminate_instances", DeniedError("the key has expired"), times=None)
    with pytest.raises(CleanupError, match="provision down job-a"):
        scheduler.run([Job("a", 4, work=idle), Job("b", 4, work=idle)])
    assert len(cloud.ledger("instance")) == 4


def test_a_restart_adopts_the_fleets_of_queued_jobs_and_ends_its_others(
    scheduler: Scheduler, cloud: SimulatedCloud, simulated_provisioner: Provisioner
) -> None:
    seen: list[Fleet] = []
    queued, withdrawn = Job("a", 2, work=seen.append), Job("b", 1, work=idle)
    before = simulated_provisioner.apply(queued.spec())
    simulated_provisioner.apply(withdrawn.spec())
    simulated_provisioner.apply(FleetSpec(name="notebook", nodes=1, resources={"gpu": "H100:8"}))

    assert scheduler.run([Job("new", 3, work=idle), queued]) == {"new": "done", "a": "done"}
    assert [fleet.nodes for fleet in seen] == [before.nodes]
    assert [fleet.name for fleet in simulated_provisioner.ls()] == ["notebook"]
