"""A second opinion on the calls that moto serves, lest backend and emulator share a mistake.

moto cannot list placement groups, as the engine has it do, so the backend is driven directly.
Nor can it filter interfaces by device index, so addresses are made and released, not attached.
"""

from contextlib import closing

import boto3
import pytest

from provisioner.testing import FakeClock
from provisioner.testing.contract_fleet import NewFleet
from provisioner_aws import AwsCompute, AwsConfig
from tests.aws.conftest import spec


@pytest.fixture
def moto(monkeypatch):
    from moto.server import ThreadedMotoServer

    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "testing")
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


def test_moto_agrees_on_offers_launches_firewalls_addresses_and_deletes(moto):
    ec2 = boto3.Session().client("ec2", "us-east-1", endpoint_url=moto)
    gateway = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
    [table] = ec2.describe_route_tables()["RouteTables"]
    ec2.attach_internet_gateway(InternetGatewayId=gateway, VpcId=table["VpcId"])
    ec2.create_route(
        RouteTableId=table["RouteTableId"], DestinationCidrBlock="0.0.0.0/0", GatewayId=gateway
    )
    image = ec2.describe_images(Owners=["099720109477"])["Images"][0]["ImageId"]

    class WithMotosImage(AwsCompute):
        def resolve(self, offer, config):
            return super().resolve(offer, config.replace(image=image))

    def running():
        batches = ec2.describe_instances()["Reservations"]
        rows = [row for batch in batches for row in batch["Instances"]]
        return {r["InstanceId"]: r["PrivateIpAddress"] for r in rows if r["State"]["Code"] == 16}

    def firewalls():
        rows = ec2.describe_security_groups()["SecurityGroups"]
        return [row for row in rows if row["GroupName"] != "default"]

    compute = WithMotosImage(AwsConfig(regions=["us-east-1"], endpoint=moto), clock=FakeClock())
    with closing(compute):
        two_cards = spec(placement="any", interconnect="rdma", instance_types=["g6e.24xlarge"])
        fleet = NewFleet(compute, two_cards.requirements())(2)
        fleet.launch(fleet.prepare(2))
        nodes = fleet.settle()

        assert {node.id: node.private_ip for node in nodes} == running()
        addresses = [r for r in fleet.side_resources.values() if r.kind == "elastic-ip"]
        assert [compute.create_side_resource(r, []).id for r in addresses] == [
            row["AllocationId"] for row in ec2.describe_addresses()["Addresses"]
        ]
        [firewall] = firewalls()
        for rules in (firewall["IpPermissions"], firewall["IpPermissionsEgress"]):
            peers = [pair["GroupId"] for rule in rules for pair in rule["UserIdGroupPairs"]]
            assert peers == [firewall["GroupId"]]

        compute.terminate_instances(nodes)
        for _ in range(2):
            for resource in fleet.side_resources.values():
                compute.delete_side_resource(resource)
        assert not (running() or firewalls() or ec2.describe_addresses()["Addresses"])
