"""The commands that give a fleet a goal: `plan`, `apply`, `scale` and `replace`."""

from collections.abc import Collection

from provisioner.engine import locking, lost_state, reading
from provisioner.engine.access.folder import without_env_values
from provisioner.engine.commands.consent import ChangeCommand, Confirm, new_record
from provisioner.engine.context import Context
from provisioner.engine.plan import Proposal
from provisioner.engine.prepare.workdir import check_workdir
from provisioner.engine.progress import Caller
from provisioner.engine.wiring import FleetEngine
from provisioner.errors import InputError
from provisioner.planning import changes
from provisioner.spec import FleetSpec
from provisioner.store import Ledger
from provisioner.store.records import Goal
from provisioner.types.results import Fleet, Plan
from provisioner.util.text import rank_list


def plan(context: Context, spec: FleetSpec) -> Plan:
    stored = next(iter(context.store.read(spec.name)), None) if spec.name else None
    goal = _goal_for(spec, stored)
    engine = FleetEngine(context, stored or Ledger(new_record(context, goal)))
    with locking.errors_with_fleet(engine):
        return _plan_for_file(engine, goal, is_new=not stored).plan


def apply(
    context: Context, spec: FleetSpec, caller: Caller, recreate: bool, confirm: Confirm | None
) -> Fleet:
    name = spec.name
    if name is None:
        raise InputError(
            "The fleet file needs a `name`, so that applying it twice never buys twice."
        )
    return ChangeCommand(
        context.for_one_command(),
        name,
        "apply",
        caller,
        confirm,
        goal_for=lambda stored: _goal_for(spec, stored),
        propose=lambda engine, goal, is_new: _plan_for_file(engine, goal, is_new=is_new),
        env_from=spec,
        recreate=recreate,
    ).run()


def scale(
    context: Context, name: str, nodes: int, caller: Caller, confirm: Confirm | None
) -> Fleet:
    def goal_for(stored: Ledger | None) -> Goal:
        return changes.goal_for_scale(_present(context, name, stored).record.goal, nodes)

    return ChangeCommand(
        context.for_one_command(),
        name,
        "scale",
        caller,
        confirm,
        goal_for=goal_for,
        propose=lambda engine, goal, _: engine.planner.make_plan(goal),
    ).run()


def replace(
    context: Context, name: str, ranks: Collection[int], caller: Caller, confirm: Confirm | None
) -> Fleet:
    def goal_for(stored: Ledger | None) -> Goal:
        ledger = _present(context, name, stored)
        _require_replaceable(ledger, ranks)
        return ledger.record.goal

    return ChangeCommand(
        context.for_one_command(),
        name,
        "replace",
        caller,
        confirm,
        goal_for=goal_for,
        propose=lambda engine, goal, _: engine.planner.make_plan(goal, replace=ranks),
    ).run()


def _plan_for_file(engine: FleetEngine, goal: Goal, *, is_new: bool) -> Proposal:
    if is_new:  # It may only look new, because the state has lost it.
        for warning in lost_state.warnings(engine.context):
            engine.progress.warn(warning)
    return engine.planner.make_plan(goal, is_new=is_new)


def _present(context: Context, name: str, stored: Ledger | None) -> Ledger:
    if stored is None:
        raise reading.unknown_fleet(context, name)
    if stored.record.is_ending:
        raise InputError(f"The fleet {name} is being removed. Apply its file to start anew.")
    return stored


def _require_replaceable(ledger: Ledger, ranks: Collection[int]) -> None:
    record = ledger.record
    if record.spec.nodes is None:
        raise InputError("This fleet is a list of hosts: edit its `ssh_config` and apply the file.")
    known = {node.rank for node in ledger.members()} | {node.rank for node in record.lost}
    if not ranks:
        raise InputError("Give at least one rank to replace.")
    if unknown := set(ranks) - known:
        has = rank_list(known) if known else "no nodes"
        raise InputError(f"The fleet {record.name} has no {rank_list(unknown)}. It has {has}.")


def _goal_for(spec: FleetSpec, stored: Ledger | None) -> Goal:
    # A missing variable, key file or folder must stop us before anything is bought.
    spec.resolved_env()
    spec.public_keys()
    check_workdir(spec)
    current = stored.record.goal if stored and not stored.record.is_ending else None
    return changes.goal_for_file(without_env_values(spec), current)
