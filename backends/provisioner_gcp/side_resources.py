"""Making and deleting networks, subnets and firewall rules."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from provisioner import SideResource
from provisioner_gcp import operations

if TYPE_CHECKING:
    from provisioner_gcp.client import Client


def create(client: Client, resource: SideResource) -> SideResource:
    service, noun, where = _address(client, resource)
    body: dict[str, Any] = {f"{noun}_resource": resource.backend_data}
    name: dict[str, Any] = {noun: resource.name}
    operations.create(
        client,
        resource,
        lambda request_id: client.once(
            service.insert_unary, request_id=request_id, **where, **body
        ),
        lambda: client.once(service.get, **where, **name),
    )
    return resource.replace(id=resource.name)


def delete(client: Client, resource: SideResource) -> None:
    service, noun, where = _address(client, resource)
    operations.delete(client, service.delete_unary, **where, **{noun: resource.name})


def _address(client: Client, resource: SideResource) -> tuple[Any, str, dict[str, Any]]:
    """Its service, the word for it in requests, and its place."""
    where = {"project": resource.scope.account}
    if resource.kind == "subnet":
        return client.subnets, "subnetwork", where | {"region": resource.scope.region}
    return client.networks if resource.kind == "network" else client.firewalls, resource.kind, where
