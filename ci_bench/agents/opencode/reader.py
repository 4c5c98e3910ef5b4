"""opencode: `run --format json` and `export`. Both are lists of parts, and leave out what subagents spent."""

from ci_bench.agents.opencode import is_opencode_event
from ci_bench.core.session import Activity, Message, Session, Spend, Usage
from ci_bench.parsing import values
from ci_bench.parsing.builder import MAIN_LANE, SessionBuilder, build_tool_call
from ci_bench.parsing.grouping import Nested, check_subagent_count
from ci_bench.parsing.reader import Damage, Source, last_of
from ci_bench.parsing.values import Record, count


class Export(Nested):
    """A subagent has an export of its own."""


class EventsReader:
    """Reads the output of `run --format json`."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._sessions: dict[str | None, Parts] = {}

    def add(self, record: Record, line: int) -> None:
        if not is_opencode_event(record, self._source):
            return
        key = values.key(record["sessionID"])
        if key not in self._sessions:
            self._sessions[key] = Parts(record["sessionID"], first_time=record.get("timestamp"))
        parts = self._sessions[key]
        parts.builder.last_time = record.get("timestamp")
        parts.add(values.record(record.get("part")))
        if record.get("type") == "error":
            parts.builder.outcome = "error"

    def contents(self, damage: Damage) -> list[Session]:
        return [damage.noted_in(check_subagent_count(parts.session())) for parts in self._sessions.values()]


class ExportReader:
    """Reads the output of `export`."""

    def __init__(self, source: Source) -> None:
        self._exports: list[Export] = []

    def add(self, record: Record, line: int) -> None:
        info = values.required_record(record.get("info"))
        times = values.record(info.get("time"))
        parts = Parts(info.get("id"), first_time=times.get("created"))
        parts.builder.last_time, parts.builder.agent_version = times.get("updated"), values.name(info.get("version"))
        for message in values.records(record.get("messages")):
            parts.add_message(values.record(message.get("info")), message.get("parts"))
        self._exports.append(Export(parts.session(), values.name(info.get("parentID"))))

    def contents(self, damage: Damage) -> list[Export]:
        return list(self._exports)


class Parts:
    """One session, built from what opencode calls parts: the start or end of a step, a tool call, or text."""

    def __init__(self, session_id: object, first_time: object) -> None:
        self.builder = SessionBuilder(values.name(session_id) or "unknown", "opencode")
        self.builder.first_time = first_time
        self._conversation = self.builder.conversations[MAIN_LANE]
        self._reply = Message("assistant", 0)  # of the current step, which goes on after its tools' results

    def add_message(self, info: Record, parts: object) -> None:
        if info.get("role") == "user":
            self.builder.add_message("user", parts)
            return
        for part in values.records(parts):
            self.add(part, values.name(info.get("modelID")))
        if info.get("error"):
            self.builder.outcome = "error"

    def add(self, part: Record, model: str | None = None) -> None:
        builder, kind = self.builder, part.get("type")
        if kind == "step-start":
            builder.outcome, self._reply = "incomplete", Message("assistant", 0)
            self._conversation.append(self._reply)
        elif kind == "step-finish":
            builder.outcome = "incomplete" if part.get("reason") == "tool-calls" else "ok"
            request = Spend(model, _usage(values.record(part.get("tokens"))), cost=values.amount(part.get("cost")))
            builder.requests[values.key(part.get("id")) or str(len(builder.requests))] = request
        elif kind == "tool":
            self._add_call(part)
        else:
            self._reply.length += values.length(part)

    def _add_call(self, part: Record) -> None:
        state, calls = values.record(part.get("state")), self.builder.calls
        call, length = build_tool_call(part.get("tool"), state.get("input"))
        call.failed = state.get("status") == "error" or bool(values.record(state.get("metadata")).get("exit"))
        call.result = values.result_checksum(state.get("output") or state.get("error"))
        calls[values.key(part.get("callID")) or str(len(calls))] = call
        self._reply.length += length
        self._conversation.append(Message("tool", values.length(state.get("output")), call.name))

    def latest(self, count: int) -> Activity:
        """opencode writes a request only after its tools have run, so no later call shows that the agent continues."""
        builder = self.builder
        requests, calls = last_of(builder.requests, count), last_of(builder.calls, count)
        return Activity(requests, calls, builder.outcome == "incomplete", builder.id)

    def session(self) -> Session:
        session = self.builder.build()
        session.subagents = sum(call.name == "task" for call in self.builder.calls.values())
        session.depth = min(session.subagents, 1)
        return session


def _usage(tokens: Record) -> Usage:
    cache = values.record(tokens.get("cache"))
    uncached, read, written = count(tokens.get("input")), count(cache.get("read")), count(cache.get("write"))
    # Whether `output` includes `reasoning` depends on the provider; the total settles it.
    output = count(tokens.get("output"))
    if count(tokens.get("total")) != uncached + read + written + output:
        output += count(tokens.get("reasoning"))
    return Usage(uncached, output, read, written)
