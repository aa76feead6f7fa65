"""Ending a fleet on record only, for when its account is gone or its record is damaged."""

from collections.abc import Callable

from provisioner.engine import locking, reading, views
from provisioner.engine.access.folder import FleetFolder
from provisioner.engine.commands.consent import require_yes
from provisioner.engine.context import Context
from provisioner.engine.progress import Caller
from provisioner.store import Ledger
from provisioner.store.transitions import fleets, resources
from provisioner.types.results import Fleet


def forget(
    context: Context, name: str, caller: Caller, confirm: Callable[[Fleet], bool] | None
) -> Fleet:
    """Free the name without calling a cloud. The result's leftovers are what may remain."""
    shown = reading.salvage(context, name)
    require_yes(confirm, _give_up(context, shown))
    with locking.lock(context, name, "down", take_over=True) as writer:
        ledger = locking.salvage_again(writer, shown)
        fleet = _give_up(context, ledger)
        resources.record_gone(ledger, ledger.deleting(), now=context.clouds.clock.now())
        writer.remove(ledger, "forgotten")
        if writer.disk_full:
            raise writer.disk_full
        FleetFolder(context.state_dir, ledger.record.id).remove()
    return fleet.replace(status="ended", end_reason="forgotten")


def _give_up(context: Context, copy: Ledger) -> Fleet:
    """Mark all that this copy of the fleet has for deletion, which makes it a leftover."""
    fleets.begin_deletion(copy, "forgotten")
    resources.release_unowned(copy)
    return views.fleet(copy, context.clouds.clock.now())
