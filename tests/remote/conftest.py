import pytest

from tests.lab import Lab


@pytest.fixture
def lab():
    with Lab() as lab:
        yield lab
