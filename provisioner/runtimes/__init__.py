"""Putting a fleet to work: Ray and Dask, torchrun and MPI jobs, and exports for other tools."""

from provisioner.runtimes.exports import export
from provisioner.runtimes.jobs import JobResult, run
from provisioner.runtimes.lifecycle import RunningRuntime, start, stop

__all__ = ["JobResult", "RunningRuntime", "export", "run", "start", "stop"]
