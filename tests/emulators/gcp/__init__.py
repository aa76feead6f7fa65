"""Compute Engine's REST API in front of the simulated cloud."""

from tests.emulators.gcp.emulator import GcpEmulator

__all__ = ["GcpEmulator"]
