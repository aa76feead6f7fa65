"""Reading a copy of a fleet. It takes no lock, and its changes are not stored.

This loads none of the parts that change a fleet, so that `ssh`, `exec` and `logs` start sooner.
"""

from difflib import get_close_matches

from provisioner.engine import lost_state
from provisioner.engine.access.folder import FleetFolder
from provisioner.engine.access.nodes import NodeAccess
from provisioner.engine.context import Context
from provisioner.engine.resources.observe import observe_briefly
from provisioner.errors import UnknownFleetError
from provisioner.store import Ledger


def read(context: Context, name: str) -> Ledger:
    for ledger in context.store.read(name):
        lost_state.mark(context, ledger.record)
        return ledger
    raise unknown_fleet(context, name)


def salvage(context: Context, name: str) -> Ledger:
    """Read what can be read of the fleet, damaged or not."""
    ledger = context.store.salvage(name)
    if ledger is None:
        raise unknown_fleet(context, name)
    return ledger


def refresh(context: Context, ledger: Ledger, *, always: bool = False) -> None:
    """Ask the cloud about the fleet if a member was down when last seen. It may be back."""
    if always or not all(node.may_answer for node in ledger.members()):
        observe_briefly(ledger, context.clouds)


def access(context: Context, ledger: Ledger) -> NodeAccess:
    return NodeAccess(ledger, context.clouds, FleetFolder(context.state_dir, ledger.record.id))


def unknown_fleet(context: Context, name: str) -> UnknownFleetError:
    close = get_close_matches(name, context.store.names(), n=1)
    hint = f"Did you mean {close[0]!r}?" if close else "`provision ls` shows those there are."
    if name.endswith((".yaml", ".yml")):
        hint = "Give the `name` that is in that file, not its path."
    return UnknownFleetError(f"There is no fleet {name!r}. {hint}")
