"""What we write on a resource, so that a listing alone tells whose it is."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Self

from pydantic import ValidationError

from provisioner import BackendData, InstanceConfig, InvalidError, Ownership, Selector

_TOKEN = "provisioner-token"
_BATCH = "provisioner batch "
_MOST_LABELS = 64


class Marks(BackendData):
    """The description of a policy, network, subnet or firewall rule, which have no labels."""

    ownership: Ownership
    zone: str
    """Closeness is defined within a zone, and a global network is listed with its region."""

    @classmethod
    def parse(cls, description: str) -> Self | None:
        try:
            return cls.model_validate_json(description)
        except ValidationError:
            return None


def labels(node: InstanceConfig) -> dict[str, str]:
    """Ours, and the user's tags as near as a label can hold them."""
    ours = node.ownership.labels() | {_TOKEN: node.token}
    theirs = {_label_key(key): _label_text(value) for key, value in node.tags.items()}
    if len(theirs) < len(node.tags):
        raise InvalidError("Two `tags` differ only in what a GCP label cannot hold, such as case.")
    if len(theirs) > (room := _MOST_LABELS - len(ours)):
        raise InvalidError(f"GCP has room for {room} `tags`, and the file has {len(theirs)}.")
    return theirs | ours


def batch_description(nodes: Sequence[InstanceConfig]) -> str:
    """The numbers that the batch's names end with, as the bits of one number.

    VMs of a batch differ only in name, so this is what tells each one's index. Ranges would read
    better, but a thousand scattered replacements would not fit.
    """
    numbers = [_number(node.name) for node in nodes]
    if numbers != sorted(set(numbers)) or any(n.index != i for i, n in enumerate(nodes)):
        raise InvalidError("The nodes of one request must be indexed in the order of their names.")
    return f"{_BATCH}{sum(1 << number for number in numbers):x}"


def identity(name: str, labels: Mapping[str, str], description: str) -> tuple[str, int]:
    """A listed VM's token and index."""
    try:
        batch = int(description.removeprefix(_BATCH), 16)
        return labels[_TOKEN], (batch % (1 << _number(name))).bit_count()
    except (KeyError, ValueError):
        return name, 0  # Somebody edited it. It has our owner's mark, so it must stay in sight.


def label_filter(selector: Selector) -> str:
    marks = Ownership(owner=selector.owner or "", fleet_id=selector.fleet_id or "", fleet_name="")
    terms = [f'labels.{key}="{value}"' for key, value in marks.labels().items() if value]
    return " AND ".join(terms) or f"labels.{next(iter(marks.labels()))}:*"


def _number(name: str) -> int:
    return int(name.rpartition("-")[2])


def _label_text(text: str) -> str:
    return re.sub(r"[^a-z0-9_-]", "_", text.lower())[:63]


def _label_key(key: str) -> str:
    return _label_text(key if re.match("[A-Za-z]", key) else f"tag-{key}")
