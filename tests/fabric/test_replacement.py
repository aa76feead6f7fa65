"""A cloud fleet heals itself: the real backend and SDK, an emulated cloud, and lab hosts."""

import json
from contextlib import ExitStack

import pytest

from tests.lab import Lab, needs_lab
from tests.support.clouds import Account, write_config

pytestmark = needs_lab("iperf3", "ping")

FLEET = {
    "type": "fleet",
    "name": "train",
    "nodes": 4,
    "placement": "cluster",
    "resources": {"gpu": 0},
    "verify": True,
}


@pytest.fixture
def lab():
    with Lab() as lab:
        yield lab


@pytest.fixture
def aws(lab):
    with ExitStack() as stack:
        with lab.namespace("net"):
            account = Account("aws", stack)
        write_config(lab.provisioner_home, {"aws": account.emulator.config})
        lab.env |= account.emulator.env
        yield account


def test_a_cloud_fleet_replaces_its_slow_node_and_ends_ready(lab, aws):
    launched = []

    def boot(record):
        mbps = 10 if len(launched) == 2 else 100
        host = lab.boot(record.data["user_data"], prepare=lambda new: new.management.shape(mbps))
        record.private_ip = record.public_ip = host.address
        launched.append(record)

    aws.cloud.on_launch = boot
    run = lab.provision(lab.file("train.yaml", json.dumps(FLEET)), "-y", "--json")
    assert (run.code, run.json["status"]) == (0, "ready"), run.err
    first, second, slow, fourth, spare = launched
    assert [(node["rank"], node["id"]) for node in run.json["nodes"]] == [
        (rank, record.id) for rank, record in enumerate([first, second, spare, fourth])
    ]
    assert "node 2: " in run.err
    assert aws.cloud.ledger("instance") == [first, second, fourth, spare]
    [group] = aws.made("group")
    assert group.id in spare.uses
    assert slow.deleted_at >= spare.ready_at, "the bad machine is held until its successor runs"
