"""The `provision` command: arguments and display only."""

from provisioner.cli.app import main

__all__ = ["main"]
