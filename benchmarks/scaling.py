"""CPU time and memory of whole commands on the simulated cloud, as their input grows tenfold.

Start-up would flatter the ratio, so it is also given net of the same command on an input of one.
"""

import argparse
import os
from collections.abc import Callable
from unittest.mock import patch

from benchmarks.harness import Timing, User, heading, new_user, row
from provisioner import FleetSpec
from provisioner.testing.rehearsal import rehearsal

_FLEET = {"name": "bench", "placement": "cluster", "backends": ["nebius"], "public_ips": "master"}
_H100 = {"resources": {"gpu": "H100:8"}}


def nodes(user: User, count: int) -> Timing:
    file = user.write("fleet.yaml", _FLEET | _H100 | {"nodes": count})
    # With no boot to wait for, the number of polls does not depend on the machine's speed.
    scenario = user.write("scenario.yaml", {"boot_time": 0})
    return user.provision(file, "-y", "--simulate", "--scenario", scenario)


def offers(user: User, count: int) -> Timing:
    """Each type is sold in five zones, spot or not."""
    hardware = {"cpus": 2, "memory_gb": 8, "zones": {"us-east-1": "abcde"}}
    types = {f"m{n}.large": hardware | {"prices": {"us-east-1": n + 1}} for n in range(count // 10)}
    user.write("config.yaml", {"backends": {"aws": {"catalog": types}}})
    file = user.write("fleet.yaml", {"name": "bench", "nodes": 2, "spot_policy": "auto"})
    return user.provision("plan", file, "--simulate")


def fleets(user: User, count: int) -> Timing:
    with patch.dict(os.environ, user.env), rehearsal(user.write("s.yaml", {"boot_time": 0})) as p:
        for number in range(count):
            p.apply(FleetSpec(**_FLEET | _H100 | {"name": f"fleet-{number}", "nodes": 2}))
    return user.provision("ls", "--simulate")


CASES: dict[str, tuple[Callable[[User, int], Timing], int]] = {
    "nodes, `apply`": (nodes, 1000),
    "offers, `plan`": (offers, 5000),
    "stored fleets, `ls`": (fleets, 200),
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
