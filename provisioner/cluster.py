"""Working on a fleet's nodes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self

from provisioner.errors import InputError
from provisioner.roster import Roster
from provisioner.spec import FleetSpec

if TYPE_CHECKING:
    from provisioner.remote import OnOutput, Remote, Result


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

    def exec(
        self,
        argv: Sequence[str],
        *,
        ranks: Iterable[int] | None = None,
        on_output: OnOutput | None = None,
        timeout: float | None = None,
    ) -> dict[int, Result]:
        """Run a program on the nodes at once, with the fleet's `env`. Return each rank's result.

        A node that fails or cannot be reached is a result too. `timeout` is in seconds.
        """
        from provisioner.remote import Command

        command = Command(argv, self._roster.env, timeout=timeout)
        return self._remote.run(command, ranks=ranks, on_output=on_output)

    def login_argv(self, rank: int = 0, argv: Sequence[str] = (), *, tty: bool = True) -> list[str]:
        """The local command line that logs in to a node, or runs `argv` there."""
        from provisioner.remote import login_argv

        return login_argv(self._roster, self._remote.host(rank), argv, tty=tty)

    def close(self) -> None:
        if "_remote" in vars(self):
            self._remote.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
