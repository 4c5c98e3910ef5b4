"""Joins rollouts into Sessions. A family is a thread with its subagents and its forks."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from msgspec import field, structs

from ci_bench import size_limits
from ci_bench.model.session import Session, Spend, ToolCall, Usage, first_prompt_of
from ci_bench.readers.format import Part

_NAME_UP_TO_ITS_TIME = len("rollout-2026-12-25T12-00-00")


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
    tools: dict[str, ToolCall] = field(default_factory=dict)

    def subagent_files(self, path: Path) -> Iterator[Path]:
        """The later rollouts that name this thread as their parent in their first line."""
        if not any(call.name == "spawn_agent" for call in self.tools.values()):
            return
        names_this_thread = re.compile(rf'"parent_thread_id": ?"{re.escape(self.session.id)}"')
        for other in sorted(_rollouts_beside(path)):
            if other.name[:_NAME_UP_TO_ITS_TIME] < path.name[:_NAME_UP_TO_ITS_TIME]:
                continue
            with suppress(OSError), other.open(encoding="utf-8", errors="replace") as file:
                if names_this_thread.search(file.readline(size_limits.MIB)):
                    yield other

    @classmethod
    def join(cls, parts: list["Thread"]) -> Iterable[Session]:
        # Of two copies of one thread, the one that got further stays.
        threads = {thread.session.id: thread for thread in sorted(parts, key=lambda each: each.running_total.total)}
        families: dict[str, list[list[Thread]]] = defaultdict(list)
        for thread in threads.values():
            lineage = _lineage(thread, threads)
            families[lineage[-1].session.id].append(lineage)
        return [_session_of(sorted(lineages, key=len)) for lineages in families.values()]


def _rollouts_beside(path: Path) -> Iterable[Path]:
    """Codex files rollouts under YEAR/MONTH/DAY, and a subagent can start after midnight."""
    is_in_a_day_folder = len(path.parts) > 3 and all(part.isdecimal() for part in path.parts[-4:-1])
    if is_in_a_day_folder:
        return path.parents[3].glob("*/*/*/rollout-*.jsonl")
    return path.parent.glob("rollout-*.jsonl")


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
    for thread, *ancestors in lineages:
        own_calls = {key: call for key, call in thread.tools.items() if key not in tools}
        own_spend = _own_steps(thread, ancestors)
        own_spend += [request for key, request in thread.requests.items() if key not in counted_requests]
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
    notes = root.notes.union(*(each.notes for each in descendants))
    if spawned > len(depths):
        notes.add("subagents_missing")
    return structs.replace(
        root,
        spend=spend,
        tools=list(tools.values()),
        model_calls=sum(item.requests or 0 for item in spend),
        first_prompt_tokens=first_prompt_of(spend),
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
