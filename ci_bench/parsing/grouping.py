"""Joins the files of one session: a tree of subagents, or copies and forks that hold some of the same requests."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Self, TypeVar

from msgspec import structs

from ci_bench.core.session import Session, Spend, ToolCall, count_requests
from ci_bench.parsing.reader import SessionPart

T = TypeVar("T")
P = TypeVar("P", bound=SessionPart)


class NestedPart(SessionPart):
    """A file from an agent that writes one per subagent. A subagent's file names its parent."""

    parent_id: str | None

    @classmethod
    def join(cls, parts: Sequence["NestedPart"]) -> Iterator[Session]:
        by_id = keep_largest_copies(parts, lambda part: part.session.usage.total)
        parents = {id: part.parent_id for id, part in by_id.items() if part.parent_id in by_id and part.parent_id != id}
        subagents: dict[str, list[Session]] = {id: [] for id in by_id if id not in parents}  # by root
        for id, part in by_id.items():
            path = path_to_root(id, parents.get)
            if path[-1] not in subagents:  # the parents form a cycle
                yield part.session
            elif len(path) > 1:
                subagents[path[-1]].append(as_subagent(part.session, lane=id, depth=len(path) - 1))
        for id, sessions in subagents.items():
            root = by_id[id].session
            joined = combine_sessions(root, [root, *sessions])
            joined.included_ids = frozenset(session.id for session in sessions)
            yield reconcile_subagent_count(joined)


class OverlappingPart(SessionPart):
    """A file that may repeat another's requests. A request or a call has the same key in every file."""

    requests: dict[str, Spend]
    calls: dict[str, ToolCall]

    @classmethod
    def join(cls, parts: list[Self]) -> Iterable[Session]:
        return [_merge_overlapping(group) for group in group_by_shared_keys(parts, lambda part: part.requests)]


def keep_largest_copies(parts: Iterable[P], size: Callable[[P], int | tuple[int, ...]]) -> dict[str, P]:
    """Indexes parts by session id. If a file was copied while it grew, the largest copy is kept."""
    return {part.session.id: part for part in sorted(parts, key=size)}


def group_invocations(parts: Iterable[P]) -> Iterable[list[P]]:
    """Groups parts by session id, dropping exact duplicates."""
    groups: dict[str, list[P]] = defaultdict(list)
    for part in parts:
        if part not in groups[part.session.id]:
            groups[part.session.id].append(part)
    return groups.values()


def path_to_root(id: str, find_parent: Callable[[str], str | None]) -> list[str]:
    """Returns the id, its parent's, and so on. The path ends at an id without a parent, or before a repeat."""
    path = {id: None}  # an ordered set
    while (parent := find_parent(id)) and parent not in path:
        path[parent] = None
        id = parent
    return list(path)


def as_subagent(session: Session, lane: str, depth: int) -> Session:
    """Marks the session's spend and calls as a subagent's, ready to be combined with its parent."""
    return structs.replace(
        session,
        spend=[structs.replace(item, subagent_share=1) for item in session.spend or ()],
        tools=[structs.replace(call, lane=lane + call.lane) for call in session.tools or ()],
        depth=depth,
    )


def combine_sessions(base: Session, sessions: Sequence[Session]) -> Session:
    """Adds up the sessions' work. The id, start, outcome and setup come from `base`."""
    model_calls = [session.model_calls for session in sessions]
    return structs.replace(
        base,
        ended_at=find_end(sessions),
        spend=[item for session in sessions for item in session.spend or ()],
        model_calls=None if None in model_calls else sum(filter(None, model_calls)),
        tools=[call for session in sessions for call in session.tools or ()],
        subagents=sum(session.subagents or 0 for session in sessions),
        depth=max(session.depth or 0 for session in sessions),
        conversations=[conversation for session in sessions for conversation in session.conversations],
        notes={note for session in sessions for note in session.notes},
    )


def find_end(sessions: Iterable[Session]) -> datetime | None:
    return max(filter(None, (session.ended_at for session in sessions)), default=None)


def reconcile_subagent_count(root: Session) -> Session:
    """Adds a note if more subagents were started than have a file. Otherwise, counts the files."""
    started, with_a_file = root.subagents or 0, len(root.included_ids)
    if started > with_a_file:
        return structs.replace(root, notes=root.notes | {"subagents_missing"})
    return structs.replace(root, subagents=with_a_file)


def _merge_overlapping(group: Sequence[OverlappingPart]) -> Session:
    """Takes the details from the largest part, and the id from the earliest, so that it is stable as files grow."""
    if len(group) == 1:
        return group[0].session
    group = sorted(group, key=lambda part: (len(part.requests), part.session.outcome == "ok"))
    requests = {key: request for part in group for key, request in part.requests.items()}
    calls = {key: call for part in group for key, call in part.calls.items()}
    largest = group[-1].session
    earliest = min((part.session for part in group), key=_start_order)
    return structs.replace(
        largest,
        id=earliest.id,
        ended_at=find_end(part.session for part in group),
        included_ids=frozenset(part.session.id for part in group) - {earliest.id},
        spend=list(requests.values()),
        model_calls=count_requests(requests.values()),
        tools=list(calls.values()) or largest.tools,
        notes={note for part in group for note in part.session.notes},
    )


def _start_order(session: Session) -> tuple[float, str]:
    """A session without a date comes last."""
    return session.started_at.timestamp() if session.started_at else float("inf"), session.id


def group_by_shared_keys(items: Sequence[T], get_keys: Callable[[T], Iterable[Hashable]]) -> list[list[T]]:
    """Groups the items that share a key, directly or through other items."""
    if len(items) == 1:
        return [list(items)]
    leaders = list(range(len(items)))  # a union-find forest

    def find_leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    first_with_key: dict[Hashable, int] = {}
    for index, item in enumerate(items):
        for other in {first_with_key.setdefault(key, index) for key in get_keys(item)}:
            leaders[find_leader(index)] = find_leader(other)
    groups: dict[int, list[T]] = defaultdict(list)
    for index, item in enumerate(items):
        groups[find_leader(index)].append(item)
    return list(groups.values())
