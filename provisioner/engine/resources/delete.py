"""Deleting what is marked for deletion, until it is confirmed gone."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress

from provisioner.compute import Capabilities
from provisioner.engine.clouds import Clouds
from provisioner.engine.market import Market
from provisioner.engine.progress import Cancel
from provisioner.engine.resources.observe import Observation, is_on, observe
from provisioner.errors import (
    CancelledError,
    CleanupError,
    InputError,
    InUseError,
    ProvisionerError,
    TransientError,
)
from provisioner.models import Scope
from provisioner.store import Ledger
from provisioner.store.records import Entry, GroupEntry, NodeEntry, SideEntry
from provisioner.store.transitions import resources
from provisioner.util.cancelling import cancelled_by, check_cancel, current_cancel
from provisioner.util.threads import concurrently
from provisioner.util.waiting import poll

_MAX_FAILURES = 2
"""Failed deletes or listings in a row, each already retried, after which we stop and report."""
_RESEND_AFTER = 30


class Deleter:
    """Deletes a fleet's marked resources. `also` names more scopes to search for orphans."""

    def __init__(
        self, ledger: Ledger, clouds: Clouds, market: Market, *, deletes_orphans: bool
    ) -> None:
        self.hand_over = threading.Event()
        """Ends even a rollback. It is set when another command is waiting to delete the fleet."""
        self._deletes_orphans = deletes_orphans
        self._ledger = ledger
        self._clouds = clouds
        self._market = market

    def delete_marked(self, *, also: Iterable[Scope] = (), cancel: Cancel = None) -> None:
        """Return when all is gone, or at the deadline. What is left stays on record.

        Without `cancel` it is a rollback, which goes on although its command was cancelled.
        """
        resources.release_unowned(self._ledger)
        scopes = {entry.resource.scope for entry in self._ledger.deleting()}
        if not scopes:
            return
        limits = [_capabilities(self._clouds, scope) for scope in scopes]
        interval = min(limit.poll_interval for limit in limits)
        timeout = max(max(limit.delete_timeout, limit.settle_time + 60) for limit in limits)
        cancels = (cancel, current_cancel()) if cancel else ()
        with cancelled_by(self.hand_over, *cancels) as stop, suppress(CancelledError):
            deletion = _Deletion(
                self._ledger, self._clouds, tuple(also), stop, self._deletes_orphans
            )
            deletion.delete_known_nodes()
            poll(
                deletion.advance,
                self._clouds.clock,
                timeout=timeout,
                interval=lambda waited: min(max(interval, waited / 20), 10),
                wake=stop,
            )
        self._market.clear_cache()

    def begin(self, *, also: Iterable[Scope] = ()) -> Callable[[Collection[str]], object]:
        """Send the deletes for the marked nodes, without waiting for them to go.

        Each call of the result takes the deletion further, except on the backends that it names.
        `delete_marked` finishes it.
        """
        resources.release_unowned(self._ledger)
        deletion = _Deletion(self._ledger, self._clouds, tuple(also), None, self._deletes_orphans)
        deletion.delete_known_nodes()
        return deletion.advance_without

    def delete_before_buying(self, *, also: Iterable[Scope] = ()) -> None:
        """Like `delete_marked`, but raise `CleanupError` if a machine is left that may bill."""
        self.delete_marked(also=also)
        if any(map(may_bill, self._ledger.deleting())):
            raise CleanupError("Some machines could not be deleted, so no more are bought.")


class _Deletion:
    """One run of deletes and listings, with what it has learnt so far."""

    def __init__(
        self,
        ledger: Ledger,
        clouds: Clouds,
        also: tuple[Scope, ...],
        cancel: Cancel,
        deletes_orphans: bool,
    ) -> None:
        self._deletes_orphans = deletes_orphans
        self._ledger = ledger
        self._clouds = clouds
        self._also = also
        self._cancel = cancel
        self._first_sent: dict[str, float] = {}
        self._next_send: dict[str, float] = {}
        self._accepted: set[str] = set()
        """The keys of those whose delete the cloud is known to have accepted."""
        self._refused: set[str] = set()
        """Those whose last delete was refused for good, and not because they are in use."""
        self._failed_earlier = {entry.key for entry in ledger.deleting() if entry.problem}
        self._failures: Counter[str | Scope] = Counter()

    def delete_known_nodes(self) -> None:
        """Stop the bill first, since a listing may hang or be throttled for many minutes."""
        check_cancel(self._cancel)
        if unseen := {node.resource.scope.backend for node in self._known_nodes() if not node.seen}:
            # If it went before any listing showed it, only the settling time could confirm that.
            with cancelled_by() as no_retries, suppress(CancelledError):
                no_retries.set()
                observe(self._ledger, self._clouds, backends=unseen, instances_only=True)
        self._delete(self._known_nodes())

    def _known_nodes(self) -> list[Entry]:
        return [e for e in self._ledger.deleting() if isinstance(e, NodeEntry) and e.is_confirmed]

    def advance_without(self, left_out: Collection[str]) -> None:
        """Advance on the other backends that have something to delete, and list only those."""
        scopes = (*self._also, *(entry.resource.scope for entry in self._ledger.deleting()))
        if backends := {scope.backend for scope in scopes}.difference(left_out):
            self.advance(backends)

    def advance(self, backends: Collection[str] | None = None) -> bool | None:
        """List and delete for as long as something changes. None asks `poll` for another turn."""
        while True:
            check_cancel(self._cancel)
            observation = observe(
                self._ledger,
                self._clouds,
                backends=backends,
                also=self._also,
                mark_orphans=self._deletes_orphans,
            )
            self._also = tuple(scope for scope in self._also if not is_on(scope, backends))
            self._record(observation, self._marked(backends))
            deletable = _deletable_now(self._marked(backends))
            if all(self._is_stuck(entry) for entry in deletable):
                return True
            due = [entry for entry in deletable if self._is_due(entry, observation)]
            has_new = any(entry.key not in self._first_sent for entry in due)
            self._delete(due)
            if not has_new:
                return None

    def _marked(self, backends: Collection[str] | None) -> list[Entry]:
        return [entry for entry in self._ledger.deleting() if is_on(entry.resource.scope, backends)]

    def _record(self, observation: Observation, marked: Sequence[Entry]) -> None:
        unread = observation.unread
        for scope in {entry.resource.scope for entry in marked}:
            self._failures[scope] = self._failures[scope] + 1 if scope in unread else 0
        self._accepted.update(
            entry.key
            for entry in marked
            if entry.key in self._first_sent
            and isinstance(entry, NodeEntry)
            and entry.resource.status == "terminating"
        )
        problems = {e.key: unread[e.resource.scope] for e in marked if e.resource.scope in unread}
        resources.record_delete_problems(self._ledger, problems)
        gone = [e for e in marked if e.key in observation.absent and self._absence_counts(e)]
        resources.record_gone(self._ledger, gone, now=self._clouds.clock.now())

    def _absence_counts(self, entry: Entry) -> bool:
        """Whether a listing that lacks it shows that it is gone.

        A listing can miss what exists, so a resource that once existed also needs an accepted
        delete. A delete that two commands in a row were refused counts too: we may lack the
        permission, and somebody who has it has then removed the resource.
        """
        if entry.key in self._failed_earlier and entry.key in self._refused:
            return True
        return entry.key in self._accepted or not entry.is_confirmed

    def _is_stuck(self, entry: Entry) -> bool:
        failures = max(self._failures[entry.key], self._failures[entry.resource.scope])
        return failures >= _MAX_FAILURES

    def _is_due(self, entry: Entry, observation: Observation) -> bool:
        if not entry.is_confirmed or self._is_stuck(entry):
            return False
        if self._clouds.clock.now() < self._next_send.get(entry.key, 0):
            return False
        if isinstance(entry, NodeEntry):
            return entry.key not in self._accepted or may_bill(entry)
        # If it were deleted before any listing showed it, only the settling time could confirm it.
        return entry.seen or entry.key in observation.absent

    def _delete(self, entries: list[Entry]) -> None:
        """Send one request for each scope's nodes, and one for each other resource."""
        nodes: defaultdict[Scope, list[Entry]] = defaultdict(list)
        batches = [[entry] for entry in entries if not isinstance(entry, NodeEntry)]
        for entry in entries:
            if isinstance(entry, NodeEntry):
                nodes[entry.resource.scope].append(entry)
        batches += nodes.values()
        scopes = {entry.resource.scope for entry in entries}
        limit = min((_capabilities(self._clouds, s).concurrency for s in scopes), default=1)
        outcomes = concurrently(self._send, batches, limit=limit)
        for batch, outcome in zip(batches, outcomes, strict=True):
            error = outcome.exception()
            if error and not isinstance(error, ProvisionerError):
                raise error
            if not isinstance(error, CancelledError):
                self._record_answer(batch, error)

    def _send(self, batch: Sequence[Entry]) -> None:
        scope, kind = batch[0].resource.scope, batch[0].kind
        self._clouds.send(scope, f"delete the {kind}", lambda: self._try_once(batch))

    def _try_once(self, batch: Sequence[Entry]) -> None:
        self._ledger.require_lock()  # The next holder may want a resource of this name again.
        first = batch[0]
        backend = self._clouds.backend(first.resource.scope)
        if isinstance(first, GroupEntry):
            backend.delete_placement_group(first.resource)
        elif isinstance(first, SideEntry):
            backend.delete_side_resource(first.resource)
        else:
            backend.terminate_instances([e.resource for e in batch if isinstance(e, NodeEntry)])

    def _record_answer(self, batch: Sequence[Entry], error: BaseException | None) -> None:
        now = self._clouds.clock.now()
        settle_time = _capabilities(self._clouds, batch[0].resource.scope).settle_time
        for key in (entry.key for entry in batch):
            first_sent = self._first_sent.setdefault(key, now)
            self._next_send[key] = now if error else now + _RESEND_AFTER
            # A cloud may call a resource in use for a while after its last user has gone.
            is_settling = isinstance(error, InUseError) and now - first_sent < settle_time
            self._failures[key] = self._failures[key] + 1 if error and not is_settling else 0
            self._refused.discard(key)
            if not error:
                self._accepted.add(key)
            elif not isinstance(error, InUseError | TransientError):
                self._refused.add(key)
        problem = f"its deletion failed: {error}" if error else ""
        resources.record_delete_problems(self._ledger, {entry.key: problem for entry in batch})


def _deletable_now(marked: Sequence[Entry]) -> list[Entry]:
    """What nothing else depends on: a scope's nodes, or else its groups and its top stage."""
    with_nodes = {entry.resource.scope for entry in marked if isinstance(entry, NodeEntry)}
    top_stage: dict[Scope, int] = {}
    for side in (entry.resource for entry in marked if isinstance(entry, SideEntry)):
        top_stage[side.scope] = max(side.stage, top_stage.get(side.scope, side.stage))

    def is_deletable(entry: Entry) -> bool:
        scope = entry.resource.scope
        if scope in with_nodes:
            return isinstance(entry, NodeEntry)
        return not isinstance(entry, SideEntry) or entry.resource.stage == top_stage[scope]

    return list(filter(is_deletable, marked))


def may_bill(entry: Entry) -> bool:
    """Whether it is a machine that the cloud has not begun to remove. A stopped one has a disk."""
    ending = ("terminating", "terminated")
    return isinstance(entry, NodeEntry) and entry.resource.status not in ending


def _capabilities(clouds: Clouds, scope: Scope) -> Capabilities:
    try:
        return clouds.capabilities(scope)
    except InputError:  # Its listing will fail the same way, and say why.
        return Capabilities()
