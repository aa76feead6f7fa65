"""Reading every node's facts, in one round trip."""

from __future__ import annotations

import threading
from importlib.resources import files

from provisioner.errors import NodeError
from provisioner.fabric.facts import NodeFacts, parse_facts
from provisioner.fabric.topology import Fabric
from provisioner.remote import Command, Remote

_TIMEOUT = 90  # the script itself gives a hung nvidia-smi 30 s


def discover(remote: Remote) -> Fabric:
    """The fabric, for those who go on to use it: its nodes are sure to share a network."""
    fabric = survey(remote)
    if fabric.problem:
        raise NodeError(fabric.problem)
    return fabric


def survey(remote: Remote) -> Fabric:
    """The fabric as it is, joined up or not. Raises `NodeError` if a node cannot be read."""
    nodes, problems = read_nodes(remote)
    if problems:
        details = "".join(f"\n  rank {rank}: {problem}" for rank, problem in problems.items())
        raise NodeError(f"Could not read the hardware of every node.{details}")
    return Fabric(remote.roster.hosts, nodes)


def read_nodes(
    remote: Remote, cancel: threading.Event | None = None
) -> tuple[dict[int, NodeFacts], dict[int, str]]:
    """The facts of the nodes that gave them, and what is wrong with each of the others."""
    if not remote.roster.hosts:
        raise NodeError(f"{remote.roster.name} has no running nodes.")
    script = files("provisioner.fabric").joinpath("facts.sh").read_text()
    nodes, problems = {}, {}
    for rank, result in remote.run(Command.shell(script, timeout=_TIMEOUT), cancel=cancel).items():
        try:
            if not result.ok:
                raise NodeError(result.problem)
            nodes[rank] = parse_facts(result.stdout)
        except NodeError as error:
            problems[rank] = str(error)
    return nodes, problems
