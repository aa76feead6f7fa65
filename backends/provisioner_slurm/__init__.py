"""Nodes from a Slurm cluster, for a user with an ordinary account there."""

from provisioner_slurm.compute import SlurmCompute
from provisioner_slurm.config import SlurmConfig

__all__ = ["SlurmCompute", "SlurmConfig"]
