"""What exists: one aggregated read per project and kind, whatever the number of regions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from provisioner import (
    BackendError,
    Instance,
    Inventory,
    Ownership,
    PlacementGroup,
    Scope,
    Selector,
    SideResource,
)
from provisioner.threads import concurrently
from provisioner_gcp import batches, marks
from provisioner_gcp.names import leaf, region_of
from provisioner_gcp.networks import STAGES
from provisioner_gcp.vms import VmData, public_ip

if TYPE_CHECKING:
    from provisioner_gcp.client import Client

_VM_FIELDS = (
    "name,zone,status,labels,description,machineType,scheduling/provisioningModel,"
    "networkInterfaces(networkIP,accessConfigs(type,natIP)),resourceStatus/physicalHost,"
    "resourceStatus/physicalHostTopology"
)
_STATUSES: dict[str, Literal["starting", "running", "stopped", "terminating"]] = {
    **dict.fromkeys(("PENDING", "PROVISIONING", "STAGING"), "starting"),
    **dict.fromkeys(("STOPPING", "DEPROVISIONING"), "terminating"),
    "RUNNING": "running",
}
"""Every other state is `stopped`, TERMINATED too: such a VM still exists and must be deleted."""


@dataclass
class ProjectListing:
    """One look at some regions of one project."""

    client: Client
    selector: Selector
    scopes: Sequence[Scope]
    _unreachable: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._project = self.scopes[0].account
        self._by_region = {scope.region: scope for scope in self.scopes}

    def read(self) -> Inventory:
        reads: list[Callable[[], Inventory]] = [self._instances]
        if not self.selector.instances_only:
            reads += [self._groups, *(partial(self._side_resources, kind) for kind in STAGES)]
        found, failures = Inventory(), []
        for future in concurrently(lambda read: read(), reads):
            try:
                found += future.result()
            except BackendError as error:
                failures.append(error)
        if failures:
            return found + unread(self.scopes, failures[0])
        places = {leaf(place) for place in self._unreachable}
        dark = [s for s in self.scopes if s.region in places | set(map(region_of, places))]
        read = tuple(scope for scope in self.scopes if scope not in dark)
        return found + Inventory(scopes=read) + unread(dark, "part of it did not answer")

    def _instances(self) -> Inventory:
        awaited: dict[tuple[str, str], list[Instance]] = defaultdict(list)
        for vm in self.selector.instances:
            data = VmData.of(vm)
            if data.operation and vm.scope in self.scopes:
                awaited[data.zone, data.operation].append(vm)
        # Operations first: a listing that is older than an operation's end would prove less.
        outcomes = concurrently(lambda key: batches.read(self.client, self._project, *key), awaited)
        listed = {vm.name: vm for vm in self._listed_vms()}
        for known, outcome in zip(awaited.values(), outcomes, strict=True):
            listed |= {vm.name: vm for vm in outcome.result().judge(known, listed)}
        return Inventory(instances=tuple(listed.values()))

    def _listed_vms(self) -> Iterator[Instance]:
        found = self._aggregated(
            self.client.instances.aggregated_list,
            "instances",
            fields=_VM_FIELDS,
            filter=marks.label_filter(self.selector),
        )
        for vm in found:
            labels = dict(vm.labels)
            ownership = Ownership.from_labels(labels)
            scope = self._by_region.get(region_of(leaf(vm.zone)))
            if scope and ownership and self.selector.matches(ownership):
                yield _instance(vm, labels, scope, ownership)

    def _groups(self) -> Inventory:
        method = self.client.policies.aggregated_list
        found = self._aggregated(method, "resource_policies", fields="name,description")
        groups = (PlacementGroup(**fields, domain=zone) for fields, zone in self._ours(found))
        return Inventory(groups=tuple(groups))

    def _side_resources(self, kind: str) -> Inventory:
        if kind == "subnet":
            method = self.client.subnets.aggregated_list
            found = self._aggregated(method, "subnetworks", fields="name,description")
        else:
            service = self.client.networks if kind == "network" else self.client.firewalls
            found = self.client.items(
                service.list, fields="name,description", project=self._project
            )
        ours = (SideResource(**f, kind=kind, stage=STAGES[kind]) for f, _ in self._ours(found))
        return Inventory(side_resources=tuple(ours))

    def _ours(self, found: list[Any]) -> Iterator[tuple[dict[str, Any], str]]:
        """The common fields, and the zone, of those whose description the selector matches."""
        for item in found:
            marked = marks.Marks.parse(item.description)
            scope = self._by_region.get(region_of(marked.zone)) if marked else None
            if marked and scope and self.selector.matches(marked.ownership):
                fields = {"id": item.name, "name": item.name, "ownership": marked.ownership}
                yield fields | {"scope": scope}, marked.zone

    def _aggregated(self, method: Callable[..., Any], kind: str, **request: str) -> list[Any]:
        found, unreachable = self.client.aggregated(method, kind, project=self._project, **request)
        self._unreachable.update(unreachable)
        return found


def unread(scopes: Sequence[Scope], reason: object) -> Inventory:
    return Inventory(problems=tuple(f"{scope}: {reason}" for scope in scopes))


def _instance(vm: Any, labels: dict[str, str], scope: Scope, ownership: Ownership) -> Instance:
    token, index = marks.identity(vm.name, labels, vm.description)
    nic = next(iter(vm.network_interfaces), None)
    private, public = (nic.network_i_p or None) if nic else None, public_ip(vm)
    status = _STATUSES.get(vm.status, "stopped")
    if status == "running" and not (nic and private and (public or not nic.access_configs)):
        status = "starting"
    return Instance(
        id=vm.name,
        name=vm.name,
        scope=scope,
        ownership=ownership,
        token=token,
        index=index,
        status=status,
        instance_type=leaf(vm.machine_type),
        spot=vm.scheduling.provisioning_model == "SPOT",
        private_ip=private,
        public_ip=public,
        topology=_topology(vm.resource_status),
        # Not a whole `VmData`, whose blank operation would replace the stored one.
        backend_data={"zone": leaf(vm.zone), "seen": True},
    )


def _topology(status: Any) -> tuple[str, ...]:
    """The cluster, block and sub-block. The cloud may leave any of them blank."""
    place = status.physical_host_topology
    levels = (place.cluster, place.block, place.subblock)
    return levels if any(levels) else tuple(status.physical_host.strip("/").split("/")[:-1])
