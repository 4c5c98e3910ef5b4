"""Joins transcripts into Sessions. A family is a session's file with those of its subagents and its forks."""

import re
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path

from msgspec import Struct, structs

from ci_bench.model.session import Session, Spend, spent_since
from ci_bench.readers.agents.claude.messages import Messages, reply_of
from ci_bench.readers.agents.claude.usage import gap_in
from ci_bench.readers.format import Part
from ci_bench.readers.grouping import groups_sharing_a_key
from ci_bench.readers.unpacking import without_packing_suffix

AFTER_ANY_TIME = "~"  # times are compared as the text that the file holds
# Lanes that are filed like subagents.
_HOUSEKEEPING = re.compile(r"a(compact|prompt_suggestion|side_question)|model-calls")


class Checkpoint(Struct):
    """A `cost-state` line: the totals at one exit, side requests and subagents included."""

    totals: list[Spend]
    request_count: int  # how many of the file's requests came before it
    last_request: str | None
    resumed_at: str | None = None  # the time of the first message after it


class Transcript(Part, kw_only=True):
    messages: Messages
    checkpoints: list[Checkpoint]
    has_main_lane: bool
    subagent_lanes: set[str]
    subagent_request_times: dict[str, str]
    spawning_call: str | None  # in a subagent's file, the call that started it

    @property
    def is_subagent(self) -> bool:
        return not (self.has_main_lane or self.checkpoints)

    def subagent_files(self, path: Path) -> list[Path]:
        return subagent_files(path)

    @classmethod
    def join(cls, parts: list["Transcript"]) -> Iterable[Session]:
        return map(_session_of, groups_sharing_a_key(parts, _ties))


def subagent_files(transcript: Path) -> list[Path]:
    folder = transcript.parent / without_packing_suffix(transcript).stem / "subagents"
    return sorted([*folder.rglob("agent-*.jsonl*"), *folder.glob("model-calls/calls.jsonl*")])


def _ties(part: Transcript) -> Iterator[Hashable]:
    """Files belong together if they share a session id, or a request as forks do."""
    yield "session", part.session.id
    if not part.messages.has_reused_ids:
        yield from part.messages.requests


def _session_of(family: list[Transcript]) -> Session:
    """The cost is the closing totals of each main file, plus every request that no totals cover."""
    subagents = [part for part in family if part.is_subagent]
    mains = sorted((part for part in family if not part.is_subagent), key=lambda part: len(part.messages.requests))
    messages = Messages()
    totals: list[Spend] = []
    settled: set[str] = set()
    for index, main in enumerate(mains):
        own_totals = _own_totals(main, mains[:index], messages)
        if own_totals is not None:
            totals += own_totals
            settled |= _covered_by_totals(main, subagents)
        messages.absorb(main.messages)
    for subagent in subagents:
        messages.absorb(subagent.messages)
    for part in reversed(mains + subagents):  # so that the first file to name a lane's call wins
        if part.spawning_call:
            messages.spawning_calls |= dict.fromkeys(part.subagent_lanes, part.spawning_call)

    lanes = {lane for part in family for lane in part.subagent_lanes if not _HOUSEKEEPING.match(lane)}
    session = messages.described_in((mains or subagents)[-1].session, lanes)
    unsettled = [request for key, request in messages.requests.items() if key not in settled]
    notes = {note for part in family for note in part.session.notes}
    notes |= gap_in(totals, [messages.requests[key] for key in settled])
    if unsettled:
        notes.add("no_totals")
    if unsettled and len(lanes) < (session.subagents or 0):
        notes.add("subagents_missing")
    return structs.replace(
        session,
        spend=messages.with_subagent_shares(totals) + unsettled,
        notes=notes,
        earlier_ids=frozenset(part.session.id for part in family) - {session.id},
    )


def _own_totals(main: Transcript, earlier: list[Transcript], counted: Messages) -> list[Spend] | None:
    """A file's closing totals, less what it inherited. None if it has none, or if the inheritance is unknown."""
    if not main.checkpoints:
        return None
    totals = main.checkpoints[-1].totals
    inherited = [key for key in main.messages.requests if key in counted.requests]
    if not inherited:
        return totals
    at_the_fork = [point for other in earlier for point in other.checkpoints if point.last_request == inherited[-1]]
    if not at_the_fork:
        return None
    return spent_since(totals, at_the_fork[-1].totals)


def _covered_by_totals(main: Transcript, subagents: list[Transcript]) -> set[str]:
    """The requests before the file's last checkpoint: its own, and its subagents'."""
    checkpoint = main.checkpoints[-1]
    covered = set(list(main.messages.requests)[: checkpoint.request_count])
    resumed_at = checkpoint.resumed_at or AFTER_ANY_TIME
    for subagent in subagents:
        if subagent.session.id == main.session.id:
            times = subagent.subagent_request_times
            covered.update(key for key in subagent.messages.requests if times.get(reply_of(key), "") < resumed_at)
    return covered
