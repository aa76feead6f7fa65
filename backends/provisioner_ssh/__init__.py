"""The user's own machines, reached over SSH."""

from provisioner_ssh.compute import SshCompute, SshConfig

__all__ = ["SshCompute", "SshConfig"]
