"""How Compute Engine spells names and places."""

import re
from typing import Annotated

from pydantic import AfterValidator

from provisioner import Scope

BACKEND = "gcp"
NAME = r"[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?"
PROJECT = r"[a-z0-9][-a-z0-9.:]{0,98}[a-z0-9]"
_REGION = r"[a-z]+-[a-z]+[0-9]+"


def _spelt(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {what}")
        return text

    return AfterValidator(check)


Name = Annotated[str, _spelt(NAME, "a bare name of lowercase letters, digits and hyphens")]
Project = Annotated[str, _spelt(PROJECT, "the project's id, such as my-project")]
Region = Annotated[str, _spelt(_REGION, "a region, such as us-central1")]
Zone = Annotated[str, _spelt(f"{_REGION}-[a-z0-9]+", "a zone, such as us-central1-a")]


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
