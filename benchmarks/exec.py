"""`provision exec` on many lab hosts, beside ClusterShell. Needs root and Debian's clustershell.

Both run `hostname` from a cold start, with the same key and with the host keys known, and every
host must answer. ClusterShell has its default fan-out, and OpenSSH its default algorithms. The
hosts share this machine, so the CPU time of the workstation and of the rest is shown too.
"""

import argparse
import os
import statistics
import time
from pathlib import Path

from benchmarks.harness import heading, row
from tests.lab import Lab, missing


def clocks() -> tuple[float, float, float]:
    """Return the time, and the CPU seconds of our own commands and of the rest of the machine."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    ours = os.times().children_user + os.times().children_system
    return time.monotonic(), ours, (user + nice + system) / os.sysconf("SC_CLK_TCK") - ours


def timed(lab: Lab, *argv: object) -> list[float]:
    began = clocks()
    done = lab.run(*argv)
    ended = clocks()
    assert done.returncode == 0, done.stderr
    answers = {line.split()[-1] for line in done.stdout.splitlines()}
    assert answers == {host.name for host in lab.hosts}
    return [end - start for start, end in zip(began, ended, strict=True)]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=128)
    parser.add_argument("--runs", type=int, default=15)
    arguments = parser.parse_args(argv)
    if reason := missing("clush"):
        parser.error(reason)
    with Lab() as lab:
        hosts = lab.add_hosts(arguments.nodes)
        lab.run("provision", lab.fleet_file("bench", hosts), "-y").check_returncode()
        known = "".join(f"{h.address} {h.read('/etc/ssh/lab_host_key.pub')}" for h in hosts)
        lab.write({"/home/ubuntu/.ssh/known_hosts": known})
        clush = ["clush", "-n", "-o", f"-i {lab.key}", "-w", ",".join(h.address for h in hosts)]
        ours, theirs = [], []
        for _ in range(arguments.runs):
            theirs.append(timed(lab, *clush, "hostname"))
            ours.append(timed(lab, "provision", "exec", "bench", "--", "hostname"))
    heading(f"On {len(hosts)} hosts", "ClusterShell", "`exec`", "Ratio", "Target")
    measures = {"Time": "3", "CPU of the workstation": "", "CPU of the hosts": ""}
    for column, (measure, target) in enumerate(measures.items()):
        mine, other = (statistics.median(run[column] for run in runs) for runs in (ours, theirs))
        row(measure, f"{other:.1f} s", f"{mine:.1f} s", f"{other / mine:.2f}", target)
    ratios = [other[0] / mine[0] for mine, other in zip(ours, theirs, strict=True)]
    print(f"\nSingle pairs of runs gave {min(ratios):.1f} to {max(ratios):.1f}.")
