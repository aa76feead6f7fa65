"""How Compute Engine spells names and places."""

from typing import Annotated

from pydantic import StringConstraints

from provisioner import Scope

BACKEND = "gcp"
NAME = r"[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?"
PROJECT = r"[a-z0-9][-a-z0-9.:]{0,98}[a-z0-9]"
_REGION = r"[a-z]+-[a-z]+[0-9]+"

Name = Annotated[str, StringConstraints(pattern=f"^{NAME}$")]
Project = Annotated[str, StringConstraints(pattern=f"^{PROJECT}$")]
Region = Annotated[str, StringConstraints(pattern=f"^{_REGION}$")]
Zone = Annotated[str, StringConstraints(pattern=f"^{_REGION}-[a-z0-9]+$")]


def scope_of(project: str, region: str) -> Scope:
    return Scope(backend=BACKEND, account=project, region=region)


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


def leaf(url: str) -> str:
    """The name that a resource's URL ends with."""
    return url.rpartition("/")[2]


def network_path(project: str, name: str) -> str:
    return f"projects/{project}/global/networks/{name}"


def subnet_path(scope: Scope, name: str) -> str:
    return f"projects/{scope.account}/regions/{scope.region}/subnetworks/{name}"
