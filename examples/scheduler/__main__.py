"""Five jobs on a simulated cloud with room for twelve nodes. It needs no account."""

import logging
import signal
import sys
import tempfile
import time

from provisioner import Fleet, Provisioner
from provisioner.testing import SimulatedCloud, SimulatedCompute, make_offer

from .scheduler import Job, Scheduler, log


def train(fleet: Fleet) -> None:
    """On real nodes: `provisioner.connect(fleet.name)`, and then `cluster.run(["train.py"])`."""
    log.info(
        "%s: runs on %d x 8 GPUs at $%.2f/h", fleet.name, len(fleet.nodes), fleet.price_per_hour
    )
    time.sleep(0.5)


QUEUE = [
    Job("pretrain", nodes=8, work=train),
    Job("finetune", nodes=4, work=train),
    Job("distil", nodes=6, work=train),
    Job("evaluate", nodes=1, work=train),
    Job("moonshot", nodes=16, work=train),
]


def main() -> None:
    logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(message)s")
    cloud = SimulatedCloud(capacity={"fabric-a": 4, "fabric-b": 8})
    backend = SimulatedCompute(cloud, [make_offer(fabric) for fabric in cloud.capacity])

    # For your own clouds and state, this is just `Provisioner()`.
    with (
        tempfile.TemporaryDirectory() as home,
        Provisioner(backends=[backend], home=home, database_url=f"sqlite:///{home}/db") as p,
    ):
        scheduler = Scheduler(p)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: scheduler.stop())
        outcomes = scheduler.run(QUEUE)

    print()
    for name, outcome in outcomes.items():
        print(f"{name:10}{outcome}")
    print(f"{len(cloud.ledger())} resources are left in the cloud.")


if __name__ == "__main__":
    main()
