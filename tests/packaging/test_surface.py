"""What is public is promised for good, so a change to it must be made twice."""

from importlib import import_module

import pytest

PUBLIC = {
    "provisioner": """
        Provisioner AsyncProvisioner Cluster FleetSpec judge_nccl_log
        Attempt Fleet Leftover Node Plan Sweep
        Event AttemptEnded AttemptStarted Notice ResourceChanged
        ProvisionerError BusyError CancelledError CleanupError InputError NodeError NotPlacedError
        StoreError UnknownFleetError UnprovenError
        BackendError AddressQuotaError DeniedError InUseError InvalidError NoCapacityError
        QuotaError ThrottledError TransientError
        Compute BackendConfig BackendData Capabilities Clock Failure Finding Gpu Instance
        InstanceConfig InstanceType Inventory Offer Ownership PlacementGroup Quota Requirements
        Scope Selector SideResource persist poll
    """,
    "provisioner.testing": "ComputeContract FakeClock SimulatedCloud SimulatedCompute make_offer",
    "provisioner_nebius": "NebiusCompute NebiusConfig",
    "provisioner_aws": "AwsCompute AwsConfig",
    "provisioner_gcp": "GcpCompute GcpConfig",
    "provisioner_ssh": "SshCompute SshConfig",
    "provisioner_slurm": "SlurmCompute SlurmConfig",
}


@pytest.mark.parametrize("package", PUBLIC)
def test_these_names_and_no_others_are_exported(package):
    module = import_module(package)
    assert sorted(module.__all__) == sorted(PUBLIC[package].split())
    assert [getattr(module, name).__name__ for name in module.__all__] == list(module.__all__)
