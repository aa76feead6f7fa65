"""Running blocking calls side by side."""

import queue
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def concurrently(
    call: Callable[[T], R], items: Iterable[T], *, limit: int = 16, timeout: float | None = None
) -> list[Future[R]]:
    """Call on every item, `limit` at a time, and return the outcomes in order.

    A call that outlasts `timeout` is abandoned, and its future is not done. The threads are
    daemons, unlike an executor's, so that a cloud that hangs cannot keep the process alive.
    """
    jobs: list[tuple[T, Future[R]]] = [(item, Future()) for item in items]
    waiting: queue.SimpleQueue[tuple[T, Future[R]]] = queue.SimpleQueue()
    for job in jobs:
        waiting.put(job)
    deadline = None if timeout is None else time.monotonic() + timeout

    def work() -> None:
        while deadline is None or time.monotonic() < deadline:
            try:
                item, future = waiting.get_nowait()
            except queue.Empty:
                return
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call(item))
                except BaseException as error:
                    future.set_exception(error)
                    if not isinstance(error, Exception):
                        raise_later.append(error)
                        return

    raise_later: list[BaseException] = []
    futures = [future for _, future in jobs]
    workers = min(limit, len(jobs))
    if workers <= 1 and timeout is None:
        work()
    else:
        threads = [threading.Thread(target=work, daemon=True) for _ in range(workers)]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join(None if deadline is None else max(0, deadline - time.monotonic()))
        except KeyboardInterrupt:
            # The caller is about to undo this work, so none of it may still be under way.
            wait([future for future in futures if not future.cancel()], timeout and 0)
            raise
    if raise_later:
        raise raise_later[0]
    return futures
