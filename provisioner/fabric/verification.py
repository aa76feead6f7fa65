"""The outcome of a proof."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal

from provisioner.fabric.words import counted

if TYPE_CHECKING:
    from provisioner.fabric.nccl_run import Run
    from provisioner.fabric.references import Floor
    from provisioner.fabric.topology import Fabric

Verdict = Literal["pass", "fail", "undecided"]
Status = Literal["pass", "fail", "undecided", "skipped"]

_SHOWN = 8


@dataclass(frozen=True)
class Suspect:
    """A node (one rank), or the path between two."""

    ranks: tuple[int, ...]
    reason: str
    replaceable: bool = True
    """False if the cause may lie outside the machine, or if deleting it would destroy work."""

    @property
    def subject(self) -> str:
        return f"{'node' if len(self.ranks) == 1 else 'link'} {'-'.join(map(str, self.ranks))}"

    def __str__(self) -> str:
        return f"{self.subject}: {self.reason}"


@dataclass(frozen=True)
class Check:
    """`skipped` does not apply here. `undecided` applies, but could not be carried out."""

    name: str
    status: Status
    detail: str
    suspects: tuple[Suspect, ...] = ()

    @classmethod
    def of(cls, name: str, suspects: Sequence[Suspect], *, otherwise: str) -> Check:
        """A failure if there are suspects, else a pass whose detail is `otherwise`."""
        if not suspects:
            return cls(name, "pass", otherwise)
        return cls(name, "fail", f"{counted(len(suspects), 'suspect')}", tuple(suspects))


@dataclass(frozen=True)
class Measurement:
    """The bandwidth of one link in one direction. Without a result, `gbps` is 0."""

    source: int
    target: int
    port: str
    """The sender's device or interface."""
    tool: str
    gbps: float
    slow: bool


@dataclass(frozen=True)
class Layer:
    name: str
    checks: tuple[Check, ...]
    measurements: tuple[Measurement, ...] = ()
    runs: tuple[Run, ...] = ()
    floor: Floor | None = None
    """The bus bandwidth that its runs were held to."""

    @property
    def failed(self) -> bool:
        return any(check.status == "fail" for check in self.checks)


@dataclass(frozen=True)
class Verification:
    """`subject` is the fleet's name. `fabric` is None for a log, or if a node gave no facts."""

    subject: str
    layers: tuple[Layer, ...]
    ranks: tuple[int, ...] = ()
    fabric: Fabric | None = None

    @property
    def checks(self) -> list[Check]:
        return [check for layer in self.layers for check in layer.checks]

    @property
    def verdict(self) -> Verdict:
        statuses = {check.status for check in self.checks}
        return "fail" if "fail" in statuses else "undecided" if "undecided" in statuses else "pass"

    @property
    def suspects(self) -> list[Suspect]:
        return [suspect for check in self.checks for suspect in check.suspects]

    @property
    def blamed_nodes(self) -> list[int]:
        """The ranks that are worth replacing.

        A fault that every node has comes from the image or the offer, so it blames none.
        """
        blamed: set[int] = set()
        for check in self.checks:
            nodes = {s.ranks[0]: s for s in check.suspects if len(s.ranks) == 1}
            if len(self.ranks) == 1 or len(nodes) < len(self.ranks):
                blamed |= {rank for rank, suspect in nodes.items() if suspect.replaceable}
        return sorted(blamed)

    @property
    def measurements(self) -> list[Measurement]:
        return [measurement for layer in self.layers for measurement in layer.measurements]

    @property
    def runs(self) -> list[Run]:
        return [run for layer in self.layers for run in layer.runs]

    def summary(self) -> str:
        """The verdict, and each check that stands in the way of a pass."""
        outcome = {"pass": "passed", "fail": "failed", "undecided": "is undecided"}[self.verdict]
        lines = [f"The proof of {self.subject} {outcome}."]
        for check in self.checks:
            if check.status in ("fail", "undecided"):
                lines.append(f"  {check.name} ({check.status}): {check.detail}")
                lines += [f"    {suspect}" for suspect in check.suspects[:_SHOWN]]
                if len(check.suspects) > _SHOWN:
                    lines.append(f"    and {len(check.suspects) - _SHOWN} more")
        return "\n".join(lines)

    def to_html(self) -> str:
        """A page of evidence that needs no other file and no network."""
        from provisioner.fabric.report import page

        return page(self)

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "suspects": [{"ranks": list(s.ranks), "reason": s.reason} for s in self.suspects],
            "blamed_nodes": self.blamed_nodes,
            "checks": [
                {"layer": layer.name, "name": c.name, "status": c.status, "detail": c.detail}
                for layer in self.layers
                for c in layer.checks
            ],
            "measurements": [asdict(measurement) for measurement in self.measurements],
            "runs": [run.to_json() for run in self.runs],
        }
