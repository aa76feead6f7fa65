"""What a fleet is called and marked with: its name, its tags and its environment."""

from __future__ import annotations

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, WithJsonSchema

from provisioner.spec.problems import PartError, quote
from provisioner.spec.values import SCALAR, Text, matching

_NAME = "[a-z][a-z0-9-]{0,40}"
_VARIABLE = "[A-Za-z_][A-Za-z0-9_]*"


def _fleet_name(name: str) -> str:
    if re.fullmatch(_NAME, name):
        return name
    tidy = re.sub("[^a-z0-9]+", "-", name.lower()).lstrip("-0123456789")[:41].rstrip("-")
    raise ValueError(
        f"{quote(name)} must be a lowercase letter and then up to 40 lowercase letters, digits "
        f"and hyphens; try {tidy or 'my-fleet'!r}"
    )


def _not_ours(key: str) -> str:
    if key.lower().startswith("provisioner-"):
        raise ValueError("tags that start with 'provisioner-' mark what we own; use another name")
    return key


def _assignments(value: object) -> object:
    """`[K=V, K]` as a mapping. Errors show no entry, since one may hold a secret."""
    entries = [value] if isinstance(value, str) else value
    if not isinstance(entries, list | tuple):
        return value
    env: dict[str, str | None] = {}
    for index, entry in enumerate(entries):
        name, equals, text = entry.partition("=") if isinstance(entry, str) else ("", "", "")
        if not re.fullmatch(_VARIABLE, name):
            raise PartError("expected NAME=value, or NAME to take it from your environment", index)
        if name in env:
            raise PartError(f"{quote(name)} is set twice; keep one", index)
        env[name] = text if equals else None
    return env


_Variable = Annotated[str, matching(_VARIABLE, "a variable's name has letters, digits and '_'")]
_TagKey = Annotated[
    str,
    matching("[-_a-zA-Z0-9]{1,60}", "a tag's name has 1 to 60 letters, digits, '-' and '_'"),
    AfterValidator(_not_ours),
]
_TagValue = Annotated[
    str,
    matching(
        "[a-zA-Z0-9 .:/=_+@-]{0,256}",
        "a tag's value has up to 256 letters, digits, spaces and any of .:/=_+@-",
    ),
]

FleetName = Annotated[
    str, AfterValidator(_fleet_name), WithJsonSchema({"type": "string", "pattern": f"^{_NAME}$"})
]
Tags = dict[_TagKey, _TagValue]
Env = Annotated[
    dict[_Variable, Text | None],
    BeforeValidator(_assignments),
    WithJsonSchema(
        {
            "type": ["object", "array", "string"],
            "additionalProperties": {"type": [*SCALAR, "boolean", "null"]},
            "items": {"type": "string"},
        }
    ),
]
