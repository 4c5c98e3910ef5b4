"""What the command line takes from the machine that it runs on: its cores and its terminal."""

import os
import shutil
import sys
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")
_WORTH_A_BAR = 20


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def terminal_is_narrower_than(columns: int) -> bool:
    return sys.stdout.isatty() and shutil.get_terminal_size().columns < columns


def progress_bar(items: Iterable[T], total: int, doing: str, /) -> Iterable[T]:
    if total < _WORTH_A_BAR or not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, doing, total, console=Console(stderr=True), transient=True)
