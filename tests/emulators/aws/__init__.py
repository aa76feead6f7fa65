"""EC2, STS, SSM, Pricing and Service Quotas in front of the simulated cloud.

To serve another action, write a function under `@action("service:Name")` in one of the modules.
"""

from tests.emulators.aws.server import AwsEmulator

__all__ = ["AwsEmulator"]
