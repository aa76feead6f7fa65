"""A fixture for the conftest.py of tests that load the cloud SDKs."""

import gc

import pytest


@pytest.fixture(autouse=True)
def rare_collections():
    """The SDKs hold a million objects, and the collector would walk them again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(50_000, 20, 100)
    yield
    gc.set_threshold(*usual)
