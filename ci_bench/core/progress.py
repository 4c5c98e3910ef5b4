"""How long work reports its progress; only the command line shows it."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

T = TypeVar("T")


class Progress(Protocol):
    def __call__(self, items: Iterable[T], total: int, doing: str, /) -> Iterable[T]: ...


def silent(items: Iterable[T], total: int, doing: str, /) -> Iterable[T]:
    return items
