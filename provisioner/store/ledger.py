"""One fleet's records in memory, where every change is committed before it is believed."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from provisioner.records import Entry, FleetRecord, GroupEntry, NodeEntry

E = TypeVar("E", bound=Entry)


@dataclass(frozen=True)
class Commit:
    fleet_id: str
    record: FleetRecord | None
    put: list[Entry]
    drop: list[Entry]
    bury: list[Entry]


class Ledger:
    """Without `commit` it is a reader's own copy, and its changes go nowhere."""

    def __init__(
        self,
        record: FleetRecord,
        entries: Iterable[Entry] = (),
        commit: Callable[[Commit], None] | None = None,
    ) -> None:
        self.record = record
        self.on_change: Callable[[Entry | None, Entry | None], None] | None = None
        self._entries = {entry.key: entry for entry in entries}
        self._commit = commit
        self._lock = threading.Lock()

    def get(self, key: str) -> Entry | None:
        return self._entries.get(key)

    def all(self, entry_type: type[E]) -> list[E]:
        with self._lock:
            return [entry for entry in self._entries.values() if isinstance(entry, entry_type)]

    def wanted(self, entry_type: type[E]) -> list[E]:
        return [entry for entry in self.all(entry_type) if not entry.doomed]

    def doomed(self) -> list[Entry]:
        return [entry for entry in self.all(Entry) if entry.doomed]

    def members(self) -> list[NodeEntry]:
        """The nodes that have a rank, in its order."""
        ranked = (node for node in self.wanted(NodeEntry) if node.rank is not None)
        return sorted(ranked, key=lambda node: node.rank or 0)

    def group(self) -> GroupEntry | None:
        """The group that the fleet's nodes are in, or are being launched into."""
        groups = self.wanted(GroupEntry)
        return next((group for group in groups if group.key == self.record.group), None)

    def write(
        self,
        put: Iterable[Entry] = (),
        *,
        drop: Iterable[Entry] = (),
        bury: Iterable[Entry] = (),
        **changes: Any,
    ) -> None:
        """Do all of it in one transaction. `changes` are to the fleet's record.

        An entry that is buried leaves a tombstone.
        """
        with self._lock:
            record = self.record.replace(**changes) if changes else None
            commit = Commit(self.record.id, record, list(put), list(drop), list(bury))
            if self._commit and (record or commit.put or commit.drop or commit.bury):
                self._commit(commit)
            self.record = record or self.record
            pairs: list[tuple[Entry | None, Entry | None]] = [
                (self._entries.pop(entry.key, None), None) for entry in commit.drop + commit.bury
            ]
            for entry in commit.put:
                pairs.append((self._entries.get(entry.key), entry))
                self._entries[entry.key] = entry
        if self.on_change:
            for old, new in pairs:
                self.on_change(old, new)

    def require_lock(self) -> None:
        """Raise `StoreError` if the right to change this fleet has been lost."""
        with self._lock:
            if self._commit:
                self._commit(Commit(self.record.id, None, [], [], []))

    def doom(self, entries: Iterable[Entry], **changes: Any) -> None:
        self.write((e.replace(doomed=True) for e in entries if not e.doomed), **changes)
