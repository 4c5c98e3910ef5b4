"""Counts a session once when several files describe it."""

from itertools import pairwise
from typing import NamedTuple

from ci_bench.session import Session, spent_since


class Found(NamedTuple):
    session: Session
    format: str
    stem: str | None  # of its file, where that holds nothing else


def without_overlap(found: list[Found]) -> list[Found]:
    """Of a session's forms, say its stream and its transcript, the fullest is kept. A form can hold several runs."""
    includers = {earlier: each.session.id for each in found for earlier in each.session.earlier_ids}
    groups: dict[object, dict[str, list[Found]]] = {}
    for index, each in enumerate(found):
        session = each.session
        key = index if session.id_is_digest else (session.agent, includers.get(session.id, session.id))
        same_form = groups.setdefault(key, {}).setdefault(each.format, [])
        if not any(session == other.session for other in same_form):
            same_form.append(each)
    return [each for forms in groups.values() for each in max(map(_own_spend, forms.values()), key=_fullness)]


def _own_spend(invocations: list[Found]) -> list[Found]:
    """Where each invocation reports the running total, take off what came before it."""
    running = [each.session for each in invocations if each.session.cumulative and each.session.spend]
    if len(running) > 1:
        running.sort(key=lambda session: session.usage.total, reverse=True)
        for later, earlier in pairwise(running):
            if (
                later.id == earlier.id
                and 0 == (earlier.usage - later.usage).total < (later.usage - earlier.usage).total
            ):
                later.spend = spent_since(later.spend or [], earlier.spend or [])
    return invocations


def _fullness(invocations: list[Found]) -> tuple[int, int, int]:
    sessions = [each.session for each in invocations]
    return (
        sum(session.usage.total for session in sessions),
        max(sum(map(bool, (session.model_calls, session.started_at, session.tools))) for session in sessions),
        sum(len(conversation) for session in sessions for conversation in session.conversations),
    )
