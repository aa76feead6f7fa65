"""Listing the nodes of a race, so that a slow cloud holds up only its own racers."""

from collections.abc import Collection
from concurrent.futures import Future, wait
from functools import partial

from provisioner.engine.clouds import Clouds
from provisioner.engine.resources.observe import (
    Listing,
    Observation,
    observe,
    store_listing,
    take_listing,
)
from provisioner.store import Ledger
from provisioner.store.records import NodeEntry
from provisioner.util.threads import in_background

WAIT_FOR_ALL = 2
"""Seconds, on the wall clock, after which a poll goes on with the clouds that have answered."""


class Listings:
    """Keeps one listing under way for each cloud. A late answer is used by a later poll."""

    def __init__(self, ledger: Ledger, clouds: Clouds) -> None:
        self._ledger = ledger
        self._clouds = clouds
        self._under_way: dict[str, Future[Listing]] = {}

    @property
    def late(self) -> set[str]:
        """The backends that have not answered their last listing."""
        return set(self._under_way)

    def observe(self, backends: Collection[str]) -> dict[str, Observation]:
        """Store what these backends list, and return the observation of each that answered."""
        ledger, clouds = self._ledger, self._clouds
        if len(backends) == 1:
            return dict.fromkeys(backends, observe(ledger, clouds, instances_only=True))
        for name in set(backends) - self._under_way.keys():
            nodes = [n for n in ledger.all(NodeEntry) if n.resource.scope.backend == name]
            take = partial(take_listing, ledger, clouds, nodes, instances_only=True)
            self._under_way[name] = in_background(take)
        wait(self._under_way.values(), WAIT_FOR_ALL)
        answered = [name for name, listing in self._under_way.items() if listing.done()]
        return {
            name: store_listing(ledger, clouds, self._under_way.pop(name).result())
            for name in answered
        }
