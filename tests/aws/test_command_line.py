"""Whole `provision` processes, with boto3 as it comes."""

import json

from provisioner import Clock
from tests.support.cli import invoke, provision


def test_64_p5_nodes_take_one_launch_with_all_32_cards_and_leave_nothing(aws, cloud, home):
    cloud.clock, cloud.boot_time, cloud.delete_time = Clock(), 0, 0
    aws.rate_limits = True
    (home / "config.yaml").write_text(json.dumps({"backends": {"aws": aws.config}}))
    file = home / "fleet.yaml"
    file.write_text(
        "type: fleet\nname: train\nnodes: 64\nplacement: cluster\nresources: {gpu: 'H100:8'}\n"
    )

    run = provision(file, "-y", "--json")

    assert run.code == 0, run.err
    [launch] = aws.sent("RunInstances")
    assert (launch["InstanceType"], launch["MinCount"], launch["MaxCount"]) == (
        "p5.48xlarge",
        64,
        64,
    )
    assert launch["Placement"]["GroupName"] == run.json["placement_group"]["name"]
    cards = [(i["NetworkCardIndex"], i["InterfaceType"]) for i in launch["NetworkInterfaces"]]
    assert cards == [(0, "efa")] + [(card, "efa-only") for card in range(1, 32)]
    assert [bool(node["public_ip"]) for node in run.json["nodes"]] == [True] + [False] * 63
    # A boot of 10 s would add five polls, and the whole must stay within 30 calls.
    assert len(cloud.calls) <= 25, cloud.calls

    assert invoke("down", "train", "-y").code == 0
    assert cloud.ledger() == []
