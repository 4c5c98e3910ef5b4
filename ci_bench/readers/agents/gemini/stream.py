"""`--output-format stream-json`: events that end in a result."""

from ci_bench.model.session import Message, Session, Spend, ToolCall
from ci_bench.readers import values
from ci_bench.readers.agents.gemini.common import new_session, outcome_of, usage_of, with_tools
from ci_bench.readers.format import Damage, Source
from ci_bench.readers.reconciling import tokens_of
from ci_bench.readers.values import Record, count
from ci_bench.text import parse


class StreamReader:
    def __init__(self, source: Source) -> None:
        self._invocations: list[_Invocation] = []

    def add(self, record: Record, line: int) -> None:
        if record.get("type") == "init":
            self._invocations.append(_Invocation(record))
        elif self._invocations:
            self._invocations[-1].add(record)

    def contents(self, damage: Damage) -> list[Session]:
        return damage.noted_in_last([invocation.session() for invocation in self._invocations])


class _Invocation:
    def __init__(self, init: Record) -> None:
        self._conversation: list[Message] = []
        self._tools: dict[str, ToolCall] = {}
        self._total_calls = 0
        self._session = new_session(init.get("session_id"), init)
        self._session.outcome, self._session.conversations = "incomplete", [self._conversation]
        self._session.model = values.name(init.get("model"))
        self._session.started_at = parse.time_or_none(init.get("timestamp"))

    def session(self) -> Session:
        return with_tools(self._session, list(self._tools.values()), self._total_calls)

    def add(self, record: Record) -> None:
        kind = record.get("type")
        if kind == "result":
            self._add_result(record)
        elif kind == "message" and record.get("role") == "user":
            self._conversation.append(Message("user", values.length(record.get("content"))))
        elif kind == "message":
            self._add_to_reply(values.length(record.get("content")))
        elif kind == "tool_use":
            checksum, length = values.checksum_and_length(record.get("parameters"))
            self._tools[self._call_id(record)] = ToolCall(values.name(record.get("tool_name")) or "unknown", checksum)
            self._add_to_reply(length)
        elif kind == "tool_result" and self._call_id(record) in self._tools:
            call = self._tools[self._call_id(record)]
            call.failed = record.get("status") == "error"
            call.result = values.result_checksum(record.get("output"))
            self._conversation.append(Message("tool", values.length(record.get("output")), call.name))

    def _call_id(self, record: Record) -> str:
        return values.key(record.get("tool_id")) or str(len(self._tools))

    def _add_to_reply(self, length: int) -> None:
        """A reply streams in as many events."""
        if not self._conversation or self._conversation[-1].role != "assistant":
            self._conversation.append(Message("assistant", 0))
        self._conversation[-1].length += length

    def _add_result(self, record: Record) -> None:
        session, stats = self._session, values.record(record.get("stats"))
        session.outcome = outcome_of(record.get("error") or record.get("status") == "error")
        session.duration_ms = count(stats.get("duration_ms")) or None
        self._total_calls = count(stats.get("tool_calls"))
        # `init` names the model that was asked for, and `stats.models` those that answered.
        models = values.record(stats.get("models"))
        totals = [_total(model, values.required_record(used)) for model, used in models.items()]
        totals = totals or [_total(None, stats)]
        if tokens_of(totals) >= tokens_of(session.spend or []):  # a crash can add a result of nothing
            session.spend = totals


def _total(model: str | None, stats: Record) -> Spend:
    prompt = count(stats.get("input_tokens"))
    output = max(count(stats.get("total_tokens")) - prompt, count(stats.get("output_tokens")))  # which omits thinking
    return Spend(model, usage_of(stats, prompt, output), requests=None)
