"""The batch job that holds a fleet's nodes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from provisioner.errors import InvalidError
from provisioner.models import InstanceConfig, Offer
from provisioner_slurm import commands, site
from provisioner_slurm.config import SlurmConfig
from provisioner_slurm.jobs import Marks
from provisioner_slurm.offers import Terms, kinds_of_node


@dataclass(frozen=True)
class Request:
    offer: Offer
    config: InstanceConfig
    min_count: int
    count: int
    switches: int | None


def submit(request: Request, settings: SlurmConfig, now: float) -> str:
    """Return the new job's id."""
    options = [*_options(request, settings, now), *settings.sbatch_options]
    answer = commands.run("sbatch", "--parsable", *options, script=_script(request.config))
    return answer.split()[-1].partition(";")[0]


def minutes(offer: Offer, config: InstanceConfig, now: float) -> int | None:
    """The time limit to ask for: `max_duration`, or else all that the partition allows."""
    most = Terms.of(offer).max_minutes
    if config.expires_at is None:
        return most
    wanted = max(1, math.ceil((config.expires_at - now) / 60))
    if most is not None and wanted > most:
        raise InvalidError(
            f"`max_duration` is more than the {most} minutes that {offer.domain} allows."
        )
    return wanted


def _options(request: Request, settings: SlurmConfig, now: float) -> Iterator[str]:
    offer, config = request.offer, request.config
    marks = Marks(
        ownership=config.ownership,
        token=config.token,
        count=request.count,
        queued_until=now + settings.queue_timeout,
    )
    gpu = offer.instance_type.gpu
    values = {
        "job-name": f"fleet-{config.ownership.fleet_name}",
        "comment": marks.model_dump_json(),
        "partition": offer.domain,
        "nodes": f"{request.min_count}-{request.count}",
        "gres": gpu and ":".join(filter(None, ("gpu", Terms.of(offer).gpu_type, str(gpu.count)))),
        "exclude": ",".join(_other_kinds(offer, settings)),
        "switches": request.switches
        and f"{request.switches}@{math.ceil(settings.queue_timeout / 60) + 1}",
        "time": minutes(offer, config, now),
        "reservation": offer.reservation,
        "account": settings.account,
        "qos": settings.qos,
    }
    yield from (f"--{name}={value}" for name, value in values.items() if value)
    yield from ("--exclusive", "--no-requeue", "--output=/dev/null", "--chdir=/")
    if not any(option.startswith("--mem") for option in settings.sbatch_options):
        yield "--mem=0"  # all of it


def _other_kinds(offer: Offer, settings: SlurmConfig) -> list[str]:
    kinds = kinds_of_node(offer.domain, site.nodes().values(), settings)
    return [n.name for kind, nodes in kinds.items() if kind != offer.instance_type for n in nodes]


def _script(config: InstanceConfig) -> str:
    """Slurm's own limit counts from the job's start, so it is late by the time in the queue."""
    if config.expires_at is None:
        return "#!/bin/sh\nexec sleep infinity\n"
    return f"#!/bin/sh\nexec sleep $(({math.ceil(config.expires_at)} - $(date +%s)))\n"
