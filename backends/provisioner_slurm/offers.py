"""Each kind of node in each partition is an offer, and so is the job that we run in."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from provisioner.errors import InvalidError
from provisioner.models import BackendData, InstanceType, Offer, Scope
from provisioner_slurm import site
from provisioner_slurm.config import Hardware, SlurmConfig
from provisioner_slurm.hardware import describe
from provisioner_slurm.jobs import Job
from provisioner_slurm.site import Node, Partition


class Terms(BackendData):
    gpu_type: str = ""
    max_minutes: int | None = None
    nodes_per_switch: int = 0
    """The most of these nodes under one leaf switch, or 0 where the site has no topology."""
    attach_to: str | None = None
    """The id of the job that we run in, for the offer of its nodes."""


def kinds_of_node(
    partition: str, nodes: Iterable[Node], config: SlurmConfig
) -> dict[InstanceType, list[Node]]:
    kinds = defaultdict(list)
    for node in nodes:
        if partition in node.partitions:
            kinds[describe(node, _told(config, partition))].append(node)
    return kinds


def partition_offers(
    scope: Scope, nodes: Sequence[Node], config: SlurmConfig, reservation: str | None
) -> Iterator[Offer]:
    leaves = [switch.nodes for switch in site.switches() if switch.level == 0]
    for partition in _chosen(site.partitions(), config):
        kinds = kinds_of_node(partition.name, nodes, config)
        for kind in sorted(kinds, key=_size):
            names = {node.name for node in kinds[kind]}
            terms = Terms(
                gpu_type=kinds[kind][0].gpu_type,
                max_minutes=partition.max_minutes,
                nodes_per_switch=max((len(leaf & names) for leaf in leaves), default=0),
            )
            yield Offer(
                scope=scope,
                domain=partition.name,
                instance_type=kind,
                price=_told(config, partition.name).price,
                reservation=reservation,
                max_nodes=min(len(names), partition.max_nodes or len(names)),
                available=sum(node.is_idle for node in kinds[kind]),
                notes=_notes(partition),
                backend_data=terms.dump(),
            )


def attach_offer(scope: Scope, job: Job, first_node: Node, config: SlurmConfig) -> Offer:
    """It is a reservation in that it is already held, and so it comes first."""
    cpus, memory_mb, gpus = site.share_of_job(job.id)
    share = replace(first_node, cpus=cpus, memory_mb=memory_mb or first_node.memory_mb, gpus=gpus)
    return Offer(
        scope=scope,
        domain=f"job-{job.id}",
        instance_type=describe(share, _told(config, job.partition)),
        price=0.0,
        reservation=f"job-{job.id}",
        max_nodes=len(job.nodes),
        available=len(job.nodes),
        notes=(f"These nodes are those of this job, {job.id}. `down` leaves it running.",),
        backend_data=Terms(attach_to=job.id).dump(),
    )


def _chosen(partitions: list[Partition], config: SlurmConfig) -> list[Partition]:
    if config.partitions is None:
        return partitions
    if chosen := [partition for partition in partitions if partition.name in config.partitions]:
        return chosen
    raise InvalidError(
        f"None of the config's partitions ({', '.join(config.partitions)}) is up and open to you. "
        f"These are: {', '.join(partition.name for partition in partitions) or 'none'}."
    )


def _told(config: SlurmConfig, partition: str) -> Hardware:
    return config.hardware.get(partition, Hardware())


def _size(kind: InstanceType) -> tuple[float, ...]:
    """With no price to go by, the smallest node that will do is the cheapest."""
    return kind.gpu.count if kind.gpu else 0, kind.cpus, kind.memory_gb


def _notes(partition: Partition) -> tuple[str, ...]:
    if partition.max_minutes is None:
        return ()
    return (f"Slurm ends a job in {partition.name} after {partition.max_minutes} minutes at most.",)
