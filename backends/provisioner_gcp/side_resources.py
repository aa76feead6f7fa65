"""Making and deleting networks, subnets and firewall rules."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from provisioner import SideResource
from provisioner_gcp import operations

if TYPE_CHECKING:
    from google.cloud.compute_v1 import Operation

    from provisioner_gcp.client import Client


def create(client: Client, resource: SideResource) -> SideResource:
    service, noun, place = _address(client, resource)
    where = {"project": resource.scope.account, **place}

    def insert(request_id: str) -> Operation:
        body = {f"{noun}_resource": resource.backend_data}
        operation: Operation = client.once(
            service.insert_unary, request_id=request_id, **where, **body
        )
        return operation

    read = partial(client.once, service.get, **where, **{noun: resource.name})
    operations.create(client, resource, insert, read)
    return resource.replace(id=resource.name)


def delete(client: Client, resource: SideResource) -> None:
    service, noun, place = _address(client, resource)
    request = {noun: resource.name, **place}
    operations.delete(client, service.delete_unary, resource.scope.account, **request)


def _address(client: Client, resource: SideResource) -> tuple[Any, str, dict[str, Any]]:
    """Its service, the word for it in requests, and its place."""
    if resource.kind == "subnet":
        return client.subnets, "subnetwork", {"region": resource.scope.region}
    return client.networks if resource.kind == "network" else client.firewalls, resource.kind, {}
