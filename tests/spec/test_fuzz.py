"""Seeded properties: any input gives a value or a clear error, and never a traceback.

FUZZ_EXAMPLES=5000 searches harder.
"""

import copy
import json
import os
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from provisioner.errors import InputError
from provisioner.spec import FleetSpec
from tests.spec.reading import FILES

TEXTS = [path.read_text("utf-8") for path in sorted(FILES.glob("*.yaml"))]
LONG_FORMS = [FleetSpec.from_yaml(text).to_dict() for text in TEXTS]

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 150)),
    suppress_health_check=list(HealthCheck),
)


def pieces(words, *others):
    piece = st.sampled_from([*words.split(), *others])
    return st.lists(st.one_of(piece, piece, st.characters()), max_size=6).map("".join)


shorthands = pieces(
    "0 1 8 80 1.5 .. . : , x - + e999 nan GB TiB h m ms H100 tpu- amd arm ß ² ٣ @ [ ] / ~ =",
    " ",
    "9" * 5000,
)
syntax = pieces(
    """- ? : , [ ] { } # &a *a ! !! | > ' " \\ \\x \\U % --- ... << ~ null""",
    *("\n", "\n  ", "\r", "\t", " ", ": ", "- ", "\ufeff", "\x85", "\u2028", "%YAML 1.1\n"),
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | shorthands | st.just("\ud800"),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["min", "max", "name", "size", "", 1]), inner, max_size=3)
    ),
    max_leaves=4,
)


def places(data, at=()):
    yield at
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield from places(data[key], (*at, key))


def is_a_fleet_or_a_clear_error(read, source, start=""):
    try:
        spec = read(source)
    except InputError as error:
        assert re.match(start, str(error))
        assert not re.search("Input should|Value error|pydantic|Exceeds the limit", str(error))
        return
    requirements = spec.requirements()
    assert requirements.min_nodes <= requirements.target_nodes <= 10_000
    assert requirements.disk_gb >= 1
    assert all(text for text, _ in requirements.checks())
    assert all(spec.warnings)
    assert bool(spec.own_hosts()) != bool(spec.nodes)
    assert FleetSpec.model_validate_json(spec.model_dump_json()) == spec
    assert FleetSpec.from_yaml(json.dumps(spec.to_dict(), allow_nan=False)) == spec


@pytest.mark.parametrize(
    "template",
    [
        '{"nodes": ?}',
        '{"nodes": 1, "resources": {"gpu": ?}}',
        '{"nodes": 1, "resources": {"cpu": ?}}',
        '{"nodes": 1, "resources": {"disk": ?}}',
        '{"nodes": 1, "max_duration": ?}',
        '{"ssh_config": {"hosts": [?]}}',
    ],
)
@seeded
@given(text=shorthands)
def test_any_shorthand(template, text):
    data = json.loads(template.replace("?", json.dumps(text)))
    is_a_fleet_or_a_clear_error(FleetSpec.from_dict, data)


@seeded
@given(st.sampled_from([(form, at) for form in LONG_FORMS for at in places(form) if at]), values)
def test_any_value_at_any_place(place, value):
    form, (*parents, key) = place
    parent = data = copy.deepcopy(form)
    for part in parents:
        parent = parent[part]
    parent[key] = value
    is_a_fleet_or_a_clear_error(FleetSpec.from_dict, data)


@seeded
@given(st.sampled_from(TEXTS), st.integers(0, 2000), st.integers(0, 20), syntax)
def test_any_edit_to_a_file(text, position, cut, insert):
    position %= len(text)
    edited = text[:position] + insert + text[position + cut :]
    is_a_fleet_or_a_clear_error(FleetSpec.from_yaml, edited, r"<yaml>:\d+: ")


@seeded
@given(content=st.binary(max_size=40) | st.builds(str.encode, syntax, errors=st.just("replace")))
def test_any_bytes(tmp_path, content):
    (tmp_path / "f.yaml").write_bytes(content)
    is_a_fleet_or_a_clear_error(FleetSpec.from_file, tmp_path / "f.yaml", r".*f\.yaml:\d+: ")


@seeded
@given(
    st.sampled_from(["H100", "l40s", "A10g"]),
    st.integers(0, 64),
    st.integers(1, 999),
    st.permutations(range(4)),
)
def test_the_parts_of_a_gpu_mean_the_same_in_any_order(name, count, memory, order):
    parts = [name, str(count), f"{memory}GB..", "nvidia"]
    short = ":".join(parts[index] for index in order)
    long = {"name": [name], "count": count, "memory": {"min": memory}, "vendor": "nvidia"}
    assert FleetSpec(nodes=1, resources={"gpu": short}) == FleetSpec(
        nodes=1, resources={"gpu": long}
    )
