"""One replica of a busy scheduler, as a process of its own."""

import random
import time
from contextlib import suppress
from pathlib import Path

from provisioner import BusyError, Clock, NotPlacedError, Provisioner, UnknownFleetError
from provisioner.testing import SimulatedCompute, make_offer
from provisioner.testing.journal import JournaledCloud
from tests.support.world import cluster

FLEETS = 200
CAPACITY = {"fabric-a": 9, "fabric-b": 7}


def size(number):
    return 1 + number % 3


def open_cloud(folder):
    cloud = JournaledCloud(Path(folder, "cloud.jsonl"), speed=1)
    cloud.clock, cloud.capacity = Clock(), CAPACITY
    cloud.boot_time = cloud.delete_time = 0
    return cloud


def open_provisioner(cloud, folder, url):
    compute = SimulatedCompute(cloud, list(map(make_offer, CAPACITY)))
    compute.capabilities = compute.capabilities.replace(poll_interval=0.01, settle_time=1)
    return Provisioner(backends=[compute], home=folder, database_url=url)


def claim(folder, number):
    with suppress(FileExistsError):
        Path(folder, f"claimed-{number}").mkdir()
        return True


def place(provisioner, number):
    """When nothing fits, it ends the oldest fleets, whoever made them."""
    while True:
        try:
            return provisioner.apply(cluster(size(number), f"job-{number}", public_ips="none"))
        except NotPlacedError:
            print("short")
        ready = [fleet for fleet in provisioner.ls() if fleet.status == "ready"]
        for fleet in sorted(ready, key=lambda fleet: fleet.created_at)[:3]:
            with suppress(BusyError, UnknownFleetError):
                provisioner.down(fleet.name)
        time.sleep(random.uniform(0, 0.02))


def hang_after_a_create():
    """The cloud has made a node, and the store has not heard of it."""
    plain_create = SimulatedCompute.create_instance

    def create(*args):
        print("hanging", plain_create(*args).id)
        input()

    SimulatedCompute.create_instance = create


def main(folder, url):
    cloud = open_cloud(folder)
    with open_provisioner(cloud, folder, url) as provisioner:
        is_victim = input() == "victim"
        mine = (number for number in range(FLEETS) if claim(folder, number))
        for done, number in enumerate(mine):
            if is_victim and done == 10:
                hang_after_a_create()
            place(provisioner, number)
            if done % 10 == 9:
                provisioner.watch(once=True)
        print("done")
