"""Decisions, as pure functions: nothing here reads a cloud, the store or the time."""
