"""First come, first served: each job gets a fleet of its own for just as long as it runs."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Literal

from provisioner import (
    AttemptEnded,
    CancelledError,
    Event,
    Fleet,
    FleetSpec,
    Notice,
    NotPlacedError,
    Provisioner,
)

log = logging.getLogger("scheduler")

Outcome = Literal["done", "failed", "no room", "not started"]

PREFIX = "job-"
"""Fleets with other names are not ours to end."""


@dataclass(frozen=True)
class Job:
    """No two jobs in a queue share a name."""

    name: str
    nodes: int
    work: Callable[[Fleet], object]
    gpu: str = "H100:8"

    @property
    def fleet(self) -> str:
        """Always the same, so that after a crash `apply` adopts the nodes and buys none twice."""
        return PREFIX + self.name

    def spec(self) -> FleetSpec:
        resources = {"gpu": self.gpu}
        return FleetSpec(
            name=self.fleet, nodes=self.nodes, placement="cluster", resources=resources
        )


class Scheduler:
    """Jobs are placed one at a time, so that they never fight for room, and run side by side."""

    def __init__(self, provisioner: Provisioner) -> None:
        self._provisioner = provisioner
        self._stopping = threading.Event()

    def run(self, jobs: Sequence[Job]) -> dict[str, Outcome]:
        """Work through the queue. A `CleanupError` ends it, so that nothing more is bought."""
        queue = self._recover(jobs)
        outcomes: dict[str, Outcome] = {job.name: "not started" for job in jobs}
        running: dict[Future[Outcome], Job] = {}

        def collect(timeout: float | None) -> None:
            for future in wait(running, timeout, FIRST_COMPLETED).done:
                outcomes[running.pop(future).name] = future.result()

        with ThreadPoolExecutor(max_workers=len(jobs) or 1) as threads:
            while queue:
                collect(timeout=0)
                job = queue.popleft()
                try:
                    fleet = self._provisioner.apply(
                        job.spec(), on_event=_report, cancel=self._stopping
                    )
                except CancelledError:
                    break
                except NotPlacedError:  # It holds nothing, so waiting is free.
                    if running:
                        log.info("%s: waits for a job to end", job.fleet)
                        queue.appendleft(job)
                        collect(timeout=None)
                    else:
                        outcomes[job.name] = "no room"
                else:
                    running[threads.submit(self._work, job, fleet)] = job
            while running:
                collect(timeout=None)
        return outcomes

    def stop(self) -> None:
        """From any thread: roll back the fleet that is being placed, and let running jobs end."""
        self._stopping.set()

    def _work(self, job: Job, fleet: Fleet) -> Outcome:
        try:
            job.work(fleet)
        except Exception:
            log.exception("%s: failed", job.fleet)
            return "failed"
        else:
            return "done"
        finally:
            self._provisioner.down(job.fleet, on_event=_report)
            log.info("%s: its nodes are gone", job.fleet)

    def _recover(self, jobs: Sequence[Job]) -> deque[Job]:
        """Of the fleets that a crash left, end those without a job. The others' jobs go first."""
        left = {fleet.name for fleet in self._provisioner.ls() if fleet.name.startswith(PREFIX)}
        for name in left - {job.fleet for job in jobs}:
            self._provisioner.down(name, on_event=_report)
        return deque(sorted(jobs, key=lambda job: job.fleet not in left))


def _report(event: Event) -> None:
    match event:
        case AttemptEnded(attempt=attempt):
            log.info("%s: tried %s: %s", event.fleet, attempt.domain, attempt.outcome)
        case Notice():
            log.warning("%s", event)
