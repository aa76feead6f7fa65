"""Short ways to read a fleet file, or to see it refused."""

from pathlib import Path

import pytest

from provisioner.errors import InputError
from provisioner.spec import FleetSpec

FILES = Path(__file__).with_name("files")
FLEETS = sorted((Path(__file__).parents[2] / "fleets").glob("*.yaml"))
OUR_FILES = [*FLEETS, *sorted(FILES.glob("*.yaml"))]


def fleet(text):
    """A two-node fleet with these further keys, which start on line 2."""
    return FleetSpec.from_yaml(f"nodes: 2\n{text}")


def refusal(read, *args, **keys):
    with pytest.raises(InputError) as caught:
        read(*args, **keys)
    return str(caught.value)
