"""Bringing a ledger up to date with what the clouds list."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from provisioner.engine.clouds import Clouds
from provisioner.errors import CancelledError, ProvisionerError
from provisioner.models import Instance, Inventory, Resource, Scope, Selector
from provisioner.store import Ledger
from provisioner.store.records import Entry, NodeEntry
from provisioner.store.transitions import resources
from provisioner.util.cancelling import cancelled_by, current_cancel
from provisioner.util.threads import concurrently

_BRIEF_TIMEOUT = 5
_GOING = ("terminating", "terminated")


@dataclass(frozen=True)
class Observation:
    absent: set[str]
    """The keys of the entries whose resources are confirmed not to exist."""
    unread: dict[Scope, str]
    """The scopes about which nothing was learnt, and why."""
    orphans: list[Resource]
    """What has the fleet's labels and no entry."""

    @property
    def unknown_nodes(self) -> list[Resource]:
        return list(filter(is_unknown_node, self.orphans))


@dataclass(frozen=True)
class Listing:
    """What the clouds answered, before it is stored."""

    entries: Sequence[Entry]
    """Those that were looked for."""
    asked_at: float
    inventory: Inventory
    unread: dict[Scope, str]


def is_unknown_node(orphan: Resource) -> bool:
    """Whether an orphan is a machine. One on its way out may be one that we have just deleted."""
    return isinstance(orphan, Instance) and orphan.status != "terminating"


def is_on(scope: Scope, backends: Collection[str] | None) -> bool:
    """Whether the scope is on one of these backends. None stands for all."""
    return backends is None or scope.backend in backends


def observe(
    ledger: Ledger,
    clouds: Clouds,
    *,
    backends: Collection[str] | None = None,
    instances_only: bool = False,
    also: Iterable[Scope] = (),
    mark_orphans: bool = False,
) -> Observation:
    """List the fleet's resources, once per backend, and store what has changed.

    `also` names more scopes to search, and `backends` the only ones to ask. What has the fleet's
    labels and no entry is an orphan. With `mark_orphans` it is marked for deletion, and otherwise
    only reported.
    """
    kind = NodeEntry if instances_only else Entry
    entries = [entry for entry in ledger.all(kind) if is_on(entry.resource.scope, backends)]
    also = [scope for scope in also if is_on(scope, backends)]
    listing = take_listing(ledger, clouds, entries, instances_only=instances_only, also=also)
    return store_listing(ledger, clouds, listing, mark_orphans=mark_orphans)


def take_listing(
    ledger: Ledger,
    clouds: Clouds,
    entries: Sequence[Entry],
    *,
    instances_only: bool,
    also: Iterable[Scope] = (),
) -> Listing:
    """The first half of `observe`, for these entries' scopes. It writes nothing."""
    scopes = list(dict.fromkeys([*(entry.resource.scope for entry in entries), *also]))
    asked_at = clouds.clock.now()
    return Listing(entries, asked_at, *_list(ledger, clouds, scopes, instances_only))


def store_listing(
    ledger: Ledger,
    clouds: Clouds,
    listing: Listing,
    *,
    mark_orphans: bool = False,
) -> Observation:
    """The second half of `observe`. It asks by id for the nodes that the listing lacks."""
    asked_at, unread = listing.asked_at, dict(listing.unread)
    listed, orphans = resources.merge_inventory(ledger, listing.inventory, now=clouds.clock.now())
    if mark_orphans:
        resources.mark_orphans(ledger, orphans)
    missing = [
        entry
        for entry in listing.entries
        if entry.key not in listed
        and ledger.get(entry.key)
        and entry.resource.scope not in unread
        and _would_be_listed(clouds, entry, asked_at)
    ]
    if missing:
        found = _look_up(ledger, clouds, missing, unread)
        listed |= resources.merge_inventory(ledger, found, now=clouds.clock.now())[0]
        missing = [e for e in missing if e.key not in listed and e.resource.scope not in unread]
        vanished = [entry for entry in missing if isinstance(entry, NodeEntry)]
        resources.mark_vanished(ledger, vanished, now=asked_at)
    terminated = [
        entry
        for entry in listed.values()
        if isinstance(entry, NodeEntry) and entry.resource.status == "terminated"
    ]
    return Observation(
        absent={entry.key for entry in missing + terminated}, unread=unread, orphans=orphans
    )


def observe_briefly(ledger: Ledger, clouds: Clouds) -> Observation:
    """Observe the nodes, but give up after a few seconds, since an ending must not wait."""

    def work(_: object) -> Observation:
        return observe(ledger, clouds, instances_only=True)

    with cancelled_by(current_cancel()):  # Its end stops a listing that was given up.
        [outcome] = concurrently(work, [None], timeout=_BRIEF_TIMEOUT)
        if outcome.done():
            return outcome.result()
    scopes = {node.resource.scope for node in ledger.all(NodeEntry)}
    return Observation(set(), {scope: f"{scope} was slow to answer" for scope in scopes}, [])


def _look_up(
    ledger: Ledger, clouds: Clouds, missing: Sequence[Entry], unread: dict[Scope, str]
) -> Inventory:
    """Ask by id for the nodes that a listing lacked. A scope that fails is added to `unread`."""
    by_scope: defaultdict[Scope, list[NodeEntry]] = defaultdict(list)
    for node in missing:
        if isinstance(node, NodeEntry) and node.resource.id and _is_worth_asking(node):
            by_scope[node.resource.scope].append(node)
    found: list[Instance] = []
    for scope, nodes in by_scope.items():
        try:
            look_up = clouds.backend(scope).look_up_instances
            answer = clouds.call(look_up, [node.resource for node in nodes])
            found += answer or ()
        except CancelledError:
            raise
        except ProvisionerError as error:
            unread[scope] = f"{scope} could not be asked for its missing nodes: {error}"
    selector = Selector(owner=ledger.record.ownership.owner, fleet_id=ledger.record.id)
    return Inventory(instances=tuple(found)).only(selector)


def _is_worth_asking(node: NodeEntry) -> bool:
    """A node that we are deleting, and have seen on its way out, is expected to be missing."""
    return node.resource.status not in (_GOING if node.deleting else ("terminated",))


def _list(
    ledger: Ledger, clouds: Clouds, scopes: list[Scope], instances_only: bool
) -> tuple[Inventory, dict[Scope, str]]:
    known = [node.resource for node in ledger.all(NodeEntry) if node.is_confirmed]

    def ask(name: str) -> Inventory:
        selector = Selector(
            owner=ledger.record.ownership.owner,
            fleet_id=ledger.record.id,
            scopes=tuple(scope for scope in scopes if scope.backend == name),
            instances=tuple(node for node in known if node.scope.backend == name),
            instances_only=instances_only,
        )
        return clouds.list_resources(name, selector)

    names = list(dict.fromkeys(scope.backend for scope in scopes))
    answers = dict(zip(names, (f.result() for f in concurrently(ask, names)), strict=True))
    unread = {}
    for scope in scopes:
        answer = answers[scope.backend]
        if scope not in answer.scopes:
            causes = (problem.removeprefix(f"{scope}: ") for problem in answer.problems)
            cause = "; ".join(causes) or "these credentials do not reach it"
            unread[scope] = f"{scope} could not be read: {cause}"
    return sum(answers.values(), Inventory()), unread


def _would_be_listed(clouds: Clouds, entry: Entry, asked_at: float) -> bool:
    """Whether a listing that was asked for at that time would have had it, if it existed."""
    settle_time = clouds.capabilities(entry.resource.scope).settle_time
    # Until a node has booted, what a listing showed may have been only its operation.
    was_listed = entry.seen and entry.status != "starting"
    return was_listed or asked_at >= entry.requested_at + settle_time
