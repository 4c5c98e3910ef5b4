"""The callback through which slow work reports its progress. Only the command line shows it."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

T = TypeVar("T")


class Progress(Protocol):
    def __call__(self, items: Iterable[T], total: int, description: str, /) -> Iterable[T]: ...


def no_progress(items: Iterable[T], total: int, description: str, /) -> Iterable[T]:
    return items
