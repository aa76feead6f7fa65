"""Putting a fleet to work: Ray and Dask, torchrun and MPI jobs, and exports for other tools."""

from provisioner.runtimes.exports import export
from provisioner.runtimes.jobs import Job, JobResult, run
from provisioner.runtimes.lifecycle import RunningRuntime, overridden, start, started, stop

__all__ = [
    "Job",
    "JobResult",
    "RunningRuntime",
    "export",
    "overridden",
    "run",
    "start",
    "started",
    "stop",
]
