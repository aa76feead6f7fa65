"""Opening a fleet to read or to change it, and how a command on it ends."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from provisioner.engine import lost_state, reading, unsaved_end, views
from provisioner.engine.context import Context
from provisioner.engine.progress import Caller
from provisioner.engine.wiring import FleetEngine
from provisioner.errors import (
    CancelledError,
    CleanupError,
    ProvisionerError,
    StoreError,
    UnknownFleetError,
)
from provisioner.store import Ledger, Writer
from provisioner.store.records import Entry
from provisioner.util.cancelling import cancelled_by

LOCK_TIMEOUT = 3
"""Seconds to wait for a lock: enough for a brief holder, and no more."""
HAND_OVER_AFTER = 20
"""Seconds that a holder which gives way has for its rollback. The next holder deletes the rest."""
_WHY_WANTED = {"down": "`down` was run on it", "limit": "it has reached a limit"}


def read(context: Context, name: str) -> FleetEngine:
    """Open a copy of the fleet. It takes no lock, and its changes are not stored."""
    return FleetEngine(context, reading.read(context, name))


def salvage_again(writer: Writer, shown: Ledger) -> Ledger:
    """Read under the lock the fleet that the user was asked about."""
    ledger = writer.salvage()
    if ledger is None or ledger.record.id != shown.record.id:
        raise UnknownFleetError(f"Another command has ended the fleet {shown.record.name}.")
    return ledger


@contextmanager
def lock(context: Context, name: str, purpose: str, *, take_over: bool = False) -> Iterator[Writer]:
    """Hold the fleet's name.

    `take_over` is for the purposes "down" and "limit", which end the fleet. It asks the holder to
    stop and waits for its rollback, and a full disk does not stop the work. So its holder must
    buy nothing: the purchase might not be stored.
    """
    with context.store.lock(name, purpose, timeout=LOCK_TIMEOUT, is_ending=take_over) as writer:
        yield writer


@contextmanager
def locked(
    context: Context, name: str, purpose: str, caller: Caller, *, take_over: bool = False
) -> Iterator[FleetEngine]:
    """Open a stored fleet under its lock."""
    with lock(context, name, purpose, take_over=take_over) as writer:
        ledger = writer.load()
        if ledger is None:
            raise reading.unknown_fleet(context, name)
        engine = FleetEngine(context, ledger, caller)
        with writing(engine, writer):
            yield engine


@contextmanager
def errors_with_fleet(engine: FleetEngine) -> Iterator[None]:
    """Attach what is known of the fleet to any error of ours."""
    try:
        yield
    except ProvisionerError as error:
        error.fleet = error.fleet or engine.view()
        raise


@contextmanager
def writing(engine: FleetEngine, writer: Writer) -> Iterator[None]:
    """Raise `CleanupError` if the command leaves anything that should be gone, however it ends."""
    with errors_with_fleet(engine), _giving_way(engine, writer):
        lost_state.mark_once_stored(engine.context, engine.ledger)
        before = engine.ledger.record
        try:
            unsaved_end.resume(engine.ledger, engine.folder, writer)
            yield
        except StoreError as error:
            if not engine.ledger.all(Entry):
                raise
            raise CleanupError(
                f"{error}\nThe fleet {before.name} has resources that may be billing. Once the "
                f"state works again, repeat the command, or run: provision down {before.name}"
            ) from error
        except ProvisionerError as error:
            if engine.ledger.record is not before:
                _conclude(engine, writer, error)
            raise
        except KeyboardInterrupt:
            _conclude(engine, writer, CancelledError("Interrupted."))
            raise
        _conclude(engine, writer, None)


@contextmanager
def _giving_way(engine: FleetEngine, writer: Writer) -> Iterator[None]:
    """Cancel the command when one that outranks it asks for the lock."""
    purposes = []
    if engine.caller.is_unattended:
        purposes.append("down")
    if writer.purpose not in _WHY_WANTED:  # Otherwise it is doing the limit's work already.
        purposes.append("limit")
    hand_over = threading.Timer(HAND_OVER_AFTER, engine.deleter.hand_over.set)
    hand_over.daemon = True

    def stop(purpose: str) -> None:
        engine.progress.warn(f"Stopping the work on it, because {_WHY_WANTED[purpose]}.")
        assert engine.caller.cancel
        engine.caller.cancel.set()
        hand_over.start()

    try:
        with cancelled_by(engine.caller.cancel), writer.lock.listening(purposes, stop):
            yield
    finally:
        hand_over.cancel()


def _conclude(engine: FleetEngine, writer: Writer, cause: ProvisionerError | None) -> None:
    record = engine.ledger.record
    if record.is_ending and not engine.ledger.all(Entry):
        writer.remove(engine.ledger)
        if not writer.disk_full:
            engine.folder.remove()
    if writer.disk_full and record.is_ending:
        unsaved_end.note(record, engine.folder, engine.progress, writer.disk_full)
    if left := engine.view().leftovers:
        command = f"down {record.name}" if record.is_ending else "gc"
        lines = [str(cause)] if cause else []
        lines.append(f"{record.name}: {views.describe(left)}")
        lines.append(f"To finish, run: provision {command}")
        raise CleanupError("\n".join(lines)) from cause
