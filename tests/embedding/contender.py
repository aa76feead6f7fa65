"""One replica of a busy scheduler, as a process of its own."""

import fcntl
import os
import random
import time
import weakref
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


class Turnstile:
    """A lock on a folder. The journal's own polls, which would be most of this test's time."""

    def __init__(self, folder):
        self._folder = os.open(folder, os.O_RDONLY)
        weakref.finalize(self, os.close, self._folder)

    def __enter__(self):
        fcntl.flock(self._folder, fcntl.LOCK_EX)

    def __exit__(self, *_):
        fcntl.flock(self._folder, fcntl.LOCK_UN)


class BusyCloud(JournaledCloud):
    def listing(self, kind, scope):
        """Without the thousands that are gone, which the backend would only throw away."""
        with self.lock:
            now = self.clock.now()
            here = (r for r in self.records.values() if r.gone_at is None and r.kind == kind)
            return [(record, record.status(now)) for record in here if record.scope == scope]


def open_cloud(folder):
    """Nobody may call the cloud while another opens it."""
    cloud = BusyCloud(Path(folder, "cloud.jsonl"), speed=1)
    cloud._file_lock = Turnstile(folder)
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
    """When nothing fits, it ends some fleets, whoever made them."""
    while True:
        try:
            return provisioner.apply(cluster(size(number), f"job-{number}", public_ips="none"))
        except NotPlacedError:
            print("short")
        ready = [fleet for fleet in provisioner.ls() if fleet.status == "ready"]
        for fleet in random.sample(ready, min(4, len(ready))):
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
        print("ready")
        is_victim = input() == "victim"
        mine = (number for number in range(FLEETS) if claim(folder, number))
        for done, number in enumerate(mine):
            if is_victim and done == 10:
                hang_after_a_create()
            place(provisioner, number)
            if done % 25 == 24:
                provisioner.watch(once=True)
        input()  # The victim is dead by now, however slow it was.
        provisioner.watch(once=True)
        print("done")
