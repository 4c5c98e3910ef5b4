"""What Claude Code keeps on disk: a file for the session and one for each subagent."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field

from ci_bench.readers import values
from ci_bench.readers.agents.claude.messages import MAIN, Messages, model_totals, with_total_cost
from ci_bench.readers.format import mark_damage
from ci_bench.readers.source import Record, Source
from ci_bench.session import Session, Spend


class _Checkpoint(Struct):
    """A `cost-state` line: the totals at one exit, side requests and subagents included."""

    totals: list[Spend]
    last_request: str | None
    resumed_at: str | None = None  # the time of the first message after it


class Transcript(Struct):
    session: Session
    messages: Messages = field(default_factory=Messages)
    is_main: bool = False
    lanes: set[str] = field(default_factory=set)
    checkpoints: list[_Checkpoint] = field(default_factory=list)
    times: dict[str, str] = field(default_factory=dict)  # of requests
    settled: int = 0  # how many requests the last checkpoint covers


def recognises(record: Record, _: Source) -> bool:
    return isinstance(record.get("sessionId"), str) and isinstance(record.get("type"), str)


def subagent_files(path: Path, _: Transcript) -> list[Path]:
    return sorted((path.parent / path.stem / "subagents").rglob("agent-*.jsonl"))


def read(source: Source) -> Iterator[Transcript]:
    session = Session(id="", agent="claude-code", outcome="incomplete")
    part = Transcript(session)
    messages = part.messages
    file_lane = (
        source.path.stem.removeprefix("agent-") if source.path and "subagents" in source.path.parts[-4:-1] else MAIN
    )
    first_time = last_time = last_reply = last = None
    for record in source:
        kind = record.get("type")
        if kind == "assistant" or kind == "user":
            last, message = record, record["message"]
            lane = (record.get("agentId") or file_lane or "sidechain") if record.get("isSidechain") else file_lane
            last_time = record.get("timestamp") or last_time
            first_time = first_time or last_time
            if part.checkpoints and part.checkpoints[-1].resumed_at is None:
                part.checkpoints[-1].resumed_at = str(last_time or "~")
            if lane == MAIN:
                part.is_main = True
            else:
                part.lanes.add(lane)
            if kind == "user":
                messages.add_prompt(record.get("uuid") or str(source.line), message, lane)
                if isinstance(result := record.get("toolUseResult"), dict) and values.name(result.get("agentId")):
                    messages.parents[result["agentId"]] = lane
                continue
            key = message.get("id") or record.get("requestId") or record.get("uuid") or f"{source.name}:{source.line}"
            waits = messages.add_reply(key, message, lane)
            if lane != MAIN:
                part.times[key] = str(last_time or "")
            elif record.get("isApiErrorMessage"):
                session.outcome = "error"
            else:
                waits |= key == last_reply and session.outcome == "incomplete"
                session.outcome, last_reply = "incomplete" if waits else "ok", key
        elif kind == "cost-state":
            session.id = values.name(record.get("sessionId")) or session.id
            _add_checkpoint(part, record)
        elif kind == "attachment" and (record.get("attachment") or {}).get("type") == "max_turns_reached":
            session.outcome = session.outcome if record.get("isSidechain") else "max_turns"
        elif kind == "system" and record.get("subtype") == "compact_boundary":
            messages.compactions[record.get("agentId") or file_lane] += 1
    if last is None and not part.checkpoints:
        return
    session.id = (
        values.name((last or {}).get("sessionId")) or session.id or (source.path.stem if source.path else "unknown")
    )
    session.agent_version = values.name((last or {}).get("version"))
    session.started_at = values.time(first_time)
    if not part.checkpoints or part.checkpoints[-1].resumed_at:
        session.duration_ms = values.elapsed_ms(first_time, last_time)
    if source.path and not part.is_main:
        session.outcome = "ok"
        _link_to_spawning_call(part, source.path)
    mark_damage(session, source)
    yield part


def _add_checkpoint(part: Transcript, record: Record) -> None:
    totals = with_total_cost(model_totals(record.get("modelUsage") or {}), values.amount(record.get("totalCostUSD")))
    if not totals and part.messages.requests:
        return  # the messages know better than an empty total
    part.checkpoints.append(_Checkpoint(totals, next(reversed(part.messages.requests), None)))
    part.settled = len(part.messages.requests)
    part.session.duration_ms = values.count(record.get("totalDuration")) or None
    if record.get("hasUnknownModelCost"):
        part.session.notes.add("guessed_price")


def _link_to_spawning_call(part: Transcript, path: Path) -> None:
    """Only the file beside a subagent's says who started it, and that gives the depth of nesting."""
    with (
        suppress(OSError, ValueError, KeyError, TypeError, RecursionError),
        path.with_suffix(".meta.json").open("rb") as file,
    ):
        call = str(json.loads(file.read(2**20))["toolUseId"])
        part.messages.spawning_calls.update(dict.fromkeys(part.lanes, call))
