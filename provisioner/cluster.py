"""Working on a fleet's nodes."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Self

from provisioner.errors import InputError
from provisioner.roster import Roster
from provisioner.spec import FleetSpec

if TYPE_CHECKING:
    from provisioner.remote import Remote


class Cluster:
    """The running nodes of a fleet, as `Provisioner.connect` gives them.

    Connections are opened on first use and kept until `close`.
    """

    def __init__(self, roster: Roster, spec: FleetSpec, *, reachable: bool = True) -> None:
        self._roster = roster
        self._spec = spec
        self._reachable = reachable

    @cached_property
    def _remote(self) -> Remote:
        from provisioner.remote import Remote

        if not self._reachable:
            raise InputError(f"The nodes of {self._roster.name} are simulated, and run nothing.")
        return Remote(self._roster)

    def close(self) -> None:
        if "_remote" in vars(self):
            self._remote.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
