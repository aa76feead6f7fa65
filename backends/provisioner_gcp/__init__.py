"""Google Compute Engine: compact placement, GPUDirect and RoCE."""

from provisioner_gcp.compute import GcpCompute
from provisioner_gcp.config import GcpConfig

__all__ = ["GcpCompute", "GcpConfig"]
