"""Calls to one account, region by region."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from provisioner import (
    BackendError,
    Clock,
    DeniedError,
    Scope,
    ThrottledError,
    TransientError,
    persist,
)
from provisioner_aws.config import AwsConfig

if TYPE_CHECKING:
    from provisioner_aws.sdk import Sdk

T = TypeVar("T")
Json = dict[str, Any]

BACKEND = "aws"
DEFAULT_REGION = "us-east-1"
SETTLE_TIME = 120
"""How long EC2 may go on denying that something new exists."""


@dataclass(frozen=True)
class Region:
    name: str
    sdk: Sdk
    clock: Clock

    def once(self, action: str, **params: Any) -> Json:
        """For a create, whose caller must decide whether it is safe to repeat."""
        return self.sdk.send(self.name, action, params)

    def call(self, action: str, **params: Any) -> Json:
        return persist(lambda: self.once(action, **params), self.clock)

    def rows(self, action: str, key: str, **params: Any) -> list[Any]:
        """What is under `key` on every page."""
        rows = []
        while True:
            page = self.call(action, **params)
            rows += page.get(key, [])
            if not page.get("NextToken"):
                return rows
            params["NextToken"] = page["NextToken"]

    def is_recent(self, moment: float | None) -> bool:
        return moment is not None and self.clock.now() - moment < SETTLE_TIME

    @contextmanager
    def awaiting(self, code: str, made_at: float | None) -> Iterator[None]:
        """Just after a thing was made, a refusal that it does not exist means "not yet"."""
        try:
            yield
        except BackendError as error:
            if error.code == code and self.is_recent(made_at):
                raise ThrottledError(str(error), code=code) from None
            raise


class Account:
    """Whoever the credentials belong to. Nothing is loaded before it is needed."""

    def __init__(self, config: AwsConfig, clock: Clock) -> None:
        self.config = config
        self._clock = clock
        self._sdk: Sdk | None = None
        self._identity: Json | None = None
        self._lock = threading.Lock()

    def region(self, name: str) -> Region:
        return Region(name, self._started(), self._clock)

    def region_names(self) -> tuple[str, ...]:
        names = self.config.regions or (self._started().default_region or DEFAULT_REGION,)
        return tuple(dict.fromkeys(names))

    def identity(self, region: str) -> Json:
        if self._identity is None:
            self._identity = self.region(region).call("sts:GetCallerIdentity")
        return self._identity

    def scope(self, region: str) -> Scope:
        return Scope(backend=BACKEND, account=self.identity(region)["Account"], region=region)

    def enter(self, scope: Scope) -> Region:
        """Under another account's keys, EC2 would answer that all of our resources are gone."""
        ours = self.scope(scope.region).account
        if scope.account not in ("", ours):
            raise DeniedError(
                f"the credentials are those of account {ours}, not of account {scope.account}"
            )
        return self.region(scope.region)

    def close(self) -> None:
        if self._sdk:
            self._sdk.close()

    def _started(self) -> Sdk:
        with self._lock:
            if self._sdk is None:
                from provisioner_aws.sdk import Sdk

                self._sdk = Sdk(self.config)
            return self._sdk


def filters(wanted: dict[str, str | Sequence[str]]) -> list[Json]:
    return [
        {"Name": name, "Values": [values] if isinstance(values, str) else list(values)}
        for name, values in wanted.items()
    ]


def chunks(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


@contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    try:
        yield
    except BackendError as error:
        if error.code not in codes:
            raise


@contextmanager
def in_doubt(name: str) -> Iterator[None]:
    """Around a look for what a create may have made, so that no refusal passes for "nothing"."""
    try:
        yield
    except BackendError as error:
        if type(error) is TransientError:
            raise
        raise TransientError(f"cannot tell whether {name} exists: {error}") from None
