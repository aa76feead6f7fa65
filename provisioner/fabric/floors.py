"""The bus bandwidth to expect of a fleet whose wiring we have seen."""

from __future__ import annotations

import re
from collections.abc import Sequence
from statistics import median

from provisioner.fabric.facts import NodeFacts
from provisioner.fabric.nccl_log import Run
from provisioner.fabric.networks import End
from provisioner.fabric.references import Floor, Wiring, published_floors
from provisioner.fabric.topology import Fabric
from provisioner.fabric.verification import Measurement, gbps

_UNCONFINED_BY_PCIE = re.compile(r"SXM|HBM3|\b(?:G?H200|G?B[23]00|GB10)\b(?! NVL)")
_GBPS_PER_GPU = 400
_GBPS_OVER_PCIE = 64


def floor_for(fabric: Fabric, run: Run, measurements: Sequence[Measurement]) -> Floor | None:
    """A published figure for this very hardware, or else a share of what its links carry."""
    ports = [_ports_to_a_peer(fabric, rank) for rank in fabric.nodes]
    rated = min(sum(end.gbps or 0 for end in ends) for ends in ports)
    wiring = Wiring([fabric.interconnect], rated, fabric.topology == "switched")
    # Hosts that share a name count as one in the log, which would pick the wrong figure.
    if run.hosts == len(fabric.nodes) and (published := published_floors(run, wiring)):
        return published[0]
    # A ring all_reduce runs at about the rate at which one node can send to the next.
    if fabric.has_rdma:
        share, rate = 0.5, rated
    else:
        share, rate = 0.25, _tcp_gbps(fabric, measurements) * min(map(len, ports))
    rate = min(rate, *map(_gpu_gbps, fabric.nodes.values()))
    source = f"{share:.0%} of the {gbps(rate)} that a node should be able to send"
    return Floor(share * rate / 8, source) if rate else None


def _ports_to_a_peer(fabric: Fabric, rank: int) -> list[End]:
    ends = fabric.ends(rank)
    peers = 1 if fabric.topology == "switched" else max(len(fabric.neighbours[rank]), 1)
    return ends[: len(ends) // peers]


def _tcp_gbps(fabric: Fabric, measurements: Sequence[Measurement]) -> float:
    """On an Ethernet mesh the cables were measured, but NCCL's sockets cannot use them."""
    if fabric.topology != "switched" and len(fabric.nodes) > 2:
        return fabric.shared.gbps if fabric.shared else 0
    return median(measurement.gbps for measurement in measurements) if measurements else 0


def _gpu_gbps(node: NodeFacts) -> float:
    """What its GPUs can feed to the network. Without NVLink, a ring is only as fast as PCIe."""
    if _UNCONFINED_BY_PCIE.search(node.gpus[0].name):
        return len(node.gpus) * _GBPS_PER_GPU
    return _GBPS_OVER_PCIE
