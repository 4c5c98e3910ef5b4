"""Joins rollouts into Sessions. A family is a thread with its subagents and its forks."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from msgspec import field, structs

from ci_bench.model.session import (
    Note,
    Session,
    Spend,
    ToolCall,
    Usage,
    first_prompt_of,
    price_tier_of,
    requests_in,
    usage_in,
)
from ci_bench.readers.format import Part
from ci_bench.readers.reconciling import is_clearly_more
from ci_bench.readers.unpacking import first_line_of

_NAME_UP_TO_ITS_TIME = len("rollout-2026-12-25T12-00-00")
_PARENT = re.compile(rb'"parent_thread_id": ?"([^"]+)"')


class Step(NamedTuple):
    """One request of an older rollout, which has only running totals."""

    running_total: Usage
    spend: Spend


class Thread(Part, kw_only=True):
    parent_id: str | None
    root_id: str | None
    is_subagent: bool
    requests: dict[str, Spend] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    running_total: Usage = Usage()
    counted: Usage = Usage()  # all that the running totals have risen by
    tools: dict[str, ToolCall] = field(default_factory=dict)

    @classmethod
    def related_files(cls, parts: Mapping[Path, "Thread"], is_read: Callable[[Path], bool]) -> Iterator[Path]:
        """The later rollouts that name one of these threads as their parent. A review has no call that starts it."""
        ids = {thread.session.id.encode(errors="replace") for thread in parts.values()}
        earliest = min(path.name[:_NAME_UP_TO_ITS_TIME] for path in parts)
        for folder, pattern in set(map(_where_rollouts_lie, parts)):
            for other in sorted(folder.glob(pattern)):
                may_be_a_child = other.name[:_NAME_UP_TO_ITS_TIME] >= earliest and not is_read(other)
                if may_be_a_child and ids.intersection(_PARENT.findall(first_line_of(other))):
                    yield other

    @classmethod
    def join(cls, parts: list["Thread"]) -> Iterable[Session]:
        # Of two copies of one thread, the one that got further stays.
        threads = {thread.session.id: thread for thread in sorted(parts, key=lambda each: each.counted.total)}
        families: dict[str, list[list[Thread]]] = defaultdict(list)
        for thread in threads.values():
            lineage = _lineage(thread, threads)
            families[lineage[-1].session.id].append(lineage)
        return [_session_of(sorted(lineages, key=len)) for lineages in families.values()]


def _where_rollouts_lie(path: Path) -> tuple[Path, str]:
    """Codex files rollouts under YEAR/MONTH/DAY, and a subagent can start after midnight."""
    is_in_a_day_folder = len(path.parts) > 3 and all(part.isdecimal() for part in path.parts[-4:-1])
    if is_in_a_day_folder:
        return path.parents[3], "*/*/*/rollout-*.jsonl*"
    return path.parent, "rollout-*.jsonl*"


def _lineage(thread: Thread, threads: dict[str, Thread]) -> list[Thread]:
    """The thread, its parent, and so on up to the root."""
    lineage = [thread]
    while True:
        above = threads.get(lineage[-1].parent_id or "") or threads.get(lineage[-1].root_id or "")
        if above is None or any(above is known for known in lineage):
            return lineage
        lineage.append(above)


def _session_of(lineages: list[list[Thread]]) -> Session:
    """The first lineage is the root's. A fork repeats its parent's requests and calls, which count once."""
    root = lineages[0][0].session
    counted_requests: set[str] = set()
    tools: dict[str, ToolCall] = {}
    spend: list[Spend] = []
    notes: set[Note] = set()
    for thread, *ancestors in lineages:
        notes |= thread.session.notes
        own_calls = {key: call for key, call in thread.tools.items() if key not in tools}
        own_spend = _own_steps(thread, ancestors)
        own_spend += [request for key, request in thread.requests.items() if key not in counted_requests]
        missing = thread.counted - usage_in(own_spend)
        if not thread.parent_id and is_clearly_more(thread.counted.total, usage_in(own_spend).total):
            own_spend.append(Spend(thread.session.model, missing, requests=None))
            notes.add("totals_differ")
        searches = sum(call.name == "web_search" for call in own_calls.values())
        if searches:
            own_spend.append(Spend(thread.session.model, Usage(web_searches=searches), requests=0))
        if ancestors and thread.is_subagent:
            own_spend = [structs.replace(item, subagent_share=1) for item in own_spend]
        spend += own_spend
        tools |= own_calls
        counted_requests.update(thread.requests)

    descendants = [lineage[0].session for lineage in lineages if len(lineage) > 1]
    depths = [len(lineage) - 1 for lineage in lineages[1:] if lineage[0].is_subagent]
    spawned = sum(call.name == "spawn_agent" for call in tools.values())
    if spawned > len(depths):
        notes.add("subagents_missing")
    return structs.replace(
        root,
        spend=spend,
        tools=list(tools.values()),
        model_calls=requests_in(spend),
        first_prompt_tokens=first_prompt_of(spend),
        price_tier=price_tier_of(spend) or root.price_tier,
        subagents=max(len(depths), spawned),
        depth=max(depths, default=min(spawned, 1)),
        conversations=[conversation for each in (root, *descendants) for conversation in each.conversations],
        notes=notes,
        earlier_ids=frozenset(each.id for each in descendants),
    )


def _own_steps(thread: Thread, ancestors: list[Thread]) -> list[Spend]:
    """An older child starts by replaying its parent's running totals, which are not its own spend."""
    inherited = {step.running_total for above in ancestors for step in above.steps}
    inherited |= {above.running_total for above in ancestors}
    return [step.spend for step in dropwhile(lambda step: step.running_total in inherited, thread.steps)]
