"""Joins rollouts into Sessions: a thread with its subagents and its forks."""

from collections.abc import Iterator
from itertools import dropwhile

from ci_bench.readers.agents.codex.rollout import Thread
from ci_bench.session import Session, Spend, ToolCall, Usage


def join(parts: list[Thread]) -> Iterator[Session]:
    threads = {thread.session.id: thread for thread in sorted(parts, key=lambda thread: thread.running.total)}
    families: dict[str, list[list[Thread]]] = {}
    for thread in threads.values():
        lineage = [thread]
        while above := threads.get(lineage[-1].parent or "") or threads.get(lineage[-1].root or ""):
            if any(above is known for known in lineage):
                break
            lineage.append(above)
        families.setdefault(lineage[-1].session.id, []).append(lineage)
    return (_family(sorted(lineages, key=len)) for lineages in families.values())


def _family(lineages: list[list[Thread]]) -> Session:
    """Each lineage is a thread and its ancestors; the first is the root's."""
    session = lineages[0][0].session
    requests: dict[str, Spend] = {}
    tools: dict[str, ToolCall] = {}
    spend: list[Spend] = []
    for thread, *ancestors in lineages:
        inherited = {total for above in ancestors for total, _ in above.steps} | {above.running for above in ancestors}
        own = _after_replay(thread.steps, inherited)
        own += [request for key, request in thread.requests.items() if requests.setdefault(key, request) is request]
        calls = [call for key, call in thread.tools.items() if tools.setdefault(key, call) is call]
        if searches := sum(call.name == "web_search" for call in calls):
            own.append(Spend(thread.session.model, Usage(web_searches=searches), 0))
        for item in own:
            item.subagent_share = bool(ancestors) and thread.is_subagent
        spend += own
        if ancestors:
            session.conversations += thread.session.conversations
            session.notes |= thread.session.notes
            session.earlier_ids |= {thread.session.id}

    depths = [len(lineage) - 1 for lineage in lineages[1:] if lineage[0].is_subagent]
    spawned = sum(call.name == "spawn_agent" for call in tools.values())
    session.spend, session.tools = spend, list(tools.values())
    session.model_calls = sum(item.requests or 0 for item in spend)
    session.subagents = max(len(depths), spawned)
    session.depth = max(depths, default=min(spawned, 1))
    if spawned > len(depths):
        session.notes.add("subagents_missing")
    return session


def _after_replay(steps: list[tuple[Usage, Spend]], inherited: set[Usage]) -> list[Spend]:
    """An older child starts by replaying its parent's running totals."""
    return [step for _, step in dropwhile(lambda pair: pair[0] in inherited, steps)]
