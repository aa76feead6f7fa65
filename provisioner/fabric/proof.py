"""The proof: nodes, then links, then collectives, up to the first layer that fails."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator

from pydantic import ValidationError

from provisioner.errors import InputError
from provisioner.fabric.collectives import check_collectives
from provisioner.fabric.discovery import read_nodes
from provisioner.fabric.gpu_checks import check_gpus
from provisioner.fabric.link_checks import check_links
from provisioner.fabric.port_checks import check_ports, check_wiring
from provisioner.fabric.session import Session
from provisioner.fabric.topology import Fabric
from provisioner.fabric.verification import Check, Layer, Suspect, Verification, counted
from provisioner.remote import Remote
from provisioner.spec import VerifySpec


def verify(
    remote: Remote,
    spec: VerifySpec,
    *,
    on_progress: Callable[[str], None],
    cancel: threading.Event | None = None,
    require_rdma: bool = False,
) -> Verification:
    """Whatever is wrong with the fleet is in the result. Setting `cancel` raises CancelledError."""
    roster = remote.roster
    ranks = tuple(host.rank for host in roster.hosts)
    on_progress(f"Checking {counted(len(ranks), 'node')}")
    nodes, problems = read_nodes(remote, cancel)
    unread = [Suspect((rank,), problem) for rank, problem in problems.items()]
    login = Check.of("login", unread, otherwise=f"{counted(len(ranks), 'node')} answered")
    if unread:
        return Verification(roster.name, (Layer("nodes", (login,)),), ranks)
    session = Session(remote, Fabric(roster.hosts, nodes), spec, on_progress, cancel)
    layers = tuple(_layers(session, login, require_rdma))
    return Verification(roster.name, layers, ranks, session.fabric)


def overridden(spec: VerifySpec | None, **settings: object) -> VerifySpec:
    """The file's settings, or the defaults, under those of `settings` that are not None."""
    given = {key: value for key, value in settings.items() if value is not None}
    try:
        return VerifySpec.model_validate(dict(spec or VerifySpec()) | given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{problem['loc'][0]}: {problem['msg']}.") from None


def _layers(session: Session, login: Check, require_rdma: bool) -> Iterator[Layer]:
    ports = check_ports(session.fabric)
    checks = [login, *check_gpus(session), ports]
    if ports.status != "fail":  # a missing port would be named a second time, as a gap
        checks.append(check_wiring(session.fabric, require_rdma=require_rdma))
    yield (nodes := Layer("nodes", tuple(checks)))
    if nodes.failed:
        return
    yield (links := check_links(session))
    if not links.failed:
        yield check_collectives(session, links.measurements)
