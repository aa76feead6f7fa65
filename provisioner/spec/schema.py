"""The fleet file's JSON Schema.

It helps an editor to complete keys and flag slips, so it must never reject what people write and
we accept. What is inside a shorthand is left for `validate` to check.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from provisioner.spec.fleet import FleetSpec
from provisioner.spec.resources import CpuSpec, DiskSpec
from provisioner.spec.values import SCALAR, SWITCHES, Section

_NUMERIC_TEXT = {"type": "string", "pattern": r"^[0-9][0-9_.eE+-]*$"}


def fleet_schema() -> dict[str, Any]:
    schema = FleetSpec.model_json_schema(schema_generator=_AsWritten)
    return {
        "$schema": _AsWritten.schema_dialect,
        **schema,
        "title": "Fleet file",
        "description": "A fleet for `provision`.",
        "anyOf": [{"required": ["nodes"]}, {"required": ["ssh_config"]}],
    }


class _AsWritten(GenerateJsonSchema):
    """Widens pydantic's schema of the long form to the ways in which people write it."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        mapping = super().model_schema(schema)
        section: type[Section] = schema["cls"]
        if section in (CpuSpec, DiskSpec):  # These may be written as their bare range.
            mapping["properties"] |= {
                bound: {"type": [*SCALAR, "null"]} for bound in ("min", "max")
            }
            mapping.pop("required", None)
        if section.shorthand:
            mapping["type"] = ["object", *section.shorthand]
        return mapping

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """A key that has a default may be left empty."""
        value = super().default_schema(schema)
        default = {"default": value.pop("default")} if "default" in value else {}
        return _any_of(value, {"type": "null"}) | default

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        """One item may stand for a list."""
        many = super().tuple_schema(schema)
        return _any_of(many, many["items"]) if "items" in many else many

    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        words = schema["expected"]
        return _any_of({"enum": words}, _in_any_case(words))

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        """An editor's YAML parser takes `1.0` and `true` for other types; ours does not."""
        return {"type": [*SCALAR, "boolean"]}

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return _any_of({"type": "boolean"}, _in_any_case(SWITCHES))

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return _any_of(super().int_schema(schema), _NUMERIC_TEXT)

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return _any_of(super().float_schema(schema), _NUMERIC_TEXT)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _any_of(*schemas: JsonSchemaValue) -> JsonSchemaValue:
    choices = [choice for schema in schemas for choice in schema.get("anyOf", [schema])]
    return {"anyOf": [choice for i, choice in enumerate(choices) if choice not in choices[:i]]}


def _in_any_case(words: Iterable[str]) -> JsonSchemaValue:
    """JSON Schema's patterns have no flag for it."""
    spelt = (
        "".join(f"[{c}{c.upper()}]" if c.isalpha() else "[-_ ]?" if c == "-" else c for c in word)
        for word in words
    )
    return {"type": "string", "pattern": f"^({'|'.join(spelt)})$"}
