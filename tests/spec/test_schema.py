import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from provisioner.spec import FleetSpec, starter
from tests.spec.reading import OUR_FILES
from tests.support.cli import invoke


@pytest.fixture(scope="module")
def editor():
    """The complaints that an editor with our schema would have about a YAML text."""
    schema = invoke("schema").json
    Draft202012Validator.check_schema(schema)
    validator = Draft202012Validator(schema)

    def complaints(text):
        data = YAML(typ="safe").load(text) if isinstance(text, str) else text
        return [error.message for error in validator.iter_errors(data)]

    return complaints


def test_it_accepts_our_files_as_written_and_in_long_form(editor):
    for text in (starter.FLEET, *(path.read_text("utf-8") for path in OUR_FILES)):
        assert editor(text) == []
        assert editor(FleetSpec.from_yaml(text).to_dict()) == []


def test_it_accepts_dstacks_files(editor, shared):
    paths = list((shared / "data/fleet-files").glob("*.yaml"))
    assert paths
    assert {path.name: found for path in paths if (found := editor(path.read_text()))} == {}


@pytest.mark.parametrize(
    "text",
    [
        "resources: {gpu: 8xH100, cpu: {min: 2}, disk: {min: 1TB}, memory: 64, shm_size: 1GB}",
        "resources: {gpu: {name: h100, vendor: TT, compute_capability: 8.0}, cpu: {arch: arm64}}",
        "placement: Cluster\nspot_policy: ON_DEMAND\npublic_ips: false\naccept_no_internet: yes",
        "regions: a\nbackends: aws\nsetup: ls\nssh_cidrs: 10.0.0.0/8\nreservation: 123",
        "retry: yes\nverify: off\nruntime: ray\nmax_duration: off\nmax_price: $4",
        "retry: {on_events: error, duration: 1h30m}\nverify: {replacements: '1'}",
        "max_duration: false\nruntime: false\nidle_duration: -1\nblocks: auto",
        "tags: {version: 1.5}\nenv: {A: 1, B: }\nplacement:\nresources:",
    ],
)
def test_it_accepts_the_shorthands(editor, text):
    FleetSpec.from_yaml(f"nodes: 1..2\n{text}")
    assert editor(f"nodes: 1..2\n{text}") == []


@pytest.mark.parametrize(
    "text",
    [
        "name: a",
        "nodes: [2]",
        "nodes: {min: -1}",
        "nodes: 2\nruntime: {name: ray, workers_per_node: 0}",
        "nodes: 2\nnum_nodes: 2",
        "nodes: 2\nname: My_Fleet",
        "nodes: 2\nplacement: clustr",
        "nodes: 2\nverify: maybe",
        "nodes: 2\nruntime: rey",
        "nodes: 2\nresources: {gpu: {cuont: 8}}",
        "ssh_config: {user: me}",
        "ssh_config: {hosts: [{port: 22}]}",
    ],
)
def test_it_flags_slips(editor, text):
    assert editor(text)


def test_every_key_is_described():
    keys = invoke("schema").json["properties"]
    assert [key for key, schema in keys.items() if not schema.get("description")] == ["type"]
