"""What Claude Code and its SDK print: events that end in a result."""

from collections.abc import Iterator

from msgspec import Struct, field

from ci_bench.readers import values
from ci_bench.readers.agents.claude.messages import MAIN, Messages, api_usage, model_name, model_totals, with_total_cost
from ci_bench.readers.format import mark_damage
from ci_bench.readers.source import Digest, Record, Source
from ci_bench.run import Outcome
from ci_bench.session import Session, Spend, total_usage


def is_result(record: Record) -> bool:
    return record.get("type") == "result" and ("total_cost_usd" in record or "modelUsage" in record)


def is_event(record: Record) -> bool:
    kind = record.get("type")
    starts = kind == "system" and record.get("subtype") == "init"
    speaks = kind in ("assistant", "user") and isinstance(record.get("message"), dict) and "sessionId" not in record
    return is_result(record) or ("session_id" in record and (starts or speaks))


class _Stream(Struct):
    session: Session
    messages: Messages = field(default_factory=Messages)
    results: list[Record] = field(default_factory=list)
    settled: int = 0  # how many requests the last result covers
    finished: bool = False
    has_events: bool = False


def read(source: Source) -> Iterator[Session]:
    streams: dict[str, _Stream] = {}
    stream = None
    for record in source:
        kind = record.get("type")
        if kind not in ("system", "assistant", "user", "result"):
            continue
        session_id = values.name(record.get("session_id"))
        if stream is None or (session_id and session_id != stream.session.id and not record.get("parent_tool_use_id")):
            session = Session(
                id=session_id or str(Digest().add(record)), agent="claude-code", id_is_digest=not session_id
            )
            stream = streams.setdefault(session.id, _Stream(session))
        _add(stream, record, source.line)
    for each in streams.values():
        yield mark_damage(_finish(each), source) if each is stream else _finish(each)


def _add(stream: _Stream, record: Record, line: int) -> None:
    session, messages, kind = stream.session, stream.messages, record["type"]
    lane = values.name(record.get("parent_tool_use_id")) or MAIN
    session.started_at = session.started_at or values.time(record.get("timestamp") or record.get("written_at"))
    stream.has_events |= kind != "result"
    if kind == "result":
        stream.results.append(record)
        stream.settled, stream.finished = len(messages.requests), True
    elif kind == "assistant":
        messages.add_reply(record["message"].get("id") or str(line), record["message"], lane)
        stream.finished &= lane != MAIN
    elif kind == "user":
        messages.add_prompt(str(line), record["message"], lane)
    elif record.get("subtype") == "init":
        session.model = model_name(record.get("model"))
        session.agent_version = values.name(record.get("claude_code_version"))
    elif record.get("subtype") == "compact_boundary":
        messages.compactions[lane] += 1


def _finish(stream: _Stream) -> Session:
    session, messages = stream.session, stream.messages
    if stream.has_events:
        messages.describe(session)
    unsettled = list(messages.requests.values())[stream.settled :]
    if not stream.results:
        session.outcome, session.spend = "incomplete", unsettled
        return session

    last = stream.results[-1]
    session.outcome = _outcome(last) if stream.finished else "incomplete"
    session.spend = messages.with_subagent_shares(_totals(stream)) + unsettled
    session.cumulative = "model_usage_since_last_result" not in last
    session.duration_ms = sum(values.count(result.get("duration_ms")) for result in stream.results) or None
    session.model_calls = session.model_calls or None
    if stats := last.get("subagent_stats"):
        session.subagents = values.count(stats.get("spawned"))
        session.depth = values.count(stats.get("max_depth")) or max(session.depth or 0, min(session.subagents, 1))
        ended = (stats.get("completed"), stats.get("failed"), *(stats.get("killed") or {}).values())
        if session.subagents > sum(map(values.count, ended)):
            session.notes.add("background_subagent")
    return session


def _outcome(result: Record) -> Outcome:
    subtype = values.name(result.get("subtype")) or ""
    if "max_turns" in subtype:
        return "max_turns"
    return "error" if result.get("is_error") or subtype.startswith("error") else "ok"


def _totals(stream: _Stream) -> list[Spend]:
    """`modelUsage` and the cost run on across results and resumes; `usage` leaves out subagents and side requests."""
    last = stream.results[-1]
    running = model_totals(last.get("modelUsage") or {})
    if "model_usage_since_last_result" in last:
        own = [
            item
            for result in stream.results
            for item in model_totals(result.get("model_usage_since_last_result") or {})
        ]
        if 0 < _tokens(own) < _tokens(running):
            return own
    if not running:
        usage = total_usage([api_usage(result.get("usage") or {}) for result in stream.results])
        running = (
            [Spend(None, usage, None)] if usage.total else list(stream.messages.requests.values())[: stream.settled]
        )
    return with_total_cost(running, values.amount(last.get("total_cost_usd")))


def _tokens(spend: list[Spend]) -> int:
    return sum(item.usage.total for item in spend)
