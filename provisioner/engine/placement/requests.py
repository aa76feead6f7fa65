"""Building the requests for a launch's nodes, and sending them after their side resources."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from typing import Any, TypeAlias, TypeVar

from provisioner.engine.access import cloud_init
from provisioner.engine.access.folder import FleetFolder
from provisioner.engine.clouds import Clouds
from provisioner.engine.placement import names
from provisioner.engine.progress import Progress
from provisioner.engine.resources.create import Creator
from provisioner.errors import BackendError, InUseError
from provisioner.guard.settings import GuardSettings
from provisioner.kit.creating import new_instance
from provisioner.models import (
    BackendData,
    InstanceConfig,
    Offer,
    PlacementGroup,
    SideResource,
)
from provisioner.planning import limits, prices
from provisioner.store import Ledger
from provisioner.store.records import Launch, NodeEntry, NodeRequest, SideEntry, key_of
from provisioner.util.cancelling import check_cancel, current_cancel
from provisioner.util.threads import concurrently

T = TypeVar("T")
R = TypeVar("R")

Configured: TypeAlias = Future[list[InstanceConfig]]
"""A config for each of a launch's slots, whose side resources exist, or else the refusal."""


@dataclass(frozen=True)
class NodeRequests:
    ledger: Ledger
    clouds: Clouds
    creator: Creator
    folder: FleetFolder
    progress: Progress

    def configure(self, launch: Launch, slots: Sequence[int], limit: int) -> list[InstanceConfig]:
        """Build a config for each slot, and make their side resources, `limit` at a time."""
        return self._with_side_resources(launch, self._build(launch, slots), limit)

    def send(
        self,
        launch: Launch,
        group: PlacementGroup | None,
        slots: Sequence[int],
        min_count: int,
        configured: Configured | None = None,
    ) -> None:
        """Repeat the launch's unanswered requests, then ask for a node for each of these slots.

        They are configured first, unless that was done. The first refusal stops it, and is raised.
        """
        if unanswered := self._unanswered(launch):
            self._create(unanswered, group)
        if not slots:
            return
        limit = self.clouds.capabilities(launch.current_offer.scope).concurrency
        configs = configured.result() if configured else self.configure(launch, slots, limit)
        guard = self._guard(launch, configs[0])
        requests = (
            NodeRequest(
                offer=launch.current_offer,
                config=config,
                min_count=min_count,
                slot=slot,
                offer_index=launch.offer_index,
                guard=guard,
                max_duration=self.ledger.record.spec.max_duration,
            )
            for slot, config in zip(slots, configs, strict=True)
        )
        self._create([_entry(launch, request) for request in requests], group)

    def can_repeat(self, node: NodeEntry) -> bool:
        """Whether we can rebuild its user data, which a replica with another access key cannot."""
        return node.as_requested.config.ssh_keys[0] == self.folder.keys.access_public

    def _create(self, nodes: Sequence[NodeEntry], group: PlacementGroup | None) -> None:
        """Send the first request alone, so that no worker is asked for if the master is refused."""
        by_token: defaultdict[str, list[NodeEntry]] = defaultdict(list)
        for node in nodes:
            by_token[node.resource.token].append(node)

        render = cache(self._user_data)

        def create(batch: list[NodeEntry]) -> None:
            request = batch[0].as_requested
            backend = self.clouds.backend(request.offer.scope)
            subnet = tuple(backend.subnet_ranges(request.offer, request.config))
            user_data = render(request.config.ssh_keys, request.guard, subnet)
            configs = [node.as_requested.config.replace(user_data=user_data) for node in batch]
            self.creator.create_nodes(batch, configs, group)

        first, *others = by_token.values()
        create(first)
        limit = self.clouds.capabilities(nodes[0].resource.scope).concurrency
        self._side_by_side(create, others, limit)

    def _unanswered(self, launch: Launch) -> list[NodeEntry]:
        """The nodes of requests that an earlier process sent, or was about to, with no answer."""
        nodes = self.ledger.nodes_of(launch.id)
        tokens = {node.resource.token for node in nodes if node.status == "requested"}
        return [node for node in nodes if node.resource.token in tokens and self.can_repeat(node)]

    def _build(self, launch: Launch, slots: Sequence[int]) -> list[InstanceConfig]:
        record, offer = self.ledger.record, launch.current_offer
        spec, backend = record.spec, self.clouds.backend(offer.scope)
        stem = names.stem(record.name, launch.id)
        if launch.offer_index:
            stem += f"-{launch.offer_index}"
        if backend.capabilities.batch and self._has_nodes_on_current_offer(launch):
            stem += "-b"  # A node of the first batch may have changed slots, and kept its name.
        shared = InstanceConfig(
            name=stem,
            prefix=launch.prefix,
            ownership=record.ownership,
            token=names.token(),
            tags=spec.tags,
            disk_gb=spec.requirements().disk_gb,
            image=spec.image,
            all_public=launch.public_ips == "all",
            ssh_cidrs=spec.ssh_cidrs,
            ssh_keys=self._authorised_keys(),
            expires_at=limits.expires_at(record, spec),
            powers_off=limits.has_limit(spec),
            max_price=self._price_cap(offer),
        )
        configs = []
        for index, slot in enumerate(slots):
            rank = launch.ranks[slot]
            is_public = shared.all_public or (launch.public_ips == "master" and rank == 0)
            identity = {"index": index} if backend.capabilities.batch else {"token": names.token()}
            configs.append(shared.replace(name=f"{stem}-{rank}", public_ip=is_public, **identity))
        resolved = self._resolve(offer, configs[0], self._guard(launch, configs[0]))
        return [config.replace(backend_data=resolved) for config in configs]

    def _has_nodes_on_current_offer(self, launch: Launch) -> bool:
        nodes = self.ledger.nodes_of(launch.id)
        return any(node.as_requested.offer_index == launch.offer_index for node in nodes)

    def _price_cap(self, offer: Offer) -> float | None:
        record, capabilities = self.ledger.record, self.clouds.capabilities(offer.scope)
        agreed = record.agreement.max_price if record.agreement else None
        return prices.price_cap(offer, capabilities, record.spec.max_price, agreed)

    def _guard(self, launch: Launch, config: InstanceConfig) -> GuardSettings | None:
        """The new nodes' first settings, with a deadline that holds whichever offer they are on."""
        record, offer = self.ledger.record, launch.current_offer
        backend = self.clouds.backend(offer.scope)
        if not (config.powers_off and backend.power_off_ends_bill(offer, config)):
            return None
        highest = max(o.highest_price(self._price_cap(o)) or 0.0 for o in launch.offers)
        staying = [node for node in self.ledger.members() if node.rank not in launch.ranks]
        rate = limits.highest_rate(staying) + highest * len(launch.ranks)
        if record.spec.race > 1 and not staying:
            # If this process dies, all racers bill. The winner's guards are told its real rate.
            agreed = record.agreement.max_price if record.agreement else None
            rate = max(highest, agreed or 0.0) * len(launch.ranks) * record.spec.race
        nodes, now = self.ledger.all(NodeEntry), self.clouds.clock.now()
        return limits.guard_settings(record, limits.deadline(record, record.spec, nodes, now, rate))

    def _resolve(
        self, offer: Offer, config: InstanceConfig, guard: GuardSettings | None
    ) -> dict[str, Any]:
        """Have the backend check the request, and look up what must not change between tries."""
        whole = config.replace(user_data=self._user_data(config.ssh_keys, guard))
        return self.clouds.call(self.clouds.backend(offer.scope).resolve, offer, whole)

    def _authorised_keys(self) -> tuple[str, ...]:
        """Ours, and the user's. Later nodes copy the first's, as the user's key files may move."""
        keys = self.folder.keys
        first = next(iter(self.ledger.wanted(NodeEntry)), None)
        if first is None:
            others = self.ledger.record.spec.public_keys()
        else:
            others = first.as_requested.config.ssh_keys
            if keys.access_public not in others:
                self.progress.warn(
                    f"{keys.access_file} is not the key that the fleet's first nodes let in."
                )
        # The fleet's key is left to the user data, since a cloud would let it in from anywhere.
        others = tuple(key for key in others if key != keys.fleet_public)
        return tuple(dict.fromkeys((keys.access_public, *others)))

    def _user_data(
        self, ssh_keys: Sequence[str], guard: GuardSettings | None, subnet: Sequence[str] = ()
    ) -> str:
        """The one part of a request that is never stored, since it holds a private key."""
        keys, setup = self.folder.keys, self.ledger.record.spec.setup
        if keys.fleet_public in ssh_keys:  # Only the first release put it there.
            return cloud_init.render_first_release(ssh_keys, keys.fleet_private, setup, guard)
        between_nodes = cloud_init.from_subnet(keys.fleet_public, subnet)
        return cloud_init.render([*ssh_keys, between_nodes], keys.fleet_private, guard)

    def _with_side_resources(
        self, launch: Launch, configs: Sequence[InstanceConfig], limit: int
    ) -> list[InstanceConfig]:
        """Make the networks, addresses and the like that the nodes need, stage by stage."""
        offer = launch.current_offer
        backend = self.clouds.backend(offer.scope)
        needs = [backend.name_side_resources(offer, config) for config in configs]
        named = {key_of(side): side for sides in needs for side in sides}
        made: dict[str, SideResource] = {}
        staged = sorted(named.values(), key=lambda side: side.stage)
        for _, stage in groupby(staged, key=lambda side: side.stage):
            ensure = partial(self._ensure_side_resource, launch, earlier=tuple(made.values()))
            made |= {key_of(side): side for side in self._side_by_side(ensure, stage, limit)}
        return [
            config.replace(side_resources=tuple(made[key_of(side)] for side in sides))
            for config, sides in zip(configs, needs, strict=True)
        ]

    def _ensure_side_resource(
        self, launch: Launch, side: SideResource, earlier: Sequence[SideResource]
    ) -> SideResource:
        entry = self.ledger.get(key_of(side)) or SideEntry(
            key=key_of(side), resource=side.replace(token=names.token()), launch=launch.id
        )
        assert isinstance(entry, SideEntry)
        if entry.deleting:
            raise InUseError(f"the earlier {side.kind} {side.name} is still being deleted")
        if entry.accepted:
            return entry.resource
        return self.creator.create_side_resource(entry, earlier)

    def _side_by_side(self, create: Callable[[T], R], items: Iterable[T], limit: int) -> list[R]:
        """Create concurrently. After a failure no more begin, and it is raised."""
        errors: list[Exception] = []

        def run(item: T) -> list[R]:
            try:
                check_cancel(current_cancel())
                return [] if errors else [create(item)]
            except Exception as error:
                errors.append(error)
                return []

        outcomes = self.clouds.send_many(lambda: concurrently(run, items, limit=limit))
        if errors:  # An interruption or a failing store outranks any refusal.
            raise min(errors, key=lambda error: isinstance(error, BackendError))
        return [result for outcome in outcomes for result in outcome.result()]


def _entry(launch: Launch, request: NodeRequest) -> NodeEntry:
    instance = new_instance(request.offer, request.config, "", BackendData())
    return NodeEntry(
        key=key_of(instance),
        resource=instance,
        launch=launch.id,
        request=request,
        guard=request.guard,
    )
