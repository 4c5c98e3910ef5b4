"""The retry loop for HTTP, git and PostgreSQL."""

import time
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")
_Error = TypeVar("_Error", bound=Exception)


def retry(
    action: Callable[[], _Result],
    on: type[_Error] | tuple[type[_Error], ...],
    pause_after: Callable[[_Error, int], float | None],
) -> _Result:
    """Calls `action` again each time that it raises one of the errors in `on`.

    `pause_after` gets the error and the number of tries so far. It returns the seconds to wait before the next try,
    or None to raise the error.
    """
    tries = 0
    while True:
        try:
            return action()
        except on as error:
            tries += 1
            pause = pause_after(error, tries)
            if pause is None:
                raise
        time.sleep(pause)
