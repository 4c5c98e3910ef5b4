"""Joins transcripts into Sessions: a session's file with those of its subagents and its forks."""

import re
from collections.abc import Iterator

from ci_bench.readers.agents.claude.messages import Messages
from ci_bench.readers.agents.claude.transcript import Transcript
from ci_bench.session import Session, Spend, spent_since

_HOUSEKEEPING = re.compile(r"a(compact|prompt_suggestion|side_question)")  # filed like subagents


def join(parts: list[Transcript]) -> Iterator[Session]:
    """Files that share a session id, or a message as forks do, make one Session."""
    leaders: dict[str, str] = {}

    def leader(session_id: str) -> str:
        while (above := leaders.setdefault(session_id, session_id)) != session_id:
            session_id = above
        return session_id

    owners: dict[str, str] = {}
    for part in parts:
        for owner in (
            {owners.setdefault(key, part.session.id) for key in part.messages.requests} if len(parts) > 1 else ()
        ):
            leaders[leader(part.session.id)] = leader(owner)
    families: dict[str, list[Transcript]] = {}
    for part in parts:
        families.setdefault(leader(part.session.id), []).append(part)
    return map(_family, families.values())


def _family(parts: list[Transcript]) -> Session:
    mains = sorted(
        (part for part in parts if part.is_main or part.checkpoints), key=lambda part: len(part.messages.requests)
    )
    helpers = [part for part in parts if not (part.is_main or part.checkpoints)]
    session = (mains or helpers)[-1].session
    messages = Messages()
    totals: list[Spend] = []
    settled: set[str] = set()
    for index, part in enumerate(mains):
        if (own := _own_totals(part, mains[:index], messages)) is not None:
            totals += own
            settled.update(list(part.messages.requests)[: part.settled])
            resumed_at = part.checkpoints[-1].resumed_at or "~"
            for helper in helpers:
                if helper.session.id == part.session.id:
                    settled.update(key for key, time in helper.times.items() if time < resumed_at)
        messages.absorb(part.messages)
    for helper in helpers:
        messages.absorb(helper.messages)

    unsettled = [request for key, request in messages.requests.items() if key not in settled]
    session.spend = messages.with_subagent_shares(totals) + unsettled
    session.notes = {note for part in parts for note in part.session.notes}
    session.earlier_ids = frozenset(part.session.id for part in parts) - {session.id}
    lanes = {lane for part in parts for lane in part.lanes if not _HOUSEKEEPING.match(str(lane))}
    messages.describe(session, lanes)
    if unsettled:
        session.notes.add("no_totals")
        if len(lanes) < (session.subagents or 0):
            session.notes.add("subagents_missing")
    return session


def _own_totals(part: Transcript, earlier: list[Transcript], counted: Messages) -> list[Spend] | None:
    """A file's closing totals, less what it inherited. None if it has none, or if the inheritance is unknown."""
    if not part.checkpoints:
        return None
    totals = part.checkpoints[-1].totals
    shared = [key for key in part.messages.requests if key in counted.requests]
    if not shared:
        return totals
    forks = [point for other in earlier for point in other.checkpoints if point.last_request == shared[-1]]
    return spent_since(totals, forks[-1].totals) if forks else None
