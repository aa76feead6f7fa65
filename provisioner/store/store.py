"""Reading fleets, and taking the right to write one."""

from __future__ import annotations

import getpass
import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path

from pydantic import ValidationError
from sqlalchemy import Connection, bindparam, select

from provisioner.clock import Clock
from provisioner.errors import BusyError, InputError, StoreError
from provisioner.models import Scope
from provisioner.records import Entry, FleetRecord, GroupEntry, NodeEntry, SideEntry
from provisioner.store import databases, schema, versions
from provisioner.store.ledger import Commit, Ledger
from provisioner.waiting import poll

_ENTRY_TYPES: dict[str, type[Entry]] = {"node": NodeEntry, "group": GroupEntry, "side": SideEntry}
_TYPE_NAMES = {entry_type: name for name, entry_type in _ENTRY_TYPES.items()}
_DROP = schema.resources.delete().where(
    schema.resources.c.fleet_id == bindparam("fleet"), schema.resources.c.key == bindparam("which")
)


class Store:
    def __init__(self, url: str | None, default_path: Path) -> None:
        self._database = databases.connect(url, default_path)
        self._checked = False

    @property
    def label(self) -> str:
        return self._database.label

    @cached_property
    def owner(self) -> str:
        """Reading this is what opens the store, and makes or upgrades it."""
        with self._database.explaining_errors(), self._database.engine.connect() as connection:
            if versions.current(connection) != schema.VERSION:
                connection.rollback()
                self._database.begin_exclusive(connection)
                versions.upgrade(connection)
                connection.commit()
            query = select(schema.settings.c.value).where(schema.settings.c.key == "owner")
            return str(connection.execute(query).scalar_one())

    def read(self, name: str | None = None) -> list[Ledger]:
        """Every fleet, or the named one, as of one moment. It never waits for a writer."""
        with self._transaction() as connection:
            return [Ledger(*fleet) for fleet in self._load(connection, name)]

    @contextmanager
    def lock(self, name: str, purpose: str, *, patience: float) -> Iterator[Writer]:
        """Hold the fleet's name, whether or not a fleet has it yet."""
        database = self._database
        with self._connection() as connection:
            with database.explaining_errors():
                if not self._checked:
                    database.check(connection)
                    self._checked = True
                # A lock is another process's, so the wait is on the wall clock even in tests.
                release = poll(
                    lambda: database.try_lock(connection, name),
                    Clock(),
                    timeout=patience,
                    interval=0.05,
                )
                if release is None:
                    holders = schema.holders
                    holder = connection.scalar(select(holders.c.holder).filter_by(name=name))
                    raise BusyError(
                        f"The fleet {name} is being changed by {holder or 'another command'}. "
                        "Wait for it to end, or interrupt it."
                    )
            try:
                with closing(Writer(self, database, connection, name)) as writer:
                    writer.sign(purpose)
                    yield writer
            finally:
                release()

    def note_shortage(self, place: str, at: float) -> None:
        with self._transaction() as connection:
            connection.execute(self._database.upsert(schema.shortages), {"place": place, "at": at})

    def shortages(self, since: float) -> dict[str, float]:
        with self._transaction() as connection:
            rows = connection.execute(select(schema.shortages).where(schema.shortages.c.at > since))
            return {place: at for place, at in rows}  # noqa: C416

    def tombstone_scopes(self) -> set[Scope]:
        with self._transaction() as connection:
            scopes = connection.scalars(select(schema.tombstones.c.scope).distinct())
            return set(map(Scope.model_validate_json, scopes))

    def clear_tombstones(self, scopes: Iterable[Scope], before: float) -> None:
        table = schema.tombstones
        searched = table.c.scope.in_([scope.model_dump_json() for scope in scopes])
        with self._transaction() as connection:
            connection.execute(table.delete().where(searched, table.c.requested_at < before))

    def close(self) -> None:
        self._database.engine.dispose()

    def _connection(self) -> Connection:
        _ = self.owner
        with self._database.explaining_errors():
            return self._database.engine.connect()

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with self._database.explaining_errors(), self._connection() as connection:
            yield connection
            connection.commit()

    def _load(
        self, connection: Connection, name: str | None
    ) -> list[tuple[FleetRecord, list[Entry]]]:
        fleets, resources = schema.fleets, schema.resources
        # A union, not a join, so that a fleet's record is not sent again with each of its nodes.
        records = select(fleets.c.name, fleets.c.id.label("type"), fleets.c.record.label("json"))
        entries = select(fleets.c.name, resources.c.type, resources.c.entry).join(
            resources, resources.c.fleet_id == fleets.c.id
        )
        if name is not None:
            records, entries = (q.where(fleets.c.name == name) for q in (records, entries))
        rows = connection.execute(records.union_all(entries)).all()
        rows = sorted(rows, key=lambda row: (row.name, row.type in _ENTRY_TYPES))
        found = []
        for fleet, group in groupby(rows, key=lambda row: row.name):
            head, *rest = group
            try:
                record = FleetRecord.model_validate_json(head.json)
                parsed = [_ENTRY_TYPES[row.type].model_validate_json(row.json) for row in rest]
            except (ValidationError, InputError, KeyError):
                raise StoreError(
                    f"The record of the fleet {fleet} in {self.label} is damaged. Restore a backup,"
                    " or move the state away and run `provision gc --all-owners`."
                ) from None
            found.append((record, sorted(parsed, key=lambda e: (e.requested_at, e.key))))
        return found


class Writer:
    """The right to change one fleet.

    Every write goes through the connection that holds the lock, and a failed write ends that
    right for good. Since a create is sent only after a commit, a replica that has lost its lock
    creates nothing more.
    """

    def __init__(
        self, store: Store, database: databases.Database, connection: Connection, name: str
    ) -> None:
        self._store = store
        self._database = database
        self._connection = connection
        self._name = name
        self._failure: StoreError | None = None

    def load(self) -> Ledger | None:
        with self._transaction() as connection:
            found = self._store._load(connection, self._name)
        return Ledger(*found[0], commit=self._commit) if found else None

    def begin(self, record: FleetRecord) -> Ledger:
        """A new fleet's ledger. The fleet is stored by the first change to its record."""
        return Ledger(record, commit=self._commit)

    def remove(self, ledger: Ledger) -> None:
        assert not ledger.all(Entry), "a fleet outlives its resources"
        with self._transaction() as connection:
            connection.execute(schema.fleets.delete().filter_by(id=ledger.record.id))

    def sign(self, purpose: str) -> None:
        holder = f"`{purpose}` (process {os.getpid()} of {_user()} on {socket.gethostname()})"
        with self._transaction() as connection:
            row = {"name": self._name, "holder": holder}
            connection.execute(self._database.upsert(schema.holders), row)

    def close(self) -> None:
        with suppress(StoreError), self._transaction() as connection:
            connection.execute(schema.holders.delete().filter_by(name=self._name))
        self._failure = StoreError(f"The lock on the fleet {self._name} was released.")

    def _commit(self, commit: Commit) -> None:
        upsert, fleet_id = self._database.upsert, commit.fleet_id
        with self._transaction() as connection:
            if record := commit.record:
                row = {"id": fleet_id, "name": record.name, "record": record.model_dump_json()}
                connection.execute(upsert(schema.fleets), row)
            if gone := commit.drop + commit.bury:
                connection.execute(_DROP, [{"fleet": fleet_id, "which": e.key} for e in gone])
            if commit.put:
                rows = [_resource_row(fleet_id, entry) for entry in commit.put]
                connection.execute(upsert(schema.resources), rows)
            if commit.bury:
                rows = [_tombstone_row(fleet_id, entry) for entry in commit.bury]
                connection.execute(upsert(schema.tombstones), rows)

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        if self._failure:
            raise StoreError(str(self._failure))
        try:
            with self._database.explaining_errors():
                self._connection.rollback()
                with self._connection.begin():
                    yield self._connection
        except StoreError as error:
            self._failure = error
            raise
        except BaseException:
            if self._connection.invalidated:  # It would reconnect by itself, without the lock.
                self._failure = StoreError("The connection to the state was interrupted.")
            raise


def _resource_row(fleet_id: str, entry: Entry) -> dict[str, object]:
    kind, json = _TYPE_NAMES[type(entry)], entry.model_dump_json()
    return {"fleet_id": fleet_id, "key": entry.key, "type": kind, "entry": json}


def _tombstone_row(fleet_id: str, entry: Entry) -> dict[str, object]:
    scope, at = entry.resource.scope.model_dump_json(), entry.requested_at
    return {"fleet_id": fleet_id, "key": entry.key, "scope": scope, "requested_at": at}


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "an unnamed user"
