"""Finds the files that belong together, because they share an id, a request or a trace."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def groups_sharing_a_key(items: Sequence[T], keys_of: Callable[[T], Iterable[Hashable]]) -> list[list[T]]:
    """Items are in one group if shared keys lead from one to the other."""
    if len(items) == 1:
        return [list(items)]
    groups = Groups(len(items))
    first_with_key: dict[Hashable, int] = {}
    for index, item in enumerate(items):
        for other in {first_with_key.setdefault(key, index) for key in keys_of(item)}:
            groups.unite(index, other)
    return [[items[index] for index in group] for group in groups.all()]


class Groups:
    """Disjoint sets of the numbers below `count`."""

    def __init__(self, count: int) -> None:
        self._leaders = list(range(count))

    def unite(self, one: int, other: int) -> None:
        self._leaders[self._leader(one)] = self._leader(other)

    def all(self) -> list[list[int]]:
        members = defaultdict(list)
        for index in range(len(self._leaders)):
            members[self._leader(index)].append(index)
        return list(members.values())

    def _leader(self, index: int) -> int:
        while self._leaders[index] != index:
            self._leaders[index] = self._leaders[self._leaders[index]]
            index = self._leaders[index]
        return index
