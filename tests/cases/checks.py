"""Running a command, and holding what it says against the cloud's own ledger."""

from tests.support.cli import invoke


def succeed(*args, run=invoke):
    result = run(*args, "--json")
    assert result.code == 0, result.err
    return result.json


def fail(code, *args, run=invoke):
    result = run(*args, "--json")
    assert result.code == code, result.err
    assert result.json["error"]["message"]
    return result.json


def outcomes(fleet):
    return [(attempt["domain"], attempt["outcome"]) for attempt in fleet["attempts"]]


def assert_exactly(account, fleet, count, domain=None):
    """The account holds this fleet's nodes, running in its one group, and no other node."""
    cloud = account.cloud
    instances, groups = cloud.ledger("instance"), cloud.ledger("group")
    assert fleet["status"] == "ready"
    assert [node["rank"] for node in fleet["nodes"]] == list(range(count))
    assert [record.status(cloud.clock.now()) for record in instances] == ["running"] * count
    assert {node["private_ip"] for node in fleet["nodes"]} == {r.private_ip for r in instances}
    assert [group.name for group in groups] == [fleet["placement_group"]["name"]]
    assert all(groups[0].id in record.uses for record in instances)
    assert {record.domain for record in instances} == {fleet["placement_group"]["domain"]}
    assert domain in (None, fleet["placement_group"]["domain"])


def assert_down_empties(account):
    succeed("down", "train", "-y")
    assert account.cloud.ledger() == []
