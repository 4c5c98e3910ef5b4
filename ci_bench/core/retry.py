"""The retry loop for HTTP, git and PostgreSQL."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

_Result = TypeVar("_Result")
_Error = TypeVar("_Error", bound=Exception)

max_wait_seconds: ContextVar[float | None] = ContextVar("max_wait_seconds", default=None)


@contextmanager
def waiting_at_most(seconds: float) -> Iterator[None]:
    """Limits how long a failing request is retried, and how long a lock is awaited. Slow work is not cut off."""
    token = max_wait_seconds.set(seconds)
    try:
        yield
    finally:
        max_wait_seconds.reset(token)


def retry(
    action: Callable[[], _Result],
    on: type[_Error] | tuple[type[_Error], ...],
    pause_after: Callable[[_Error, int], float | None],
) -> _Result:
    """Calls `action` again each time that it raises one of the errors in `on`.

    `pause_after` gets the error and the number of tries so far. It returns the seconds to wait before the next try,
    or None to raise the error.
    """
    tries, deadline = 0, time.monotonic() + (max_wait_seconds.get() or math.inf)
    while True:
        try:
            return action()
        except on as error:
            tries += 1
            pause = pause_after(error, tries)
            if pause is None or time.monotonic() + pause > deadline:
                raise
        time.sleep(pause)
