"""What the benchmarks share: a scratch user, emulated clouds, timed processes and tables."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from provisioner import Clock
from provisioner.testing import SimulatedCloud
from tests.support.cli import COMMAND
from tests.support.clouds import emulator_class

LATENCY = 0.05
_LARGEST_PAGE = {"nebius": 100, "aws": 1000, "gcp": 500}
_STOPWATCH = [sys.executable, "-S", str(Path(__file__).with_name("stopwatch.py"))]


@dataclass
class Timing:
    began: float
    seconds: float
    cpu: float
    mib: float
    out: str


class User:
    """A scratch home, and an environment with no credentials and no metadata probes."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "PROVISIONER_HOME": str(home),
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "True",
        }

    def write(self, name: str, document: dict[str, Any]) -> Path:
        (self.home / name).write_text(json.dumps(document))
        return self.home / name

    def time(self, *command: object) -> Timing:
        report = self.home / "timing"
        argv = [*_STOPWATCH, *map(str, (report, *command))]
        done = subprocess.run(argv, env=self.env, cwd=self.home, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{command} failed:\n{done.stderr[-3000:]}")
        began, seconds, cpu, mib = map(float, report.read_text().split())
        return Timing(began, seconds, cpu, mib, done.stdout)

    def provision(self, *args: object) -> Timing:
        """Behind the tests' guard, which refuses every address but loopback."""
        return self.time(*COMMAND, *args)


@contextmanager
def new_user() -> Iterator[User]:
    with tempfile.TemporaryDirectory() as home:
        yield User(Path(home))


@contextmanager
def emulated(name: str, user: User, boot_time: float, rate_limits: bool = True) -> Iterator[Any]:
    """A cloud with its quotas lifted, to which the user is logged in."""
    cloud = SimulatedCloud(
        clock=Clock(),
        boot_time=boot_time,
        delete_time=1,
        latency=LATENCY,
        page_size=_LARGEST_PAGE[name],
    )
    with emulator_class(name)(cloud, rate_limits=rate_limits) as emulator:
        emulator.raise_quotas()
        user.env |= emulator.env
        user.write("config.yaml", {"backends": {name: emulator.config}})
        yield emulator


def heading(*names: str) -> None:
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
