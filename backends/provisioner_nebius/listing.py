"""What exists in one project, and what has become of each VM that we asked for."""

from collections.abc import Iterator
from typing import Any

from provisioner import (
    BackendData,
    BackendError,
    Failure,
    Instance,
    PlacementGroup,
    Scope,
    Selector,
    TransientError,
)
from provisioner_nebius import labels
from provisioner_nebius.api import Api
from provisioner_nebius.operations import SPREADS_WITHIN, Operations, failure_of, has_ended
from provisioner_nebius.schema import Message, Service, enum_name

_BATCH = 1000
_Verdict = tuple[str, Failure | None]
_STARTING: _Verdict = ("starting", None)


class InstanceData(BackendData):
    operation_id: str = ""
    cluster_id: str = ""


def list_clusters(api: Api, scope: Scope, selector: Selector) -> Iterator[PlacementGroup]:
    for cluster in api.list(Service.CLUSTERS, parent_id=scope.account):
        marks = labels.marks(cluster, scope)
        if selector.matches(marks["ownership"]):
            yield PlacementGroup(**marks, domain=cluster.spec.infiniband_fabric)


def list_instances(
    api: Api, operations: Operations, scope: Scope, selector: Selector
) -> Iterator[Instance]:
    """The lists have no working filter, so ours are picked out here."""
    known = {each.id: each for each in selector.instances if each.scope == scope and each.id}
    vms = {vm.metadata.id: vm for vm in api.list(Service.INSTANCES, parent_id=scope.account)}
    vms |= _look_up(api, [i for i in known if i not in vms and known[i].status != "terminated"])
    creates = _read_creates(operations, scope, known, vms)
    for id_, vm in vms.items():
        marks = labels.marks(vm, scope)
        if selector.matches(marks["ownership"]):
            yield _instance(vm, marks, _judge(vm, known.get(id_), creates.get(id_)))
    for id_, create in creates.items():
        if id_ in vms:
            continue
        if failure := failure_of(create):
            yield known[id_].replace(status="failed", failure=failure)
        elif not has_ended(create) or api.clock.now() < create.finished_at.seconds + SPREADS_WITHIN:
            yield known[id_]


def _look_up(api: Api, ids: list[str]) -> dict[str, Message]:
    """Those that exist. A list can be behind, and miss a VM that runs or is still going."""
    found: dict[str, Message] = {}
    for start in range(0, len(ids), _BATCH):
        try:
            slots = api.read(Service.INSTANCES, "BatchGet", instance_ids=ids[start:][:_BATCH]).items
        except TransientError:
            raise
        except BackendError:
            break  # The list was read in full, and stands.
        found |= {id_: slot.instance for id_, slot in slots.items() if slot.HasField("instance")}
    return found


def _read_creates(
    operations: Operations,
    scope: Scope,
    known: dict[str, Instance],
    vms: dict[str, Message],
) -> dict[str, Message]:
    """By instance id, the operations that may have ended since the last look."""
    ids = [
        operation_id
        for id_, instance in known.items()
        if instance.status == "starting"
        and (id_ not in vms or _has_settled(vms[id_]))
        and (operation_id := InstanceData.of(instance).operation_id)
    ]
    return {each.resource_id: each for each in operations.of_instances(scope.account, ids).values()}


def _has_settled(vm: Message) -> bool:
    return not vm.status.reconciling or enum_name(vm.status, "state") in ("RUNNING", "ERROR")


def _judge(vm: Message, known: Instance | None, create: Message | None) -> _Verdict:
    """A healthy VM begins as STOPPED and one that found no room ends so: its operation tells."""
    state = enum_name(vm.status, "state")
    was = known.status if known else None
    if state == "DELETING":
        return "terminating", None
    if create is not None and (failure := failure_of(create)):
        return "failed", failure
    if known and was == "failed" and state != "RUNNING":
        return "failed", known.failure
    if state == "ERROR":
        return "failed", Failure(kind="error", message="Nebius reports the VM's state as ERROR")
    if create is not None and not has_ended(create):
        return _STARTING
    if state in ("RUNNING", "UPDATING"):
        made = create is not None or was == "running" or not vm.status.reconciling
        return ("running", None) if made and _has_addresses(vm) else _STARTING
    if state == "STOPPING" or (state == "STOPPED" and not vm.status.reconciling):
        return "stopped", None
    return _STARTING


def _has_addresses(vm: Message) -> bool:
    private, public = _addresses(vm)
    wants_public = any(nic.HasField("public_ip_address") for nic in vm.spec.network_interfaces[:1])
    return bool(private and (public or not wants_public))


def _addresses(vm: Message) -> tuple[str | None, str | None]:
    if not vm.status.network_interfaces:
        return None, None
    nic = vm.status.network_interfaces[0]
    private, public = (a.address.partition("/")[0] for a in (nic.ip_address, nic.public_ip_address))
    return private or None, public or None


def _instance(vm: Message, marks: dict[str, Any], verdict: _Verdict) -> Instance:
    private, public = _addresses(vm)
    index = vm.metadata.labels.get(labels.INDEX, "")
    return Instance.model_validate(
        {
            **marks,
            "index": index if index.isdecimal() else 0,
            "status": verdict[0],
            "failure": verdict[1],
            "instance_type": f"{vm.spec.resources.platform} {vm.spec.resources.preset}",
            "spot": vm.spec.HasField("preemptible"),
            "private_ip": private,
            "public_ip": public,
            "topology": tuple(vm.status.infiniband_topology_path.path),
            "backend_data": {"cluster_id": vm.spec.gpu_cluster.id},
        }
    )
