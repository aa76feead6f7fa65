"""Writes that end in an operation: waiting for them, and making and deleting named things."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import NAMESPACE_OID, uuid4, uuid5

from provisioner import (
    BackendError,
    InvalidError,
    PlacementGroup,
    SideResource,
    ThrottledError,
    TransientError,
    persist,
    poll,
)
from provisioner_gcp import errors
from provisioner_gcp.errors import AlreadyExistsError, NotFoundError
from provisioner_gcp.marks import Marks
from provisioner_gcp.names import leaf

if TYPE_CHECKING:
    from google.cloud.compute_v1 import Operation

    from provisioner_gcp.client import Client

T = TypeVar("T")

_DEADLINE = 600
_LONGEST_WAIT = 150  # The server holds a `wait` for about two minutes.


def is_done(operation: Operation) -> bool:
    return bool(operation.status == type(operation).Status.DONE)


def error_entries(operation: Operation) -> list[errors.Entry]:
    """`DONE` may be a failure, and not every failure has an HTTP status."""
    entries: list[errors.Entry] = [
        type(entry).to_dict(entry, preserving_proto_field_name=False)
        for entry in operation.error.errors
    ]
    if not entries and (status := operation.http_error_status_code) >= 400:
        return [{"code": f"HTTP {status}", "message": operation.http_error_message}]
    return entries


def outcome(client: Client, project: str, operation: Operation) -> BackendError | None:
    """Wait for the end, and return why it failed, if it did."""
    wait: Callable[..., Operation] = client.global_operations.wait
    place = {}
    if operation.zone:
        wait, place = client.zone_operations.wait, {"zone": leaf(operation.zone)}
    elif operation.region:
        wait, place = client.region_operations.wait, {"region": leaf(operation.region)}

    def ended() -> Operation | None:
        seen = client.call(
            wait, project=project, operation=operation.name, timeout=_LONGEST_WAIT, **place
        )
        return seen if is_done(seen) else None

    # `wait` may return at once, so the loop needs its pause.
    entries = error_entries(_await(client, ended, f"The end of {operation.name}", _DEADLINE))
    return errors.from_entries(entries) if entries else None


def create(
    client: Client,
    resource: PlacementGroup | SideResource,
    insert: Callable[[str], Operation],
    read: Callable[[], Any],
) -> None:
    """Make a named resource once. `insert` takes a request id, and `read` gets the resource."""
    request_id = resource.token or str(uuid4())

    def attempt() -> TransientError | None:
        nonlocal request_id
        try:
            error = outcome(client, resource.scope.account, insert(request_id))
        except ThrottledError:
            raise
        except TransientError as doubt:
            return doubt  # For the engine to retry: it must know that something may exist.
        if error:
            # The old id would bring this failure back. The chain is the same after a crash.
            request_id = str(uuid5(NAMESPACE_OID, request_id))
            raise error
        return None

    try:
        if doubt := persist(attempt, client.clock):
            raise doubt
    except AlreadyExistsError:
        marks = Marks.parse(read_back(client, read).description)
        if marks is None or marks.ownership != resource.ownership:
            raise InvalidError(f"{resource.name} exists already and is not this fleet's") from None


def read_back(client: Client, read: Callable[[], Any]) -> Any:
    """Read what is known to exist, which may not be visible yet."""

    def visible() -> Any:
        with suppress(NotFoundError):
            return persist(read, client.clock)

    return _await(client, visible, "What was just made", 60)


def delete(client: Client, method: Callable[..., Operation], project: str, **request: str) -> None:
    """Wait for the end, because "in use" may be the operation's answer and not the request's."""
    with suppress(NotFoundError):
        operation = client.call(method, project=project, **request)
        if error := outcome(client, project, operation):
            raise error


def _await(client: Client, look: Callable[[], T | None], what: str, timeout: float) -> T:
    """A write was accepted, so no failure from here on may pass for "nothing was made"."""
    try:
        found = poll(look, client.clock, timeout=timeout, interval=0.25)
    except BackendError as error:
        if type(error) is TransientError:
            raise
        raise TransientError(f"{what} cannot be read: {error}") from error
    if found is None:
        raise TransientError(f"{what} was not seen within {timeout:g} s")
    return found
