"""One line of the simulated cloud's ledger."""

from dataclasses import dataclass, field
from typing import Any

from provisioner.models import InstanceStatus, Scope


@dataclass
class Record:
    """A resource, from its creation until it is gone. What it is at a moment follows from times."""

    kind: str
    name: str
    scope: Scope
    labels: dict[str, str] = field(default_factory=dict)
    token: str = ""
    charges: dict[str, float] = field(default_factory=dict)
    """What it draws from each quota, until it is gone."""
    uses: list[str] = field(default_factory=list)
    """The ids of the resources that cannot be deleted before it is gone."""
    data: dict[str, Any] = field(default_factory=dict)
    """Whatever a front end needs to remember."""
    domain: str = ""
    instance_type: str = ""
    spot: bool = False
    price: float = 0.0

    # The cloud fills in the rest.
    id: str = ""
    index: int = 0
    private_ip: str | None = None
    public_ip: str | None = None
    starved: bool = False
    """It was accepted without room, and fails at `ready_at`."""
    created_at: float = 0.0
    ready_at: float = 0.0
    stopped_at: float | None = None
    deleted_at: float | None = None
    gone_at: float | None = None
    reads: int = 0
    """How many listings there have been since it was made, or since it went."""

    def status(self, at: float) -> InstanceStatus:
        if self.gone_at is not None and at >= self.gone_at:
            return "terminated"
        if self.deleted_at is not None and at >= self.deleted_at:
            return "terminating"
        if self.stopped_at is not None and at >= self.stopped_at:
            return "stopped"
        if at < self.ready_at:
            return "starting"
        return "failed" if self.starved else "running"

    def cost(self, at: float) -> float:
        """What it has billed, which it does only while it runs."""
        end = min(time for time in (at, self.stopped_at, self.deleted_at) if time is not None)
        return 0.0 if self.starved else self.price * max(0.0, end - self.ready_at) / 3600
