"""A crash before and after every cloud call and every commit, and both ways to recover."""

import copy
import itertools
import shutil
import threading

import pytest

from tests.support.world import World, cluster

# Listings lag, shortages show late, and the first fabric is one node short.
CLOUD = {
    "capacity": {"fabric-a": 1},
    "boot_time": 2,
    "delete_time": 1,
    "shortage_delay": 2,
    "listing_lag": 1,
}


def lose_the_master(world):
    world.cloud.preempt(world.apply(cluster(2)).nodes[0].id)
    world.clock.sleep(5)


# What comes before, and the command that crashes.
COMMANDS = {
    "apply with failover": (lambda w: w.ls(), lambda w: w.apply(cluster(2))),
    "grow": (lambda w: w.apply(cluster(2)), lambda w: w.scale("train", 4)),
    "shrink": (lambda w: w.apply(cluster(2)), lambda w: w.scale("train", 1)),
    "replace": (lose_the_master, lambda w: w.apply(cluster(2))),
    "down": (lambda w: w.apply(cluster(2)), lambda w: w.down("train")),
}


def fork(world, home):
    """The same cloud and store, with a future of their own and a new process's memory."""
    world.close()
    shutil.copytree(world.home, home)
    twin = World(home, batch=world.compute.capabilities.batch)
    locks = {id(world.cloud.lock): threading.RLock(), id(world.clock): twin.clock}
    twin.clock.sleep(world.clock.now() - twin.clock.now())
    state = {name: value for name, value in vars(world.cloud).items() if name != "random"}
    vars(twin.cloud).update(copy.deepcopy(state, locks))
    twin.compute.capabilities = twin.compute.capabilities.replace(settle_time=4)
    return twin


@pytest.mark.parametrize("batch", [False, True], ids=["one by one", "batch"])
@pytest.mark.parametrize("name", COMMANDS)
def test_after_any_crash_apply_gives_the_fleet_and_down_gives_nothing(name, batch, fast_disk):
    prepare, command = COMMANDS[name]
    start = World(fast_disk / "start", batch=batch, **copy.deepcopy(CLOUD))
    prepare(start)
    points = []
    for step in itertools.count():
        crashed = fork(start, fast_disk / "crashed")
        with crashed.crashing_at(step) as reached:
            command(crashed)
        if not reached:
            crashed.close()
            break
        points += reached
        running = {r.id for r in crashed.cloud.ledger("instance") if r.domain == "fabric-b"}

        applied = fork(crashed, fast_disk / "applied")
        fleet = applied.apply(cluster(2))
        applied.assert_exactly(fleet, 2)
        if name == "apply with failover":
            assert running <= {node.id for node in fleet.nodes}, "they are adopted"
            assert sum(r.domain == "fabric-b" for r in applied.ever("instance")) == 2

        downed = fork(crashed, fast_disk / "downed")
        downed.cloud.calls.clear()
        for fleet in downed.ls():
            downed.down(fleet.name)
        assert downed.cloud.ledger() == []
        assert downed.ls() == []
        assert not [call for call in downed.cloud.calls if call.startswith("create")]

        for world in (crashed, applied, downed):
            world.close()
            shutil.rmtree(world.home)
    touched = "terminate_instances" if name in ("shrink", "down") else start.launch
    assert {"before commit", "after commit", f"before {touched}", f"after {touched}"} <= set(points)
    print(f"{len(points)} crash points")


@pytest.mark.parametrize("recover", ["apply", "down", "watch"])
def test_killed_just_after_a_create_with_listings_30_seconds_behind(world, recover):
    world.cloud.listing_lag = 30
    with world.crashing_at(f"after {world.launch}"):
        world.apply(cluster(3))
    accepted, survivor = world.ids("instance"), world.another()
    assert accepted
    if recover == "down":
        survivor.down("train")
        assert world.cloud.ledger() == []
        return
    survivor.apply(cluster(3)) if recover == "apply" else survivor.watch(once=True)
    world.assert_exactly(survivor.status("train"), 3)
    assert accepted <= world.ids("instance")
    assert len(world.ever("instance")) == 3


@pytest.mark.parametrize("point", ["before", "after"])
def test_a_replica_with_another_key_waits_to_see_what_it_cannot_repeat(make_world, point):
    world = make_world(listing_lag=30)
    with world.crashing_at(f"{point} create_instance"):
        world.apply(cluster(3))
    (world.home / "keys" / "id_ed25519").unlink()
    fleet = world.another().apply(cluster(3))
    world.assert_exactly(fleet, 3)
    assert len(world.ever("instance")) == 3
    assert any("is not the key" in warning for warning in fleet.warnings) == (point == "after")
