"""The `aws` entry of config.yaml."""

import re
from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from provisioner import BackendConfig
from provisioner_aws.catalog import Hardware

REGION = re.compile(r"[a-z]{2,4}(-[a-z]+)+-\d+")


def _like(pattern: re.Pattern[str] | str, example: str) -> Callable[[str], str]:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{value!r} should look like {example}")
        return value

    return check


_OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_Region = Annotated[str, AfterValidator(_like(REGION, "us-east-1"))]
_Vpc = Annotated[str, AfterValidator(_like(r"vpc-\w+", "vpc-0123456789abcdef0"))]
_Subnet = Annotated[str, AfterValidator(_like(r"subnet-\w+", "subnet-0123456789abcdef0"))]


class AwsConfig(BackendConfig):
    regions: Annotated[tuple[_Region, ...], _OneOrMore] = ()
    """Left out: those that the fleet file names, or else the profile's, or else us-east-1."""
    profile: str | None = None
    instance_credentials: bool = False
    """Fall back on the role of the EC2 instance that we run on, from its metadata address."""
    vpc: Annotated[tuple[_Vpc, ...], _OneOrMore] = ()
    """One for each region, in place of the default VPC."""
    subnets: Annotated[tuple[_Subnet, ...], _OneOrMore] = ()
    """The only subnets to use, of all regions together."""
    catalog: dict[str, Hardware] = Field(default_factory=dict)
    """Instance types to add to the shipped catalogue, or to replace in it."""
