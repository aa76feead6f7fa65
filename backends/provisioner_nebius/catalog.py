"""The platforms that Nebius sells, as shipped in catalog.json and extended by the config."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.resources import files
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, field_validator

from provisioner import Gpu, InstanceType

_PRESET = re.compile(r"(?:(\d+)gpu-)?(\d+)vcpu-(\d+)gb")
_CLUSTER_GPUS = 8
_PORT_GBPS = 400  # There is one InfiniBand port for each GPU.


class Platform(BaseModel):
    """A kind of machine. The three rates are in US dollars, and add up to a preset's price."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    gpu: str | None = None
    gpu_memory_gb: float = Field(default=0, ge=0)
    compute_capability: tuple[int, int] | None = None
    gpu_hour: float = Field(default=0, ge=0)
    cpu_hour: float = Field(default=0, ge=0)
    gib_hour: float = Field(default=0, ge=0)
    presets: tuple[str, ...] = ()
    regions: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Its InfiniBand fabrics, which may be none, in each region that has it."""

    @field_validator("presets")
    @classmethod
    def _tell_their_size(cls, presets: tuple[str, ...]) -> tuple[str, ...]:
        for preset in presets:
            if not _PRESET.fullmatch(preset):
                raise ValueError(f"{preset!r} is not a preset such as 8gpu-128vcpu-1600gb")
        return presets


@dataclass(frozen=True)
class Machine:
    """One preset of one platform."""

    platform: str
    preset: str
    facts: Platform
    gpus: int
    cpus: int
    memory_gb: int

    @classmethod
    def of(cls, platform: str, preset: str, facts: Platform) -> Self:
        size = _PRESET.fullmatch(preset)
        assert size
        return cls(platform, preset, facts, *map(int, size.groups("0")))

    @property
    def price(self) -> float | None:
        rates = self.facts
        price = self.gpus * rates.gpu_hour + self.cpus * rates.cpu_hour
        return round(price + self.memory_gb * rates.gib_hour, 4) or None

    @property
    def gpu_quota(self) -> str:
        return "compute.instance.gpu." + self.platform.removeprefix("gpu-").partition("-")[0]

    def fabrics(self, region: str) -> tuple[str, ...]:
        return self.facts.regions[region] if self.gpus == _CLUSTER_GPUS else ()

    def instance_type(self, *, on_fabric: bool) -> InstanceType:
        gpu = Gpu(
            name=self.facts.gpu or self.platform,
            count=self.gpus,
            memory_gb=self.facts.gpu_memory_gb,
            compute_capability=self.facts.compute_capability,
        )
        return InstanceType(
            name=f"{self.platform} {self.preset}",
            cpus=self.cpus,
            memory_gb=self.memory_gb,
            gpu=gpu if self.gpus else None,
            interconnect="infiniband" if on_fabric else "ethernet",
            fabric_ports=self.gpus if on_fabric else 0,
            port_gbps=_PORT_GBPS if on_fabric else None,
        )


class Catalog:
    def __init__(self, extra: Mapping[str, Platform]) -> None:
        shipped = json.loads(files(__package__).joinpath("catalog.json").read_text())
        self._platforms = {name: Platform(**facts) for name, facts in shipped["platforms"].items()}
        for name, facts in extra.items():
            self._platforms[name] = _extended(self._platforms.get(name, Platform()), facts)

    def regions(self) -> list[str]:
        return list(dict.fromkeys(r for facts in self._platforms.values() for r in facts.regions))

    def machines(self, region: str) -> Iterator[Machine]:
        for name, facts in self._platforms.items():
            if region in facts.regions:
                yield from (Machine.of(name, preset, facts) for preset in facts.presets)


def _extended(base: Platform, extra: Platform) -> Platform:
    """Presets, regions and fabrics are added, and whatever else is given is replaced."""
    changes = extra.model_dump(exclude_unset=True)
    changes["presets"] = tuple(dict.fromkeys(base.presets + extra.presets))
    changes["regions"] = base.regions | {
        region: tuple(dict.fromkeys(base.regions.get(region, ()) + fabrics))
        for region, fabrics in extra.regions.items()
    }
    return base.model_copy(update=changes)
