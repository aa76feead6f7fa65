import pytest

from tests.support.world import World


@pytest.fixture
def make_world(tmp_path):
    worlds = []

    def make(**options):
        worlds.append(World(tmp_path / str(len(worlds)), **options))
        return worlds[-1]

    yield make
    for world in worlds:
        world.close()


@pytest.fixture(params=["one by one", "batch"])
def world(request, make_world):
    return make_world(batch=request.param == "batch")
