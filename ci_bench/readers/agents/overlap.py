"""Joins files that hold some of the same requests: copies, forks, and a session's several forms."""

from collections.abc import Iterable, Sequence
from typing import Self

from msgspec import structs

from ci_bench.model.session import Session, Spend, ToolCall, requests_in
from ci_bench.readers.format import Part
from ci_bench.readers.grouping import groups_sharing_a_key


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
