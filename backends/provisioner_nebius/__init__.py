"""The Nebius backend: GPU clusters on InfiniBand."""

from provisioner_nebius.compute import NebiusCompute
from provisioner_nebius.config import NebiusConfig

__all__ = ["NebiusCompute", "NebiusConfig"]
