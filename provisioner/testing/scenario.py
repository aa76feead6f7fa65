"""A scenario file: the shortages and faults for `--simulate` to rehearse."""

from typing import Annotated, Literal

from pydantic import Field

from provisioner import errors
from provisioner.models import Model
from provisioner.spec import Duration
from provisioner.testing.cloud import SimulatedCloud

_Count = Annotated[int, Field(ge=0)]
_Rate = Annotated[float, Field(ge=0, le=1)]
_ERRORS = {
    "capacity": errors.NoCapacityError,
    "quota": errors.QuotaError,
    "denied": errors.DeniedError,
    "invalid": errors.InvalidError,
    "transient": errors.TransientError,
    "throttled": errors.ThrottledError,
}
_OPERATIONS = {
    "offers": ("get_offers",),
    "create_group": ("create_placement_group",),
    "delete_group": ("delete_placement_group",),
    "launch": ("create_instance", "create_instances"),
    "terminate": ("terminate_instances",),
    "list": ("list_resources",),
    "any": ("*",),
}


class Fault(Model):
    operation: Literal[
        "offers", "create_group", "delete_group", "launch", "terminate", "list", "any"
    ]
    error: Literal["capacity", "quota", "denied", "invalid", "transient", "throttled"]
    times: _Count | None = None


class Scenario(Model):
    """The keys that `SimulatedCloud` also has mean the same as there."""

    speed: Annotated[float, Field(gt=0, le=10_000)] = 20
    """How many times faster than the wall clock its time runs."""
    advice: bool = False
    """Whether offers tell the true capacity and quotas."""
    preempt: _Count = 0
    """How many running nodes stop as the command starts, newest first."""
    faults: tuple[Fault, ...] = ()

    capacity: dict[str, _Count] = Field(default_factory=dict)
    quotas: dict[str, _Count] = Field(default_factory=dict)
    boot_time: Duration = 30
    delete_time: Duration = 10
    shortage_delay: Duration | None = None
    latency: Duration = 0
    listing_lag: Duration = 0
    throttle_rate: _Rate = 0
    lost_reply_rate: _Rate = 0
    seed: int = 0

    def stage(self, cloud: SimulatedCloud) -> None:
        for name, value in self:
            if name in SimulatedCloud.__dataclass_fields__:
                setattr(cloud, name, value)
        cloud.random.seed(self.seed)
        for fault in self.faults:
            error = _ERRORS[fault.error](f"the scenario's {fault.error} error on {fault.operation}")
            for operation in _OPERATIONS[fault.operation]:
                cloud.fail(operation, error, times=fault.times)
        now = cloud.clock.now()
        running = [node for node in cloud.ledger("instance") if node.status(now) == "running"]
        for node in running[::-1][: self.preempt]:
            cloud.preempt(node.id)
