"""Finds the files that belong together, because they share an id, a request or a trace.

Joins the files of an agent that writes one for each subagent, and names its parent there.

Joins files that hold some of the same requests: copies, forks, and a session's several forms.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Self, TypeVar

from msgspec import structs

from ci_bench.core.session import Session, Spend, ToolCall, requests_in
from ci_bench.parsing.reader import Part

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


class Nested(Part):
    parent_id: str | None

    @classmethod
    def join(cls, parts: Sequence["Nested"]) -> Iterator[Session]:
        # Of two copies of one session, the one that got further stays.
        by_id = {part.session.id: part for part in sorted(parts, key=lambda part: part.session.usage.total)}
        roots = {id: part.session for id, part in by_id.items() if part.parent_id not in by_id or part.parent_id == id}
        for id, part in by_id.items():
            lineage = [id]
            while lineage[-1] not in roots and len(lineage) <= len(by_id):
                lineage.append(by_id[lineage[-1]].parent_id or "")
            root_id = lineage[-1]
            if root_id not in roots:  # the parents form a circle
                yield part.session
            elif root_id != id:
                roots[root_id] = _with_subagent(roots[root_id], part.session, depth=len(lineage) - 1)
        yield from map(with_subagents_counted, roots.values())


def _with_subagent(root: Session, subagent: Session, depth: int) -> Session:
    spend = [*(root.spend or ()), *(structs.replace(item, subagent_share=1) for item in subagent.spend or ())]
    calls = [structs.replace(call, lane=subagent.id) for call in subagent.tools or ()]
    return structs.replace(
        root,
        spend=spend,
        model_calls=len(spend),
        tools=[*(root.tools or ()), *calls],
        conversations=root.conversations + subagent.conversations,
        earlier_ids=root.earlier_ids | {subagent.id},
        subagents=(root.subagents or 0) + (subagent.subagents or 0),
        notes=root.notes | subagent.notes,
        depth=max(root.depth or 0, depth),
    )


def with_subagents_counted(root: Session) -> Session:
    started, with_a_file = root.subagents or 0, len(root.earlier_ids)
    if started > with_a_file:
        return structs.replace(root, notes=root.notes | {"subagents_missing"})
    return structs.replace(root, subagents=with_a_file)


class Overlapping(Part):
    """Its keys are the same in every file that has the request or the call."""

    requests: dict[str, Spend]
    calls: dict[str, ToolCall]

    @classmethod
    def join(cls, parts: list[Self]) -> Iterable[Session]:
        return [_united(group) for group in groups_sharing_a_key(parts, lambda part: part.requests)]


def _start_of(part: Part) -> float:
    """For sorting. A part without a date comes last."""
    if part.session.started_at is None:
        return float("inf")
    return part.session.started_at.timestamp()


def _united(group: Sequence[Overlapping]) -> Session:
    """The fullest part gives the details. The earliest gives the id, which so stays the same as the files grow."""
    if len(group) == 1:
        return group[0].session
    group = sorted(group, key=lambda part: (len(part.requests), part.session.outcome == "ok"))
    requests = {key: request for part in group for key, request in part.requests.items()}
    calls = {key: call for part in group for key, call in part.calls.items()}
    fullest = group[-1].session
    earliest = min(group, key=lambda part: (_start_of(part), part.session.id)).session
    return structs.replace(
        fullest,
        id=earliest.id,
        earlier_ids=frozenset(part.session.id for part in group) - {earliest.id},
        spend=list(requests.values()),
        model_calls=requests_in(requests.values()),
        tools=list(calls.values()) or fullest.tools,
        notes={note for part in group for note in part.session.notes},
    )
