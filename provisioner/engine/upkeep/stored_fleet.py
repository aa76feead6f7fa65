"""The engine's side of a fleet's detached jobs. It implements `jobs.handle.FleetHandle`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from provisioner.engine import reading
from provisioner.engine.context import Context
from provisioner.engine.progress import Caller, Cancel, serving
from provisioner.errors import (
    BusyError,
    CancelledError,
    NodeError,
    ProvisionerError,
    UnknownFleetError,
)
from provisioner.planning import evidence
from provisioner.store import Ledger
from provisioner.store.records import JobRecord
from provisioner.store.transitions import jobs
from provisioner.util.cancelling import is_cancelled
from provisioner.util.clock import Clock
from provisioner.util.text import time_span

if TYPE_CHECKING:  # The engine is imported on use, since most commands on nodes need none of it.
    from provisioner.engine.wiring import FleetEngine
    from provisioner.remote.roster import Roster


@dataclass(frozen=True)
class StoredFleet:
    context: Context
    name: str
    fleet_id: str

    @property
    def clock(self) -> Clock:
        return self.context.clouds.clock

    def look(self, *, ask_cloud: bool = False) -> tuple[Roster, Sequence[JobRecord]]:
        ledger = self._read()
        reading.refresh(self.context, ledger, always=ask_cloud)
        if reason := evidence.ended_itself(ledger, self.clock.now()):
            raise NodeError(
                f"The fleet {self.name} has ended itself {evidence.at_its(reason)}, and its jobs' "
                f"records went with it. To remove what still bills, run: provision down {self.name}"
            )
        return self._roster(ledger), ledger.record.jobs

    def roster(self) -> Roster:
        return self._roster(self._read())

    def notes(self, job: JobRecord, *, is_attended: bool) -> list[str]:
        from provisioner.engine.wiring import FleetEngine

        engine = FleetEngine(self.context, self._read())
        record = engine.ledger.record
        is_watched = job.is_tracked and self.context.store.is_watched()
        notes = [
            f"The fleet ends when job {other.id} does, which ends this job too."
            for other in record.jobs
            if other.down
        ]
        if job.max_restarts:
            notes += _restart_notes(engine, is_maintained=is_watched or is_attended)
        if job.down:
            notes += engine.down_after_job.notes(is_watched=is_watched, is_attended=is_attended)
        if job.down and job.max_restarts:
            notes += _lost_node_notes(can_end_itself=bool(engine.down_after_job.command()))
        return notes

    @contextmanager
    def tracking(
        self, job: JobRecord, on_progress: Callable[[str], None], cancel: Cancel
    ) -> Iterator[JobRecord]:
        """Hold the fleet's lock, so that `watch` does not take the job for one that never began."""
        with self._locked(_caller(on_progress, cancel)) as engine:
            yield engine.down_after_job.track(job)
            engine.ledger.note("progress", f"job {job.id} has started")

    def forget(self, job_id: str) -> None:
        if any(job.id == job_id for job in self._read().record.jobs):
            with self._locked(Caller()) as engine:
                jobs.forget(engine.ledger, job_id)

    def maintain(self, on_progress: Callable[[str], None], cancel: Cancel) -> bool:
        from provisioner.engine.upkeep.maintain import Maintenance

        caller = _caller(on_progress, cancel, is_unattended=True)
        problems: list[ProvisionerError] = []
        maintenance = Maintenance(
            self.context.for_one_command(),
            self.name,
            caller,
            problems.append,
            may_repair=True,
            limits_are_due=True,
            listings=threading.Semaphore(),
            lets_clients_finish=False,
        )
        try:
            # Whoever has the lock, or has ended the fleet, is doing this work.
            with serving(caller, self.name), suppress(BusyError, UnknownFleetError):
                maintenance.run()
        except CancelledError:
            if is_cancelled(cancel):
                raise
        except ProvisionerError as error:
            problems.append(error)
        for problem in problems:
            on_progress(str(problem))
        return not problems

    def _roster(self, ledger: Ledger) -> Roster:
        return reading.access(self.context, ledger).roster(ledger.reachable_members())

    def _read(self) -> Ledger:
        with suppress(UnknownFleetError):
            ledger = reading.read(self.context, self.name)
            if ledger.record.id == self.fleet_id and not ledger.record.is_ending:
                return ledger
        raise NodeError(
            f"The fleet {self.name} has ended, and its jobs with it. To see how, run: "
            f"provision events {self.name}"
        )

    @contextmanager
    def _locked(self, caller: Caller) -> Iterator[FleetEngine]:
        """Open the fleet for a change that deletes nothing, and so has no leftovers to report."""
        from provisioner.engine import locking
        from provisioner.engine.wiring import FleetEngine

        with locking.lock(self.context, self.name, "run") as writer:
            ledger = writer.load()
            if ledger is None or ledger.record.id != self.fleet_id or ledger.record.is_ending:
                raise NodeError(f"Another command has ended the fleet {self.name}.")
            yield FleetEngine(self.context, ledger, caller)


def _restart_notes(engine: FleetEngine, *, is_maintained: bool) -> list[str]:
    spec, node = engine.ledger.record.spec, engine.ledger.members()[0]
    is_bought, scope = spec.nodes is not None, node.resource.scope
    if is_bought and (spec.flex_start or not engine.context.clouds.capabilities(scope).resizable):
        fleet = "a `flex_start` fleet" if spec.flex_start else f"a fleet on {scope.backend}"
        return [
            f"The nodes restart a failed job by themselves. But {fleet} cannot replace a node, so "
            "the job is not restarted if one is lost for good."
        ]
    notes = []
    if not is_maintained:
        notes.append(
            "The nodes restart a failed job by themselves. But no `provision watch` is running, "
            "so if a node is lost, the job stays stopped until you run one."
        )
    if is_bought and not spec.heal:
        notes.append("With `heal: false`, you must replace a lost node before the job can restart.")
    return notes


def _lost_node_notes(*, can_end_itself: bool) -> list[str]:
    from provisioner.jobs.on_node.folder import UNSEEN_SECONDS

    if not can_end_itself:
        return ["While the job awaits a restart, the fleet goes on billing."]
    return [
        "If a node is lost, the rest wait for the restart, and bill. They end the fleet once "
        f"neither `watch` nor `jobs` has reached them for {time_span(UNSEEN_SECONDS)}."
    ]


def _caller(
    on_progress: Callable[[str], None], cancel: Cancel, *, is_unattended: bool = False
) -> Caller:
    return Caller(lambda event: on_progress(event.message), cancel, is_unattended)
