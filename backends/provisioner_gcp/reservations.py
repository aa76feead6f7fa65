"""The reservation that a fleet file names."""

from __future__ import annotations

import re
from functools import partial
from typing import TYPE_CHECKING, Any

from provisioner import BackendData, Offer, persist
from provisioner_gcp.names import NAME, PROJECT, leaf

if TYPE_CHECKING:
    from provisioner_gcp.client import Client

_PATH = re.compile(
    rf"(?:projects/(?P<project>{PROJECT})/reservations/)?(?P<name>{NAME})"
    rf"(?:/reservationBlocks/{NAME})?"
)
_FIELDS = (
    "name,zone,status,deploymentType,deleteAtTime,resourcePolicies,specificReservationRequired,"
    "specificReservation"
)


class Reservation(BackendData):
    """What a VM must match to use it. This is a reserved offer's `backend_data`."""

    zone: str
    machine: str
    size: int
    free: int
    by_name: bool = True
    """Otherwise it is open to any matching VM, and cannot be named in a request."""
    bound: bool = False
    """Dense and calendar reservations have their own provisioning model, and take our policy."""
    policy: str | None = None
    local_ssds: tuple[str, ...] = ()
    """The interface of each."""
    min_cpu_platform: str = ""

    @classmethod
    def behind(cls, offer: Offer) -> Reservation | None:
        return cls.of(offer) if offer.reservation else None

    @property
    def takes_our_policy(self) -> bool:
        return self.bound and not self.policy


def find(client: Client, project: str, path: str) -> list[Reservation]:
    """Those of that name that are ready, in any zone. Another cloud's id finds none."""
    if not (match := _PATH.fullmatch(path)):
        return []
    project = match["project"] or project
    found, _ = client.aggregated(
        client.reservations.aggregated_list,
        "reservations",
        fields=_FIELDS,
        project=project,
        filter=f'name="{match["name"]}"',
    )
    return [_describe(client, project, each) for each in found if each.status == "READY"]


def _describe(client: Client, project: str, found: Any) -> Reservation:
    reserved, zone = found.specific_reservation, leaf(found.zone)
    bound = found.deployment_type == "DENSE"
    if found.delete_at_time and not bound:
        # It ends, as calendar ones do. The SDK lacks the field that tells.
        read = partial(client.raw, f"projects/{project}/zones/{zone}/reservations/{found.name}")
        bound = persist(read, client.clock).get("reservationMode") == "CALENDAR"
    return Reservation(
        zone=zone,
        machine=reserved.instance_properties.machine_type,
        size=reserved.count,
        free=reserved.count - reserved.in_use_count,
        by_name=found.specific_reservation_required,
        bound=bound,
        policy=next(map(leaf, found.resource_policies.values()), None),
        local_ssds=tuple(disk.interface for disk in reserved.instance_properties.local_ssds),
        min_cpu_platform=reserved.instance_properties.min_cpu_platform,
    )
