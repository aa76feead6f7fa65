"""The machine types that we know how to wire, and what they cost."""

from __future__ import annotations

import json
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveInt, model_validator

from provisioner import Gpu, InstanceType, InvalidError
from provisioner_gcp.names import Name, Region, Zone, region_of

_BEST_EFFORT_LIMIT = 1500


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Fabric(_Entry):
    kind: Literal["tcpx", "tcpxo", "roce"]
    ports: PositiveInt
    port_gbps: float | None = None
    mtu: int


class Series(_Entry):
    """What the sizes of one kind of machine share."""

    disk_type: Name
    quota: str | None
    """None for a series that is not sold on demand."""
    spot_quota: str
    group_limits: dict[int, PositiveInt] = {}
    """The most VMs under one compact policy, for each `maxDistance` that the series allows."""
    fabric: Fabric | None = None
    zones: tuple[Zone, ...]

    def group_limit(self, max_distance: int | None) -> int | None:
        """None if the series does not allow that distance."""
        return self.group_limits.get(max_distance) if max_distance else _BEST_EFFORT_LIMIT


class Price(_Entry):
    standard: NonNegativeFloat | None = None
    spot: NonNegativeFloat | None = None


class Machine(_Entry):
    series: str
    cpus: PositiveInt
    memory_gb: float
    gpu: Gpu | None = None
    prices: dict[Region, Price] = {}

    def price(self, region: str, *, spot: bool) -> float | None:
        price = self.prices.get(region, Price())
        return price.spot if spot else price.standard


class Catalog(_Entry):
    date: str
    source: str
    series: dict[str, Series]
    machines: dict[Name, Machine]

    @classmethod
    def load(cls, additions: Mapping[str, Any]) -> Self:
        shipped = json.loads(files(__package__).joinpath("catalog.json").read_text("utf-8"))
        return cls.model_validate(_merge(shipped, additions))

    @model_validator(mode="after")
    def _every_machine_has_its_series(self) -> Self:
        for name, machine in self.machines.items():
            if machine.series not in self.series:
                raise ValueError(f"the series of {name} must be one of {', '.join(self.series)}")
        return self

    def regions(self, configured: tuple[str, ...] | None) -> tuple[str, ...]:
        """Those of the config, or else all of the catalogue's."""
        zones = (zone for series in self.series.values() for zone in series.zones)
        return tuple(dict.fromkeys(configured or map(region_of, zones)))

    def series_of(self, machine: str) -> Series:
        if machine not in self.machines:
            raise InvalidError(f"{machine} is not in the GCP catalogue")
        return self.series[self.machines[machine].series]

    def instance_type(self, name: str, *, wired: bool) -> InstanceType:
        """Unless it is `wired` for a cluster, a machine has one NIC and so no fabric."""
        machine, fabric = self.machines[name], self.series_of(name).fabric
        plain = InstanceType(
            name=name, cpus=machine.cpus, memory_gb=machine.memory_gb, gpu=machine.gpu
        )
        if not (wired and fabric):
            return plain
        return plain.replace(
            interconnect=fabric.kind, fabric_ports=fabric.ports, port_gbps=fabric.port_gbps
        )


def _merge(base: Any, additions: Any) -> Any:
    if not (isinstance(base, Mapping) and isinstance(additions, Mapping)):
        return additions
    return {**base, **{key: _merge(base.get(key), value) for key, value in additions.items()}}
