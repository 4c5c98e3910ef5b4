"""`--output-format stream-json`: events that end in a result."""

from collections.abc import Iterator

from ci_bench.readers import values
from ci_bench.readers.agents.gemini.common import new_session, outcome_of, usage_of, with_tools
from ci_bench.readers.format import mark_damage
from ci_bench.readers.source import Record, Source
from ci_bench.readers.values import count
from ci_bench.session import Message, Session, Spend, ToolCall


def recognises(record: Record, _: Source) -> bool:
    return record.get("type") == "init" and "session_id" in record


def read(source: Source) -> Iterator[Session]:
    session, total_calls = None, None
    tools: dict[str, ToolCall] = {}
    for record in source:
        kind = record.get("type")
        if kind == "init":
            if session:
                yield with_tools(session, list(tools.values()), total_calls)
            session, tools, total_calls = new_session(record.get("session_id"), record), {}, None
            session.outcome, session.conversations = "incomplete", [[]]
            session.model, session.started_at = values.name(record.get("model")), values.time(record.get("timestamp"))
        elif session and kind == "result":
            stats = record.get("stats") or {}
            session.outcome = outcome_of(record.get("error") or record.get("status") == "error")
            session.duration_ms, total_calls = count(stats.get("duration_ms")) or None, stats.get("tool_calls")
            # `init` names the model that was asked for, `stats.models` the one that answered.
            session.spend = [_streamed_total(*pair) for pair in (stats.get("models") or {None: stats}).items()]
        elif session:
            _add_event(record, session.conversations[0], tools)
    if session:
        yield mark_damage(with_tools(session, list(tools.values()), total_calls), source)


def _streamed_total(model: str | None, stats: Record) -> Spend:
    beyond_prompt = count(stats.get("total_tokens")) - count(stats.get("input_tokens"))  # output_tokens omits thinking
    return Spend(
        model, usage_of(stats, stats.get("input_tokens"), max(beyond_prompt, count(stats.get("output_tokens")))), None
    )


def _add_event(record: Record, conversation: list[Message], tools: dict[str, ToolCall]) -> None:
    kind, key, length = (
        record.get("type"),
        record.get("tool_id") or str(len(tools)),
        values.length(record.get("content")),
    )
    if kind == "tool_result" and (call := tools.get(key)):
        call.failed = record.get("status") == "error"
        conversation.append(Message("tool", values.length(record.get("output")), call.name))
    elif kind == "message" and record.get("role") == "user":
        conversation.append(Message("user", length))
    elif kind in ("message", "tool_use"):
        if kind == "tool_use":
            checksum, length = values.arguments(record.get("parameters"))
            tools[key] = ToolCall(values.name(record.get("tool_name")) or "unknown", checksum)
        if not conversation or conversation[-1].role != "assistant":
            conversation.append(Message("assistant", 0))
        conversation[-1].length += length
