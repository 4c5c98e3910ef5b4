"""opencode: `run --format json` and `export`. Both are lists of parts, and leave out what subagents spent."""

from collections.abc import Iterator

from ci_bench.readers import values
from ci_bench.readers.format import Format, mark_damage
from ci_bench.readers.source import Record, Source
from ci_bench.readers.values import count
from ci_bench.session import Message, Session, Spend, ToolCall, Usage


class _Parts:
    def __init__(self, session_id: object, started: object) -> None:
        self.session = Session(id=values.name(session_id) or "unknown", agent="opencode", outcome="incomplete")
        self.session.started_at = values.time(started)
        self.spend: dict[str, Spend] = {}
        self.tools: dict[str, ToolCall] = {}
        self.conversation: list[Message] = []
        self.reply = Message("assistant", 0)

    def add(self, part: Record, model: str | None = None) -> None:
        kind = part.get("type")
        if kind == "step-start":
            self.session.outcome, self.reply = "incomplete", Message("assistant", 0)
            self.conversation.append(self.reply)
        elif kind == "step-finish":
            self.session.outcome = "incomplete" if part.get("reason") == "tool-calls" else "ok"
            spend = Spend(model, _usage(part.get("tokens") or {}), 1, values.amount(part.get("cost")))
            self.spend[part.get("id") or str(len(self.spend))] = spend
        elif kind == "tool":
            state, name = part.get("state") or {}, values.name(part.get("tool")) or "unknown"
            checksum, length = values.arguments(state.get("input"))
            failed = state.get("status") == "error" or bool((state.get("metadata") or {}).get("exit"))
            self.tools[part.get("callID") or str(len(self.tools))] = ToolCall(name, checksum, failed)
            self.reply.length += length
            self.conversation.append(Message("tool", values.length(state.get("output")), name))
        else:
            self.reply.length += values.length(part)

    def finish(self, ended: object) -> Session:
        session = self.session
        session.spend, session.tools = list(self.spend.values()), list(self.tools.values())
        session.model_calls, session.conversations = len(self.spend), [self.conversation]
        session.duration_ms = values.elapsed_ms(session.started_at, ended)
        session.subagents = sum(call.name == "task" for call in session.tools)
        session.depth = min(session.subagents, 1)
        if session.subagents:
            session.notes.add("subagents_missing")
        return session


def _usage(tokens: Record) -> Usage:
    cache = tokens.get("cache") or {}
    uncached, read, written = count(tokens.get("input")), count(cache.get("read")), count(cache.get("write"))
    # Whether `output` includes `reasoning` depends on the provider; the total settles it.
    output = count(tokens.get("output"))
    if count(tokens.get("total")) != uncached + read + written + output:
        output += count(tokens.get("reasoning"))
    return Usage(uncached, output, read, written)


def _is_event(record: Record, _: Source) -> bool:
    return "sessionID" in record and ("part" in record or record.get("type") == "error")


def _read_events(source: Source) -> Iterator[Session]:
    sessions: dict[str, _Parts] = {}
    ended = {}
    for record in source:
        if _is_event(record, source):
            name = record["sessionID"]
            parts = sessions.get(name) or sessions.setdefault(name, _Parts(name, record.get("timestamp")))
            ended[name] = record.get("timestamp")
            parts.add(record.get("part") or {})
            if record.get("type") == "error":
                parts.session.outcome = "error"
    return (mark_damage(parts.finish(ended[name]), source) for name, parts in sessions.items())


def _is_export(record: Record, _: Source) -> bool:
    return isinstance(record.get("info"), dict) and isinstance(record.get("messages"), list)


def _read_export(source: Source) -> Iterator[Session]:
    for record in source:
        times = record["info"].get("time") or {}
        parts = _Parts(record["info"].get("id"), times.get("created"))
        parts.session.agent_version = values.name(record["info"].get("version"))
        for message in record["messages"]:
            info = message.get("info") or {}
            if info.get("role") == "user":
                parts.conversation.append(Message("user", values.length(message.get("parts"))))
                continue
            for part in message.get("parts") or ():
                parts.add(part, values.name(info.get("modelID")))
            if info.get("error"):
                parts.session.outcome = "error"
        yield parts.finish(times.get("updated"))


FORMATS = [
    Format("opencode-run-json", _is_event, _read_events),
    Format("opencode-export", _is_export, _read_export),
]
