"""The contract's `refusals`, for any backend that has a simulated cloud behind it."""

from contextlib import contextmanager
from unittest.mock import patch

from provisioner import DeniedError, NoCapacityError, QuotaError, Requirements

H100 = Requirements(cluster=True, gpu_names=("H100",), gpu_count={"min": 8})
"""Machines that draw on a GPU quota, so that one can refuse them."""


def refusals_of(cloud, *, launch, quota):
    @contextmanager
    def denied():
        cloud.fail(launch, DeniedError("not allowed"), times=None)
        yield
        cloud.heal()

    return {
        NoCapacityError: patch.dict(cloud.capacity, {"*": 0}),
        QuotaError: patch.dict(cloud.quotas, {quota: 0}),
        DeniedError: denied(),
    }
