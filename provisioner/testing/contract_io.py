"""Catching I/O in a method that promises none."""

import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# A client that keeps its connection in another thread, as gRPC's do, is caught waiting for it.
_WAITS = {("threading", "wait"), ("threading", "join"), ("selectors", "select")}
_CALLS = {("subprocess", "__init__"), ("provisioner.testing.cloud", "call")}


@contextmanager
def no_io(method: str) -> Iterator[None]:
    """Fail if this thread uses a socket, starts a process or waits.

    A profile function sees more than an audit hook, which misses a connection that is kept open.
    """
    seen: list[str] = []

    def watch(frame: FrameType, event: str, callee: object) -> None:
        where = (frame.f_globals.get("__name__", ""), frame.f_code.co_name)
        on_socket = isinstance(getattr(callee, "__self__", None), socket.socket)
        if (event == "c_call" and on_socket) or (event == "call" and where in _WAITS | _CALLS):
            seen.append(".".join(where))

    previous = sys.getprofile()
    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(previous)
    assert not seen, f"{method} must do no I/O, but did in {seen[0]}"
