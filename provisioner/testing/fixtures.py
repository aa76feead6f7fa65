"""pytest fixtures, registered when the package is installed.

Every pytest run in the environment loads this module, so it imports the rest only on use.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from provisioner import Provisioner
    from provisioner.testing import SimulatedCloud


@pytest.fixture
def simulated_cloud() -> SimulatedCloud:
    """An empty cloud with room for everything, on a clock that never really waits."""
    from provisioner.testing import SimulatedCloud

    return SimulatedCloud()


@pytest.fixture
def simulated_provisioner(
    simulated_cloud: SimulatedCloud, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Provisioner]:
    """A `Provisioner` that buys from `simulated_cloud` and keeps its state in a scratch folder."""
    from provisioner import Provisioner
    from provisioner.testing import SimulatedCompute

    home = tmp_path_factory.mktemp("provisioner")
    with Provisioner(
        backends=[SimulatedCompute(simulated_cloud)],
        home=home,
        database_url="",
        clock=simulated_cloud.clock,
    ) as provisioner:
        yield provisioner
