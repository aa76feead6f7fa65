"""The marks on what we make, from which a listing alone tells what it is."""

import re
from collections.abc import Mapping
from typing import Any

from provisioner import InstanceConfig, Ownership, Scope
from provisioner_nebius.schema import Message

TOKEN = "provisioner-token"
INDEX = "provisioner-index"


def of_instance(config: InstanceConfig) -> dict[str, str]:
    ours = config.ownership.labels() | {TOKEN: config.token, INDEX: str(config.index)}
    return _tamed(config.tags) | ours


def marks(resource: Message, scope: Scope) -> dict[str, Any]:
    """The fields that every listed resource has. `ownership` is None on a stranger's."""
    metadata = resource.metadata
    labels = dict(metadata.labels)
    return {
        "id": metadata.id,
        "name": metadata.name,
        "scope": scope,
        "ownership": Ownership.from_labels(labels),
        "token": labels.get(TOKEN, ""),
    }


def _tamed(tags: Mapping[str, str]) -> dict[str, str]:
    """Nebius does not publish its limits, so keep to what is known to pass."""

    def tame(text: str) -> str:
        return re.sub(r"[^a-z0-9_-]", "_", text.lower())[:63]

    return {
        tame(key if re.match("[A-Za-z]", key) else f"tag_{key}"): tame(value)
        for key, value in tags.items()
    }
