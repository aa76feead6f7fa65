"""AsyncProvisioner."""

import asyncio
import contextvars
import inspect
import threading
from functools import wraps

import pytest
from sqlalchemy import Engine, event

from provisioner import (
    AsyncProvisioner,
    AttemptEnded,
    CleanupError,
    DeniedError,
    InputError,
    NotPlacedError,
    Provisioner,
)
from tests.support.postgres import sqlite_only
from tests.support.world import cluster


def on_a_loop(test):
    @wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


def open_async(world):
    return AsyncProvisioner(backends=[world.compute], home=world.home, database_url=world.url)


class Gate:
    """Holds the cloud's calls of one operation, until the loop lets them through."""

    def __init__(self, world, operation):
        loop, arrivals = asyncio.get_running_loop(), asyncio.Queue()
        self.reached, self._opened = arrivals.get, threading.Event()
        self.open = self._opened.set

        def hold(call):
            if call == operation and not self._opened.is_set():
                loop.call_soon_threadsafe(arrivals.put_nowait, call)
                assert self._opened.wait(120), "the loop was blocked"

        world.cloud.on_call = hold


def test_it_has_every_method_of_provisioner_with_its_arguments():
    for name, method in inspect.getmembers(Provisioner, inspect.isfunction):
        if not name.startswith("_") and name != "connect":
            twin = getattr(AsyncProvisioner, name)
            assert inspect.iscoroutinefunction(twin)
            arguments = inspect.signature(method).parameters.keys() - {"cancel", "confirm"}
            assert inspect.signature(twin).parameters.keys() == arguments


@on_a_loop
async def test_no_call_touches_the_cloud_or_the_store_from_the_loop(world):
    threads = set()

    def note(*_):
        threads.add(threading.current_thread())

    world.cloud.on_call = note
    event.listen(Engine, "before_cursor_execute", note)
    try:
        async with open_async(world) as p:
            assert await p.offers()
            assert (await p.plan(cluster(1))).add == 1
            await p.apply(cluster(1))
            world.assert_exactly(await p.scale("train", 2), 2)
            assert (await p.ls())[0].nodes == (await p.status("train")).nodes
            assert (await p.gc()).orphans == ()
            assert (await p.inventory()).orphans
            assert await p.doctor()
            await p.watch(once=True)
            await p.down("train")
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    assert threads
    assert threading.current_thread() not in threads
    world.assert_empty()


@sqlite_only
@on_a_loop
async def test_slow_applies_hold_up_neither_each_other_nor_the_loops_executor(world):
    world.cloud.boot_time = 0
    gate = Gate(world, "create_placement_group")
    async with open_async(world) as p:
        # The loop's own executor never has more than 32 threads.
        tasks = [asyncio.create_task(p.apply(cluster(1, f"job-{n}"))) for n in range(33)]
        for _ in tasks:
            await gate.reached()
        assert len(await p.ls()) == await asyncio.to_thread(len, tasks)
        gate.open()
    for task in tasks:
        world.assert_exactly(await task, 1)


@sqlite_only
@on_a_loop
async def test_events_arrive_on_the_loop_in_the_tasks_context_before_the_result(world):
    request, seen = contextvars.ContextVar("request"), []
    request.set(7)

    def note(event):
        seen.append((event, asyncio.get_running_loop(), request.get(None)))

    async with open_async(world) as p:
        await p.apply(cluster(2), on_event=note)
        events = [event for event, *_ in seen]
    assert [event for event in events if isinstance(event, AttemptEnded)]
    assert seen == [(event, asyncio.get_running_loop(), 7) for event in events]


@sqlite_only
@on_a_loop
async def test_a_handler_that_would_never_be_awaited_is_refused(world):
    async with open_async(world) as p:
        with pytest.raises(InputError, match="plain function"):
            await p.apply(cluster(2), on_event=asyncio.Queue().put)
    assert world.cloud.calls == []


@sqlite_only
@on_a_loop
async def test_errors_are_the_librarys_own(world):
    world.cloud.capacity["*"] = 0
    async with open_async(world) as p:
        with pytest.raises(NotPlacedError) as failure:
            await p.apply(cluster(2))
    assert failure.value.fleet.attempts


@on_a_loop
async def test_a_task_ends_only_after_its_rollback_however_often_it_is_cancelled(world):
    async with open_async(world) as p:
        creating = Gate(world, "create_instance")
        task = asyncio.create_task(p.apply(cluster(3)))
        await creating.reached()
        task.cancel()
        await p.ls()  # The task has now heard.
        deleting = Gate(world, "terminate_instances")
        creating.open()
        await deleting.reached()
        task.cancel()
        await p.ls()
        assert not task.done()
        deleting.open()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert world.cloud.ledger() == await p.ls() == []


@sqlite_only
@on_a_loop
async def test_a_cancelled_task_whose_rollback_fails_says_what_is_left(world):
    world.cloud.fail("terminate_instances", DeniedError("no"), times=None)
    gate = Gate(world, "create_instance")
    async with open_async(world) as p:
        task = asyncio.create_task(p.apply(cluster(1)))
        await gate.reached()
        task.cancel()
        await p.ls()
        gate.open()
        with pytest.raises(CleanupError) as failure:
            await task
    assert world.ids("instance") <= {left.id for left in failure.value.fleet.leftovers} != set()


@sqlite_only
@on_a_loop
async def test_a_cancellation_that_comes_too_late_still_gives_the_fleet(world):
    finished = threading.Event()
    async with open_async(world) as p:
        plain_apply = p.blocking.apply
        p.blocking.apply = lambda *args, **keys: (plain_apply(*args, **keys), finished.set())[0]
        task = asyncio.create_task(p.apply(cluster(1)))
        await asyncio.sleep(0)
        assert finished.wait(120)  # The loop is busy while the apply ends.
        task.cancel()
        world.assert_exactly(await task, 1)


@sqlite_only
@pytest.mark.parametrize("ending", ["cancel", "close"])
@on_a_loop
async def test_a_watch_ends_when_it_is_cancelled_or_its_provisioner_is_closed(world, ending):
    gate = Gate(world, "list_resources")
    async with open_async(world) as p:
        task = asyncio.create_task(p.watch())
        await gate.reached()
        if ending == "cancel":
            task.cancel()
        gate.open()
    await asyncio.wait([task])
    assert task.cancelled() if ending == "cancel" else task.result() == []
