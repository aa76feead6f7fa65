import pytest

from provisioner.spec import FleetSpec
from tests.spec.reading import fleet, refusal


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "add 'nodes: 2'"),
        ("name: a\nnum_nodes: 4", 2, "num_nodes: unknown key; did you mean 'nodes'?"),
        ("nodes: 2\nname: a\nnodes: 3", 3, "duplicate key 'nodes', first on line 1"),
        ("nodes: 2-8", 1, "a range such as 2..8"),
        ("nodes: 1 6", 1, "expected a whole number, not '1 6'"),
        ("nodes: 2.5", 1, "expected a whole number"),
        ("nodes: -1", 1, "greater than or equal to 0"),
        ("nodes: 8..2", 1, "the upper bound, 2, is below the 8"),
        ("nodes: {min: 4, target: 2}", 1, "min (4) is above target (2)"),
        ("nodes: 10001", 1, "at most 10,000 nodes"),
        ("nodes:\n  min: 1\n  max: 99999999999999999999", 3, "at most 10,000 nodes"),
        ("nodes:2", 1, "a space after each colon"),
        ("- nodes: 2", 1, "expected 'key: value' lines"),
    ],
)
def test_a_bad_file_is_refused_at_its_line(text, line, words):
    message = refusal(FleetSpec.from_yaml, text)
    assert message.startswith(f"<yaml>:{line}: ")
    assert words in message
    assert "\n" not in message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("type: task", "expected fleet, not 'task'"),
        ("placment: cluster", "did you mean 'placement'?"),
        ("Spot-Policy: spot", "did you mean 'spot_policy'?"),
        ("use_spot: true", "did you mean 'spot_policy'?"),
        ("regoins:", "did you mean 'regions'?"),
        ("xyzzy: 1", "the keys here are type, name"),
        ("gpu: H100", "it belongs under 'resources'"),
        ("resources:\n  regions: a", "it belongs at the top level"),
        ("resources:\n  gpu:\n    cuont: 8", "gpu.cuont: unknown key; did you mean 'count'?"),
        ("placement: clustr", "did you mean 'cluster'?"),
        ("name: My_Fleet", "try 'my-fleet'"),
        (f"name: {'a' * 42}", "up to 40"),
        ("resources:\n  gpu: 2:8", "gives the count twice; a range is written 2..8"),
        ("resources:\n  gpu: H100:A100", "gives the name twice"),
        ("resources:\n  gpu: 'H100:'", "has an empty part"),
        ("resources:\n  gpu: {compute_capability: new}", "a version such as 8.0"),
        ("resources:\n  cpu: 8+", "a range such as 2..8 or 2.."),
        ("resources:\n  cpu: risc", "expected x86 or arm"),
        ("resources:\n  cpu: ..", "a range needs a bound"),
        ("resources:\n  memory: 80GB..40GB", "is backwards"),
        ("resources:\n  memory: 1...5", "a value or a range"),
        ("resources:\n  memory: -1", "a size such as"),
        ("resources:\n  memory: nan", "a size such as"),
        ("resources:\n  memory: 1,024GB", "a size such as"),
        ("resources:\n  disk: 0", "at least 1GB"),
        ("max_price: 0", "greater than 0"),
        ("max_price: inf", "expected a number"),
        ("max_cost: 1,500", "expected a number"),
        ("max_duration: 1h30", "a duration such as"),
        ("max_duration: 1:30", "a duration such as"),
        ("max_duration: 0", "greater than 0"),
        ("idle_duration: soon", "a duration such as"),
        ("blocks: 0", "auto or a whole number from 1"),
        ("backend_options: [{type: vastai, min_reliability: 2}]", "less than or equal to 1"),
        ("retry: {on_events: []}", "must not be empty"),
        ("retry:\n  on_events:\n  - error\n  - eror", "on_events[1]: expected no-capacity"),
        ("verify: maybe", "expected true, false or a mapping"),
        ("runtime: rey", "did you mean 'ray'?"),
        ("runtime: {port: 1}", "'name' is missing"),
        ("tags:\n  a: b\n  Provisioner-Owner: me", "mark what we own"),
        ("tags:\n  a: $(reboot)", "a tag's value"),
        ("env:\n- A=1\n- A=2", "'A' is set twice"),
        ("env:\n  A;B: 1", "a variable's name"),
        ('env: {A: "\\0"}', "holds a NUL"),
        ("setup:\n- ls\n- echo done: yes", "put it in quotes"),
        ('image: "a\\e[2J"', "remove '\\x1b'"),
        ("regions: [a\u200b]", "remove '\\u200b'"),
        ("ssh_cidrs: []", "must not be empty"),
        ("ssh_cidrs: ::/0", "an IPv4 address or range"),
        ("ssh_cidrs: 203.0.113.7/24", "write 203.0.113.7/32 for one address, or 203.0.113.0/24"),
    ],
)
def test_a_bad_key_or_value_gets_its_line_and_a_suggestion(text, words):
    message = refusal(fleet, text)
    last_line = 2 + text.count("\n")
    assert message.startswith(f"<yaml>:{last_line}: ")
    assert words in message
    assert "\n" not in message


def test_all_faults_are_reported_at_once_in_the_order_of_the_file(tmp_path):
    path = tmp_path / "fleet.yaml"
    path.write_text("runtime: x\nnodes: 2\nnodes: 3\nplacment: any\nname: A\n")
    lines = refusal(FleetSpec.from_file, path).splitlines()
    assert [line.split(": ")[0] for line in lines] == [f"{path}:{n}" for n in (1, 3, 4, 5)]


def test_a_flood_of_faults_is_cut_short():
    lines = refusal(fleet, "".join(f"key{n}: 1\n" for n in range(500))).splitlines()
    assert len(lines) == 21
    assert lines[-1] == "... and more"


@pytest.mark.parametrize(
    "text",
    [
        "env: [TOKEN hunter2]",
        "env: {TOKEN: [hunter2]}",
        "env: {TOKEN: 'hunter2",
        "evn: {TOKEN: hunter2}",
        "ssh_keys: |\n  -----BEGIN OPENSSH PRIVATE KEY-----\n  hunter2",
    ],
)
def test_an_error_does_not_repeat_what_may_be_a_secret(text):
    assert "hunter2" not in refusal(fleet, text)


def test_keywords_and_mappings_are_refused_in_the_same_words():
    keys = {"nodes": True, "resources": {"gpus": 8}}
    message = refusal(FleetSpec, **keys)
    assert message == refusal(FleetSpec.from_dict, keys)
    assert message.splitlines() == [
        "nodes: expected a value or a range such as 2..8, not 'True'",
        "resources.gpus: unknown key; did you mean 'gpu'?",
    ]
