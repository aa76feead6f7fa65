"""Many threads on one Provisioner."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from provisioner import BusyError, CancelledError, CleanupError, NotPlacedError, UnknownFleetError
from tests.support.postgres import sqlite_only
from tests.support.world import cluster


def side_by_side(work, count):
    start = threading.Barrier(count)

    def run(number):
        start.wait()
        return work(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def test_each_thread_gets_its_own_fleet_and_its_own_events(world):
    world.cloud.boot_time = world.cloud.delete_time = 0

    def work(number):
        name, events = f"job-{number}", []
        world.apply(cluster(1, name), on_event=events.append)
        assert world.gc().orphans == ()
        fleet = world.scale(name, 2, on_event=events.append)
        assert {event.fleet for event in events} == {name}
        return world.down(name) if number % 2 else fleet

    world.compute.capabilities = world.compute.capabilities.replace(concurrency=4)
    kept = side_by_side(work, 12)[::2]
    for fleet in kept:
        world.assert_exactly(fleet, 2)
    assert {fleet.name for fleet in world.ls()} == {fleet.name for fleet in kept}
    assert len(world.ids("instance")) == 12


def test_threads_that_apply_the_same_fleet_buy_it_once(world):
    world.cloud.boot_time = 0

    def work(_):
        with suppress(BusyError):
            return world.apply(cluster(2))

    for fleet in filter(None, side_by_side(work, 8)):
        world.assert_exactly(fleet, 2)
    assert (len(world.ever("instance")), len(world.ever("group"))) == (2, 1)


def test_threads_that_fight_over_scarce_capacity_get_all_or_nothing(world):
    world.cloud.capacity["*"] = 3
    world.cloud.boot_time = world.cloud.delete_time = 0

    def work(number):
        with suppress(NotPlacedError):
            return world.apply(cluster(2, f"job-{number}"))

    placed = list(filter(None, side_by_side(work, 5)))
    for fleet in placed:
        world.assert_exactly(fleet, 2)
    assert len(world.ls()) == len(placed) < 5
    assert len(world.ids()) == sum(len(world.of_fleet(fleet.name)) for fleet in placed)


def test_a_cancelled_apply_is_rolled_back(world):
    cancel = threading.Event()
    world.cloud.on_launch = lambda _: cancel.set()
    with pytest.raises(CancelledError):
        world.apply(cluster(3), cancel=cancel)
    assert world.ever("instance")
    world.assert_empty()
    with pytest.raises(UnknownFleetError):
        world.status("train")


@sqlite_only
def test_a_cancelled_down_stays_on_record_until_another_finishes_it(world):
    world.apply(cluster(2))
    cancel = threading.Event()
    world.cloud.on_call = lambda call: call == "terminate_instances" and cancel.set()
    with pytest.raises(CleanupError):
        world.down("train", cancel=cancel)
    assert [fleet.status for fleet in world.ls()] == ["deleting"]
    world.watch(once=True)
    world.assert_empty()
