"""Fleets on AWS: EC2 cluster placement groups with EFA."""

from provisioner_aws.compute import AwsCompute
from provisioner_aws.config import AwsConfig

__all__ = ["AwsCompute", "AwsConfig"]
