"""Deleting a fleet whose record is damaged, by the labels on its resources."""

from collections.abc import Callable

from provisioner.engine import locking, reading, unsaved_end, views
from provisioner.engine.commands.consent import require_yes
from provisioner.engine.context import Context
from provisioner.engine.progress import Caller
from provisioner.engine.registry import OWN_HOSTS
from provisioner.engine.wiring import FleetEngine
from provisioner.errors import CleanupError, ProvisionerError
from provisioner.models import Inventory, Selector
from provisioner.store import Ledger
from provisioner.store.transitions import fleets, resources
from provisioner.types.results import Fleet
from provisioner.util.threads import concurrently


def delete(
    context: Context, name: str, caller: Caller, confirm: Callable[[Fleet], bool] | None
) -> Fleet:
    """Delete what its readable rows name, then what the clouds list under its id.

    The work is done on a copy, so the record stays as it is until all is confirmed gone.
    """
    shown = reading.salvage(context, name)
    require_yes(confirm, views.fleet(shown, context.clouds.clock.now()))
    with locking.lock(context, name, "down", take_over=True) as writer:
        ledger = locking.salvage_again(writer, shown)
        engine = FleetEngine(context, ledger, caller)
        with locking.errors_with_fleet(engine):
            fleets.begin_deletion(ledger, "down")
            engine.deleter.delete_marked(cancel=engine.caller.cancel)
            problems = _mark_by_labels(context, ledger)
            engine.deleter.delete_marked(cancel=engine.caller.cancel)
            if left := engine.view().leftovers:
                problems.append(views.describe(left))
            if problems:
                lines = [f"The fleet {name} is not confirmed gone.", *problems]
                lines.append(f"Try again, or give it up: provision down {name} --forget")
                raise CleanupError("\n".join(lines))
        writer.remove(ledger)
        if writer.disk_full:
            unsaved_end.note(ledger.record, engine.folder, engine.progress, writer.disk_full)
        else:
            engine.folder.remove()
    return engine.view()


def _mark_by_labels(context: Context, ledger: Ledger) -> list[str]:
    """Search every cloud that is set up, and return why any of it could not be searched."""
    clouds = context.clouds
    selector = Selector(owner=ledger.record.ownership.owner, fleet_id=ledger.record.id)
    names = [name for name in clouds.backends.enabled() if name != OWN_HOSTS]
    if not names:
        return ["No cloud is set up; see `provision doctor`."]

    def search(name: str) -> Inventory:
        try:
            return clouds.call(clouds.backends[name].list_resources, selector).only(selector)
        except ProvisionerError as error:
            return Inventory(problems=(f"{name}: {error}",))

    found = sum((outcome.result() for outcome in concurrently(search, names)), Inventory())
    _, orphans = resources.merge_inventory(ledger, found, now=clouds.clock.now())
    resources.mark_orphans(ledger, orphans)
    return list(found.problems)
