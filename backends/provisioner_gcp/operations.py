"""Writes that end in an operation: waiting for them, and making and deleting named things."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from uuid import NAMESPACE_OID, uuid5

from provisioner import (
    BackendError,
    InvalidError,
    PlacementGroup,
    SideResource,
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

    try:
        # `wait` may return at once, so the loop needs its pause.
        end = poll(ended, client.clock, timeout=_DEADLINE, interval=0.25)
    except TransientError:
        raise
    except BackendError as error:
        # The write was accepted, so a refusal to tell must not pass for "nothing was made".
        raise TransientError(f"The end of {operation.name} is unknown: {error}") from error
    if end is None:
        raise TransientError(f"{operation.name} has not ended after {_DEADLINE} s")
    entries = error_entries(end)
    return errors.from_entries(entries) if entries else None


def create(
    client: Client,
    resource: PlacementGroup | SideResource,
    insert: Callable[[str], Operation],
    read: Callable[[], Any],
) -> None:
    """Make a named resource once. `insert` takes a request id, and `read` gets the resource."""
    request_id = resource.token or _next_id(resource.name)

    def attempt() -> None:
        nonlocal request_id
        error = outcome(client, resource.scope.account, insert(request_id))
        if error:
            # The old id would bring this failure back. The chain is the same after a crash.
            request_id = _next_id(request_id)
            raise error

    try:
        persist(attempt, client.clock)
    except AlreadyExistsError:
        marks = Marks.parse(read_back(client, read).description)
        if marks is None or marks.ownership != resource.ownership:
            raise InvalidError(f"{resource.name} exists already and is not this fleet's") from None


def read_back(client: Client, read: Callable[[], Any]) -> Any:
    """Read what is known to exist, which may not be visible yet."""

    def visible() -> Any:
        with suppress(NotFoundError):
            return persist(read, client.clock)

    try:
        found = poll(visible, client.clock, timeout=60)
    except TransientError:
        raise
    except BackendError as error:
        raise TransientError(f"It was made, but cannot be read: {error}") from error
    if found is None:
        raise TransientError("It was made, but is not visible yet.")
    return found


def delete(client: Client, method: Callable[..., Operation], project: str, **request: str) -> None:
    """Wait for the end, because "in use" may be the operation's answer and not the request's."""
    with suppress(NotFoundError):
        operation = client.call(method, project=project, **request)
        if error := outcome(client, project, operation):
            raise error


def _next_id(previous: str) -> str:
    return str(uuid5(NAMESPACE_OID, previous))
