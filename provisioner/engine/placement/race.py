"""The launches that are open at once. Without `race` in the file, there is one at a time.

They take turns on one thread, and those on one cloud share one listing for each poll.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from provisioner.engine.clouds import Clouds
from provisioner.engine.placement.listings import Listings
from provisioner.engine.placement.refusals import LaunchResult
from provisioner.engine.placement.waiting import Waits
from provisioner.engine.progress import Cancel, Progress
from provisioner.engine.resources.delete import Deleter, may_bill
from provisioner.engine.resources.observe import Observation
from provisioner.planning import racing
from provisioner.store import Ledger
from provisioner.store.records import Launch
from provisioner.util.cancelling import cancelled_by, check_cancel, current_cancel
from provisioner.util.clock import Stopwatch

_UNDER_WAY = ("running", "starting", "requested")


@dataclass(eq=False)
class Lane:
    """One open launch, as far as this process has taken it."""

    launch: Launch
    work: Waits[LaunchResult]
    held_quota: bool
    """When it began, the fleet had something that it did not need in the launch's scope."""
    had_company: bool = False
    """Another launch on its cloud was open beside it, and may have used up a quota."""
    result: LaunchResult | None = None
    due_at: float = 0
    """When it wants the next listing, on the race's stopwatch."""
    whole_since: float | None = None
    """Since when it has had enough nodes, and has waited for a better rival."""
    reported: int = 0
    """How many of its nodes the user was last told are running."""

    @property
    def backend(self) -> str:
        return self.launch.master_offer.scope.backend


class Race:
    def __init__(
        self, ledger: Ledger, clouds: Clouds, deleter: Deleter, progress: Progress, cancel: Cancel
    ) -> None:
        self.lanes: list[Lane] = []
        self.stopwatch = Stopwatch(clouds.clock)
        self._ledger = ledger
        self._clouds = clouds
        self._deleter = deleter
        self._progress = progress
        self._cancel = cancel
        self._go_on_deleting: Callable[[Collection[str]], object] | None = None

    def left_open(self) -> Launch | None:
        """A launch that a dead process left, and that has no lane yet."""
        if any(lane.result for lane in self.lanes):
            return None
        entered = {lane.launch.id for lane in self.lanes}
        return next((x for x in self._ledger.record.launches if x.id not in entered), None)

    def has_free_lane(self) -> bool:
        """Whether another launch may begin. None does while a rolled-back machine may bill."""
        if not self.lanes:
            return True
        is_decided = any(lane.result or lane.whole_since is not None for lane in self.lanes)
        is_full = len(self.lanes) >= self._ledger.record.spec.race
        return not (is_decided or is_full or any(map(may_bill, self._ledger.deleting())))

    def enter(self, lane: Lane) -> None:
        """Take the launch as far as it goes without waiting: its nodes are then requested."""
        for other in self.lanes:
            if other.backend == lane.backend:
                other.had_company = lane.had_company = True
        self.lanes.append(lane)
        self._advance(lane, None)

    def next_to_end(self) -> tuple[Lane, LaunchResult] | None:
        """Poll until a launch has won or failed, and take it out of the race.

        None if a lane comes free first, since a failed racer's machines have stopped billing.
        """
        listings, was_free = Listings(self._ledger, self._clouds), self.has_free_lane()
        with cancelled_by(current_cancel()):  # Its end stops the listings that are late.
            while True:
                for lane in self.lanes:
                    if lane.result:
                        self.lanes.remove(lane)
                        return lane, lane.result
                if not was_free and self.has_free_lane():
                    return None
                self._poll(listings)

    def may_win(self, launch: Launch) -> bool:
        """Whether a launch that has its nodes may take the ranks, or must wait for a better one."""
        lane = next(lane for lane in self.lanes if lane.launch.id == launch.id)
        now = self.stopwatch.elapsed()
        if lane.whole_since is None:
            lane.whole_since = now
        if now - lane.whole_since >= racing.GRACE:
            return True
        own = self._standing(launch, ("running",))
        rivals = (rival.launch for rival in self.lanes if rival is not lane)
        return all(self._standing(rival, _UNDER_WAY) >= own for rival in rivals)

    def delete_alongside(self, failed: Launch) -> None:
        """Delete what is marked for that, without keeping the other lanes waiting."""
        self._go_on_deleting = self._deleter.begin(also=[failed.master_offer.scope])

    def _standing(self, launch: Launch, statuses: tuple[str, ...]) -> tuple[bool, int, float]:
        nodes = [node for node in self._ledger.nodes_of(launch.id) if node.status in statuses]
        return racing.standing(launch.master_offer, len(nodes))

    def _poll(self, listings: Listings) -> None:
        pause = min(lane.due_at for lane in self.lanes) - self.stopwatch.elapsed()
        if pause > 0:
            self.stopwatch.sleep(pause, self._cancel)
        check_cancel(self._cancel)
        observations = listings.observe({lane.backend for lane in self.lanes})
        if self._go_on_deleting and self._ledger.deleting():
            self._go_on_deleting(listings.late)
        in_order = self.lanes
        if len(self.lanes) > 1:
            self._report()
            in_order = sorted(self.lanes, key=lambda x: self._standing(x.launch, ("running",)))
        for lane in in_order:
            if lane.backend in observations:
                self._advance(lane, observations[lane.backend])
            else:
                scope = lane.launch.master_offer.scope
                interval = self._clouds.capabilities(scope).poll_interval
                lane.due_at = self.stopwatch.elapsed() + interval
            if lane.result:
                return

    def _advance(self, lane: Lane, observation: Observation | None) -> None:
        try:
            pause = lane.work.send(observation) if observation else next(lane.work)
            lane.due_at = self.stopwatch.elapsed() + pause
        except StopIteration as end:
            lane.result = end.value

    def _report(self) -> None:
        for lane in self.lanes:
            launch = lane.launch
            running = sum(node.status == "running" for node in self._ledger.nodes_of(launch.id))
            if running != lane.reported:
                lane.reported = running
                tally = f"{running} of {len(launch.ranks)} nodes"
                self._progress.say(f"racing in {launch.master_offer}: {tally} running")
