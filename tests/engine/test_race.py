"""Several domains tried at once: who wins, what the others leave, and what they share."""

import threading

import pytest

from provisioner import (
    CancelledError,
    CleanupError,
    InvalidError,
    NotPlacedError,
    Provisioner,
    TransientError,
)
from provisioner.planning.racing import GRACE
from provisioner.testing import SimulatedCloud, SimulatedCompute, make_offer
from tests.support.world import cluster

TIMES = {"boot_time": 90, "delete_time": 30, "shortage_delay": 300}


def offers(*prices):
    return [make_offer(domain, price=price) for domain, price in zip("abcd", prices, strict=False)]


def outcomes(fleet):
    return [(attempt.domain, attempt.outcome) for attempt in fleet.attempts]


def apply_timed(world, spec):
    """The fleet, and the seconds until a launch had won."""
    start, won = world.clock.now(), []

    def note(event):
        if getattr(event, "attempt", None) and event.attempt.outcome == "ok":
            won.append(world.clock.now() - start)

    return world.apply(spec, on_event=note), won[0]


def most_domains_at_once(world):
    records = world.ever("instance")
    return max(
        len({r.domain for r in records if r.created_at <= at and (r.gone_at or at + 1) > at})
        for at in (record.created_at for record in records)
    )


@pytest.mark.parametrize("batch", [False, True])
def test_two_domains_both_fill_and_exactly_one_fleet_is_left(make_world, batch):
    world = make_world(offers=offers(20, 20), batch=batch, **TIMES)
    fleet = world.apply(cluster(3, race=2))
    world.assert_exactly(fleet, 3)
    assert outcomes(fleet) == [("a", "ok"), ("b", "lost")]
    assert len(world.ever("instance")) == 6
    # The losers ran for a moment, and their cost is the fleet's.
    assert "3 of 3 nodes had started here, for $1." in fleet.attempts[1].detail
    assert fleet.cost > 2 * 3 * 20 * 90 / 3600
    assert any("won the race" in event.message for event in world.events("train"))


def test_a_race_does_not_wait_out_a_shortage(make_world):
    world = make_world(offers=offers(20, 20, 20), capacity={"a": 1, "b": 0}, **TIMES)
    fleet, seconds = apply_timed(world, cluster(3, race=3))
    assert fleet.placement_group.domain == "c"
    assert seconds < 100
    world.assert_exactly(fleet, 3)


def test_a_lane_that_fails_is_given_to_the_next_domain(make_world):
    world = make_world(offers=offers(20, 20, 20, 20), capacity=dict.fromkeys("abc", 1), **TIMES)
    fleet = world.apply(cluster(2, race=2))
    assert outcomes(fleet) == [("a", "capacity"), ("b", "capacity"), ("d", "ok"), ("c", "lost")]
    assert most_domains_at_once(world) == 2
    world.assert_exactly(fleet, 2)


def test_a_failed_racers_lane_is_filled_while_the_other_is_still_starting(make_world):
    world = make_world(offers=offers(20, 20, 20), capacity={"a": 1}, boot_time=5, shortage_delay=20)

    def slow_down_b(record):
        record.ready_at += 100 if record.domain == "b" else 0

    world.cloud.on_launch = slow_down_b
    fleet = world.apply(cluster(2, race=2))
    assert outcomes(fleet) == [("a", "capacity"), ("c", "ok"), ("b", "lost")]
    world.assert_exactly(fleet, 2)


def test_when_every_racer_fails_nothing_is_left(make_world):
    world = make_world(offers=offers(20, 20, 20), capacity=dict.fromkeys("abc", 1), **TIMES)
    with pytest.raises(NotPlacedError) as failure:
        world.apply(cluster(2, race=2))
    assert outcomes(failure.value.fleet) == [(domain, "capacity") for domain in "abc"]
    world.assert_empty()


@pytest.mark.parametrize(("later", "winner"), [(GRACE - 10, "a"), (GRACE + 30, "b")])
def test_a_dearer_racer_waits_a_minute_for_a_cheaper_one(make_world, later, winner):
    world = make_world(offers=offers(20, 30), **TIMES)

    def slow_down_a(record):
        record.ready_at += later if record.domain == "a" else 0

    world.cloud.on_launch = slow_down_a
    fleet, seconds = apply_timed(world, cluster(2, race=2))
    assert fleet.placement_group.domain == winner
    assert seconds == pytest.approx(90 + min(later, GRACE), abs=6)


def test_a_whole_fleet_beats_one_that_has_only_its_minimum(make_world):
    world = make_world(offers=offers(20, 20), capacity={"a": 2}, boot_time=90)
    fleet = world.apply(cluster({"min": 2, "target": 3}, race=2))
    assert (fleet.placement_group.domain, len(fleet.nodes)) == ("b", 3)


def test_a_domain_that_is_known_to_have_room_is_not_raced(make_world):
    world = make_world(offers=offers(20, 20), capacity={"a": 5, "b": 5}, informed=True)
    spec = cluster(3, race=2)
    assert "known to have room" in world.plan(spec).notes[0]
    assert outcomes(world.apply(spec)) == [("a", "ok")]


@pytest.mark.parametrize("quota", [{"gpus": 24}, {"groups": 1}])
@pytest.mark.parametrize("is_known", [True, False])
def test_a_quota_with_room_for_one_attempt_makes_racers_take_turns(make_world, quota, is_known):
    world = make_world(offers=offers(20, 20, 20, 20), capacity={"a": 1}, quotas=quota, **TIMES)
    if is_known:
        world.compute.informed = True
        known = world.compute.get_offers
        world.compute.get_offers = lambda r: [o.replace(available=None) for o in known(r)]
    fleet = world.apply(cluster(3, race=4))
    world.assert_exactly(fleet, 3)
    assert [each for each in outcomes(fleet) if each[1] != "quota"] == [
        ("a", "capacity"),
        ("b", "ok"),
    ]
    assert (("b", "quota") in outcomes(fleet)) == (not is_known)


def test_the_losers_go_while_the_winner_is_prepared(make_world):
    world = make_world(offers=offers(20, 20), **TIMES)
    world.cloud.script()
    seen = []

    def note(event):
        if "setup" in event.message:
            now = world.clock.now()
            seen.append({r.status(now) for r in world.ever("instance") if r.domain == "b"})

    fleet = world.apply(cluster(2, race=2, setup=["true"]), on_event=note)
    assert seen[0] == {"terminating"}
    world.assert_exactly(fleet, 2)


def test_a_cancel_rolls_back_every_racer(make_world):
    world, cancel = make_world(offers=offers(20, 20, 20), **TIMES), threading.Event()
    world.cloud.on_launch = lambda record: cancel.set() if record.domain == "c" else None
    with pytest.raises(CancelledError):
        world.apply(cluster(2, race=3), cancel=cancel)
    assert {record.domain for record in world.ever("instance")} == set("abc")
    world.assert_empty()


def test_a_racer_that_cannot_be_rolled_back_stops_further_buying(make_world):
    world = make_world(offers=offers(20, 20, 20), capacity={"a": 1, "b": 1}, **TIMES)
    world.cloud.fail("terminate_instances", TransientError("down"), times=None)
    with pytest.raises(CleanupError):
        world.apply(cluster(2, race=2))
    assert {record.domain for record in world.ever("instance")} == set("ab")


def test_losers_that_cannot_be_deleted_are_reported_and_the_winner_stays(make_world):
    world = make_world(offers=offers(20, 20), **TIMES)
    world.cloud.fail("terminate_instances", TransientError("down"), times=None)
    with pytest.raises(CleanupError) as failure:
        world.apply(cluster(2, race=2))
    assert [leftover.kind for leftover in failure.value.fleet.leftovers].count("node") == 2
    world.cloud.heal()
    world.gc()
    world.assert_exactly(world.status("train"), 2)


def test_a_fleet_that_has_nodes_grows_in_its_own_domain(make_world):
    world = make_world(offers=offers(20, 20))
    world.apply(cluster(2, race=2))
    assert outcomes(world.scale("train", 4)) == [("a", "ok")]


def test_max_cost_holds_for_all_racers_together_and_the_winner_gets_all_of_it(make_world):
    world = make_world(offers=offers(20, 20), **TIMES)
    world.cloud.script()
    spec, start = cluster(2, race=2, max_cost=800), world.clock.now()
    with world.crashing_at("after list_resources"):
        world.apply(spec)
    [ledger] = world.provisioner._context.store.read()
    deadlines = [
        node.guard.deadline - start for node in ledger.nodes_of(ledger.record.launches[1].id)
    ]
    assert deadlines == pytest.approx([800 / 80 * 3600] * 2, abs=5)

    world.another().apply(spec)
    [ledger] = world.provisioner._context.store.read()
    hours = [(node.guard.deadline - start) / 3600 for node in ledger.members()]
    assert hours == pytest.approx([800 / 40] * 2, abs=0.1)


def test_the_plan_tells_what_a_race_can_cost_and_the_progress_shows_each_lane(make_world):
    world = make_world(offers=offers(20, 30, 40), capacity={"a": 1}, **TIMES)
    spec, events = cluster(2, race=2), []
    [note] = world.plan(spec).notes
    assert "at most $140.00 an hour" in note
    assert f"cost at most ${80 * (900 + GRACE) / 3600:.2f}" in note
    world.apply(spec, on_event=events.append)
    lanes = [event.message for event in events if event.message.startswith("racing in")]
    assert [lane.rpartition(": ")[2] for lane in lanes] == [
        f"{n} of 2 nodes running" for n in (1, 2)
    ]


def test_a_cloud_whose_listing_hangs_holds_up_only_its_own_racer(monkeypatch):
    monkeypatch.setattr("provisioner.engine.placement.listings.WAIT_FOR_ALL", 0.02)
    slow = SimulatedCloud(boot_time=1)
    quick = SimulatedCloud(clock=slow.clock, boot_time=3)
    is_decided, hung = threading.Event(), []

    def hang(operation):
        if operation == "list_resources" and not is_decided.is_set():
            hung.append(operation)
            assert is_decided.wait(20), "the other racer waited for this listing"

    def note(event):
        if getattr(event, "attempt", None):
            is_decided.set()

    slow.on_call = hang
    backends = [
        SimulatedCompute(cloud, [make_offer(name)], name=name)
        for name, cloud in {"slow": slow, "quick": quick}.items()
    ]
    with Provisioner(backends=backends) as provisioner:
        fleet = provisioner.apply(cluster(2, race=2), on_event=note)
    assert outcomes(fleet) == [("quick", "ok"), ("slow", "lost")]
    assert (len(hung), slow.ledger()) == (1, [])


def test_a_cloud_whose_listing_hangs_does_not_hold_up_the_deletes_on_another(monkeypatch):
    monkeypatch.setattr("provisioner.engine.placement.listings.WAIT_FOR_ALL", 0.02)
    slow = SimulatedCloud(boot_time=1)
    quick = SimulatedCloud(clock=slow.clock, boot_time=20)
    short = SimulatedCloud(clock=slow.clock, capacity={"short": 1}, shortage_delay=3)
    short.fail("terminate_instances", InvalidError("not now"))
    has_won, left_at_the_win = threading.Event(), []

    def hang(operation):
        if operation == "list_resources":
            assert has_won.wait(20), "the deletes waited for this listing"

    def note(event):
        if getattr(event, "attempt", None) and event.attempt.outcome == "ok":
            left_at_the_win.append([record.kind for record in short.ledger()])
            has_won.set()

    slow.on_call = hang
    backends = [
        SimulatedCompute(cloud, [make_offer(name)], name=name)
        for name, cloud in {"slow": slow, "quick": quick, "short": short}.items()
    ]
    with Provisioner(backends=backends) as provisioner:
        fleet = provisioner.apply(cluster(2, race=3), on_event=note)
    assert dict(outcomes(fleet)) == {"short": "capacity", "quick": "ok", "slow": "lost"}
    assert left_at_the_win == [[]]
