"""CPU time and memory of whole commands on the simulated cloud, as their input grows tenfold.

Start-up would flatter the ratio, so it is also given net of the same command on an input of one.
That difference means something only if the smaller input costs well more than start-up varies.
"""

import argparse
from collections.abc import Callable

from benchmarks.harness import Timing, User, heading, new_user, row
from provisioner import FleetSpec, Provisioner
from provisioner.testing import SimulatedCloud, SimulatedCompute

_CLUSTER = {"placement": "cluster", "public_ips": "master", "resources": {"gpu": "H100:8"}}


def nodes(user: User, count: int) -> Timing:
    file = user.write("fleet.yaml", _CLUSTER | {"name": "bench", "nodes": count})
    # With no boot to wait for, the number of polls does not depend on the machine's speed.
    scenario = user.write("scenario.yaml", {"boot_time": 0})
    return user.provision(file, "-y", "--simulate", "--scenario", scenario)


def offers(user: User, count: int) -> Timing:
    """Each type is sold in five zones, spot or not."""
    hardware = {"cpus": 2, "memory_gb": 8, "zones": {"us-east-1": "abcde"}}
    types = {f"m{n}.large": hardware | {"prices": {"us-east-1": n + 1}} for n in range(count // 10)}
    user.write("config.yaml", {"backends": {"aws": {"catalog": types}}})
    file = user.write("fleet.yaml", {"name": "bench", "nodes": 2, "spot_policy": "auto"})
    return least(user, "plan", file, "--simulate")


def fleets(user: User, count: int) -> Timing:
    backend = SimulatedCompute()
    with Provisioner(backends=[backend], home=user.home, database_url="") as provisioner:
        for number in range(count):
            # An empty cloud each time, so that no listing walks through the earlier fleets.
            backend.cloud = SimulatedCloud(clock=backend.cloud.clock, boot_time=0)
            provisioner.apply(FleetSpec(name=f"fleet-{number}", nodes=2, **_CLUSTER))
    return least(user, "ls")


def least(user: User, *args: object) -> Timing:
    return min((user.provision(*args) for _ in range(9)), key=lambda timing: timing.cpu)


CASES: dict[str, tuple[Callable[[User, int], Timing], int]] = {
    "nodes, `apply`": (nodes, 1000),
    "offers, `plan`": (offers, 2000),
    "stored fleets, `ls`": (fleets, 1000),
}


def measure(case: Callable[[User, int], Timing], count: int) -> Timing:
    with new_user() as user:
        return case(user, count)


def growth(one: float, small: float, large: float, digits: int) -> tuple[str, str, str]:
    net = (large - one) / (small - one)
    return f"{small:.{digits}f} to {large:.{digits}f}", f"{large / small:.1f}", f"{net:.1f}"


def main(argv: list[str]) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args(argv)
    heading("Input", "CPU, s", "Times", "Net", "Peak MiB", "Times", "Net")
    for name, (case, count) in CASES.items():
        runs = [measure(case, size) for size in (1, count, 10 * count)]
        cpu, mib = (
            growth(*(r.cpu for r in runs), digits=1),
            growth(*(r.mib for r in runs), digits=0),
        )
        row(f"{count:,} to {10 * count:,} {name}", *cpu, *mib)
