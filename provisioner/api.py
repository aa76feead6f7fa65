"""`Provisioner`, the library's entry point.

Each method imports its own command, so that `ls` starts without loading the whole engine.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Self

from provisioner.compute import Compute, Finding
from provisioner.engine import views
from provisioner.engine.clouds import Clouds
from provisioner.engine.context import Context, read_fleets
from provisioner.engine.market import Market
from provisioner.engine.progress import Caller, serving
from provisioner.engine.registry import Backends
from provisioner.errors import NodeError, ProvisionerError
from provisioner.models import Offer
from provisioner.spec import FleetSpec, Home
from provisioner.store import Store
from provisioner.types.blocks import CapacityBlock
from provisioner.types.events import OnEvent
from provisioner.types.fleet_offers import FleetOffer
from provisioner.types.health import Health
from provisioner.types.results import CostReport, Fleet, FleetEvent, Plan, Sweep
from provisioner.util.clock import Clock

if TYPE_CHECKING:
    from provisioner.cluster import Cluster


class Provisioner:
    """Makes, changes and removes fleets. One object may be used from many threads.

    What is left out comes from PROVISIONER_HOME, its config.yaml, and PROVISIONER_DATABASE_URL.
    An empty `database_url` means the SQLite file in the home, whatever the environment says.
    Setting a call's `cancel` event makes it roll back and raise `CancelledError`.
    """

    def __init__(
        self,
        *,
        backends: Sequence[Compute] | None = None,
        database_url: str | None = None,
        home: str | os.PathLike[str] | None = None,
        clock: Clock | None = None,
    ) -> None:
        located = Home.locate(home)
        # A simulated backend brings its own time, and the engine has to live in it.
        clock = clock or (getattr(backends[0], "clock", None) if backends else None) or Clock()
        url = os.environ.get("PROVISIONER_DATABASE_URL") if database_url is None else database_url
        store = Store(url, located.state_dir / "state.db", clock)
        clouds = Clouds(Backends(backends, located, clock), clock)
        self._context = Context(store, clouds, Market(clouds, store), located.state_dir)

    def offers(
        self, spec: FleetSpec | None = None, *, on_event: OnEvent | None = None
    ) -> list[Offer]:
        """List the offers that meet the spec, best first. Without a spec, all of them."""
        from provisioner.engine.commands.offers import list_offers

        caller = Caller(on_event)
        with serving(caller, "offers"):
            return list_offers(self._context.market, spec, caller)

    def fleet_offers(
        self,
        gpus: int,
        gpu: str | None = None,
        *,
        spec: FleetSpec | None = None,
        on_event: OnEvent | None = None,
    ) -> list[FleetOffer]:
        """List whole fleets that hold this many GPUs, such as `fleet_offers(64, "H100")`.

        `gpu` is written as in a fleet file. A `spec` narrows the answer, but for its `nodes`.
        """
        from provisioner.engine.commands.offers import list_fleet_offers

        caller = Caller(on_event)
        with serving(caller, "offers"):
            return list_fleet_offers(self._context.market, gpus, gpu, spec, caller)

    def capacity_blocks(
        self, spec: FleetSpec, *, days: int, on_event: OnEvent | None = None
    ) -> list[CapacityBlock]:
        """List the blocks on sale that would hold the spec's nodes for that long. It buys none."""
        from provisioner.engine.commands.offers import list_blocks

        caller = Caller(on_event)
        with serving(caller, "offers"):
            return list_blocks(self._context, spec.requirements(), days, caller)

    def plan(self, spec: FleetSpec, *, on_event: OnEvent | None = None) -> Plan:
        """Show what `apply` would do. It creates nothing."""
        from provisioner.engine.commands import change

        with serving(Caller(on_event), spec.name or "plan"):
            return change.plan(self._context, spec)

    def apply(
        self,
        spec: FleetSpec,
        *,
        recreate: bool = False,
        confirm: Callable[[Plan], bool] | None = None,
        on_event: OnEvent | None = None,
        cancel: threading.Event | None = None,
    ) -> Fleet:
        """Make the fleet what the spec says, and return it ready.

        `confirm` is asked before anything is bought or deleted. A change that needs new machines
        is refused without `recreate`.
        """
        from provisioner.engine.commands import change

        caller = Caller(on_event, cancel)
        with serving(caller, spec.name or "apply"):
            return change.apply(self._context, spec, caller, recreate, confirm)

    def scale(
        self,
        name: str,
        nodes: int,
        *,
        confirm: Callable[[Plan], bool] | None = None,
        on_event: OnEvent | None = None,
        cancel: threading.Event | None = None,
    ) -> Fleet:
        """Give the fleet exactly this many nodes, or leave it as it was."""
        from provisioner.engine.commands import change

        caller = Caller(on_event, cancel)
        with serving(caller, name):
            return change.scale(self._context, name, nodes, caller, confirm)

    def replace(
        self,
        name: str,
        ranks: Iterable[int],
        *,
        confirm: Callable[[Plan], bool] | None = None,
        on_event: OnEvent | None = None,
        cancel: threading.Event | None = None,
    ) -> Fleet:
        """Give these ranks to new nodes. Each old one is deleted, with its disk, once that runs."""
        from provisioner.engine.commands import change

        caller = Caller(on_event, cancel)
        with serving(caller, name):
            return change.replace(self._context, name, set(ranks), caller, confirm)

    def down(
        self,
        name: str,
        *,
        forget: bool = False,
        confirm: Callable[[Fleet], bool] | None = None,
        on_event: OnEvent | None = None,
        cancel: threading.Event | None = None,
    ) -> Fleet:
        """Delete the fleet, and return its last state once all of it is confirmed gone.

        With `forget`, no cloud is called and only the record ends. The `leftovers` that `confirm`
        is shown, and that are returned, may then still exist.
        """
        from provisioner.engine.commands.down import down
        from provisioner.engine.commands.forget import forget as forget_fleet

        caller = Caller(on_event, cancel)
        with serving(caller, name):
            return (forget_fleet if forget else down)(self._context, name, caller, confirm)

    def ls(self, *, include_ended: bool = False, on_event: OnEvent | None = None) -> list[Fleet]:
        """List every fleet as last seen, from the store alone. A damaged one gives a `Notice`."""
        if include_ended:
            from provisioner.engine.upkeep import history

            return history.all_fleets(self._context, Caller(on_event))
        ledgers, _ = read_fleets(self._context, Caller(on_event))
        now = self._context.clouds.clock.now()
        return [views.fleet(ledger, now) for ledger in views.last_seen(ledgers, now)]

    def status(self, name: str, *, on_event: OnEvent | None = None) -> Fleet:
        """Return the fleet as its cloud reports it now. It never waits for a running command.

        If the cloud cannot be read, the `BackendError` has the last known state.
        """
        from provisioner.engine.commands.status import status

        with serving(Caller(on_event), name):
            return status(self._context, name)

    def health(
        self, name: str, *, on_event: OnEvent | None = None, cancel: threading.Event | None = None
    ) -> Health:
        """Read the nodes' health and the cloud's notices. It is safe beside a running job.

        A node or a cloud that cannot be read raises nothing: its checks are `unknown`.
        """
        from provisioner.engine.upkeep import health

        caller = Caller(on_event, cancel)
        with serving(caller, name):
            return health.read(self._context, name, caller)

    def events(self, name: str) -> list[FleetEvent]:
        """List what has happened to the fleets of this name, live or ended, oldest first."""
        from provisioner.engine.upkeep import history

        return history.events(self._context, name)

    def cost(
        self,
        *,
        since: str | timedelta | datetime | None = None,
        by: str | None = None,
        on_event: OnEvent | None = None,
    ) -> CostReport:
        """Add up what live and ended fleets have cost, by name, by `"user"` or by a tag's name.

        With `since`, such as `"7d"` or `"2026-12-01"`, only what was spent from then on counts.
        A time without a zone is in UTC. A damaged fleet is left out, and gives a `Notice`.
        """
        from provisioner.engine.upkeep import history

        return history.cost(self._context, Caller(on_event), since, by)

    def gc(
        self,
        *,
        owner: str | None = None,
        confirm: Callable[[Sweep], bool] | None = None,
        on_event: OnEvent | None = None,
        cancel: threading.Event | None = None,
    ) -> Sweep:
        """Remove our orphans, or all that another `owner` has. `confirm` may decline."""
        from provisioner.engine.upkeep import gc

        caller = Caller(on_event, cancel)
        with serving(caller, "gc"):
            return gc.collect(self._context, owner, caller, confirm)

    def inventory(self, *, on_event: OnEvent | None = None) -> Sweep:
        """List all that this tool has made in the clouds, under any owner. It needs no store."""
        from provisioner.engine.upkeep import gc

        with serving(Caller(on_event), "gc"):
            return gc.list_all_owners(self._context)

    def watch(
        self,
        *,
        interval: float = 30,
        once: bool = False,
        health: bool = True,
        on_event: OnEvent | None = None,
        on_health: Callable[[Health], None] | None = None,
        cancel: threading.Event | None = None,
    ) -> list[ProvisionerError]:
        """Heal, expire and sweep all fleets until cancelled, and finish what others left undone.

        A failure is reported as a `Notice`. Those of the last round are also returned.
        A new problem of health is a `Notice` too, and `on_health` gets each whole reading.
        With `health=False` none is read, which spares the nodes a login every five minutes.
        """
        from provisioner.engine.upkeep.watch import Watch

        caller = Caller(on_event, cancel)
        return Watch(self._context, caller, interval, on_health, reads_health=health).run(once=once)

    def doctor(self, *, on_event: OnEvent | None = None) -> list[Finding]:
        """Check the store, and each backend's credentials, permissions and quotas."""
        from provisioner.engine.upkeep import doctor

        with serving(Caller(on_event), "doctor"):
            return doctor.diagnose(self._context)

    def move_state(self, database_url: str) -> None:
        """Move the SQLite state into an empty database, with its owner id and its history.

        From then on the file refuses every use, so open a new `Provisioner` with that URL.
        """
        self._context.store.move_to(database_url)

    def connect(self, name: str, *, on_progress: Callable[[str], None] = lambda _: None) -> Cluster:
        """Open the fleet's nodes, to run things on. Close it, or use it in a `with`.

        A command waits for a node that is still booting, and says so to `on_progress`.
        """
        from provisioner.cluster import Cluster
        from provisioner.engine import reading
        from provisioner.engine.upkeep.stored_fleet import StoredFleet

        context = self._context
        ledger = reading.read(context, name)
        reading.refresh(context, ledger)
        nodes, record, clock = ledger.reachable_members(), ledger.record, context.clouds.clock
        if not (nodes or record.jobs):  # A job that awaits its restart can still be cancelled.
            fleet = views.fleet(ledger, clock.now())
            raise NodeError(f"The fleet {name} has no running nodes.", fleet=fleet)
        access = reading.access(context, ledger)
        return Cluster(
            access.roster(nodes),
            record.spec,
            reachable=not nodes or access.can_run_commands(nodes),
            handle=StoredFleet(context, name, record.id),
            clock=clock,
            on_progress=on_progress,
        )

    def close(self) -> None:
        self._context.clouds.backends.close()
        self._context.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
