"""opencode: `run --format json` and `export`. Both are lists of parts, and leave out what subagents spent."""

from ci_bench.agents.opencode import is_opencode_event
from ci_bench.core import parse
from ci_bench.core.run import Outcome
from ci_bench.core.session import Activity, Message, Session, Spend, ToolCall, Usage, first_prompt_of
from ci_bench.parsing import values
from ci_bench.parsing.grouping import Nested, with_subagents_counted
from ci_bench.parsing.reader import Damage, Source, last_of
from ci_bench.parsing.values import Record, count


class EventsReader:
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
        parts.last_time = record.get("timestamp")
        parts.add(values.record(record.get("part")))
        if record.get("type") == "error":
            parts.outcome = "error"

    def contents(self, damage: Damage) -> list[Session]:
        return [damage.noted_in(with_subagents_counted(parts.session())) for parts in self._sessions.values()]


class Export(Nested):
    """A subagent has an export of its own."""


class ExportReader:
    def __init__(self, source: Source) -> None:
        self._exports: list[Export] = []

    def add(self, record: Record, line: int) -> None:
        info = values.required_record(record.get("info"))
        times = values.record(info.get("time"))
        parts = Parts(info.get("id"), first_time=times.get("created"))
        parts.last_time, parts.agent_version = times.get("updated"), values.name(info.get("version"))
        for message in values.records(record.get("messages")):
            parts.add_message(values.record(message.get("info")), message.get("parts"))
        self._exports.append(Export(parts.session(), values.name(info.get("parentID"))))

    def contents(self, damage: Damage) -> list[Export]:
        return list(self._exports)


class Parts:
    """The parts of one session."""

    def __init__(self, session_id: object, first_time: object) -> None:
        self.outcome: Outcome = "incomplete"
        self.agent_version: str | None = None
        self.last_time: object = None
        self._id, self._first_time = values.name(session_id) or "unknown", first_time
        self._spend: dict[str, Spend] = {}
        self._tools: dict[str, ToolCall] = {}
        self._conversation: list[Message] = []
        self._reply = Message("assistant", 0)

    def add_message(self, info: Record, parts: object) -> None:
        if info.get("role") == "user":
            self._conversation.append(Message("user", values.length(parts)))
            return
        for part in values.records(parts):
            self.add(part, values.name(info.get("modelID")))
        if info.get("error"):
            self.outcome = "error"

    def add(self, part: Record, model: str | None = None) -> None:
        kind = part.get("type")
        if kind == "step-start":
            self.outcome, self._reply = "incomplete", Message("assistant", 0)
            self._conversation.append(self._reply)
        elif kind == "step-finish":
            self.outcome = "incomplete" if part.get("reason") == "tool-calls" else "ok"
            spend = Spend(model, _usage(values.record(part.get("tokens"))), cost=values.amount(part.get("cost")))
            self._spend[values.key(part.get("id")) or str(len(self._spend))] = spend
        elif kind == "tool":
            self._add_call(part)
        else:
            self._reply.length += values.length(part)

    def _add_call(self, part: Record) -> None:
        state, name = values.record(part.get("state")), values.name(part.get("tool")) or "unknown"
        checksum, length = values.checksum_and_length(state.get("input"))
        failed = state.get("status") == "error" or bool(values.record(state.get("metadata")).get("exit"))
        call = ToolCall(name, checksum, failed, values.result_checksum(state.get("output") or state.get("error")))
        call.waits = values.waits(name, state.get("input"))
        self._tools[values.key(part.get("callID")) or str(len(self._tools))] = call
        self._reply.length += length
        self._conversation.append(Message("tool", values.length(state.get("output")), name))

    def latest(self, count: int) -> Activity:
        """A request is written only once its tools have run, so no later call would show that the agent goes on."""
        return Activity(
            last_of(self._spend, count), last_of(self._tools, count), self.outcome == "incomplete", self._id
        )

    def session(self) -> Session:
        subagents = sum(call.name == "task" for call in self._tools.values())
        return Session(
            id=self._id,
            agent="opencode",
            agent_version=self.agent_version,
            started_at=parse.time_or_none(self._first_time),
            duration_ms=parse.elapsed_ms(self._first_time, self.last_time),
            outcome=self.outcome,
            spend=list(self._spend.values()),
            model_calls=len(self._spend),
            first_prompt_tokens=first_prompt_of(self._spend.values()),
            tools=list(self._tools.values()),
            subagents=subagents,
            depth=min(subagents, 1),
            conversations=[self._conversation],
        )


def _usage(tokens: Record) -> Usage:
    cache = values.record(tokens.get("cache"))
    uncached, read, written = count(tokens.get("input")), count(cache.get("read")), count(cache.get("write"))
    # Whether `output` includes `reasoning` depends on the provider; the total settles it.
    output = count(tokens.get("output"))
    if count(tokens.get("total")) != uncached + read + written + output:
        output += count(tokens.get("reasoning"))
    return Usage(uncached, output, read, written)
