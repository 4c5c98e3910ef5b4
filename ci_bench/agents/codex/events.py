"""Reads the output of `codex exec --json`. It gives no model and no times, and excludes subagents."""

from collections.abc import Iterator

from msgspec import structs

from ci_bench.agents.codex import AGENT
from ci_bench.core.session import Message, Session, Spend, Usage
from ci_bench.parsing import values
from ci_bench.parsing.builder import MAIN_LANE, SequenceReader, SessionParser, build_tool_call, record_result
from ci_bench.parsing.reader import FileDamage
from ci_bench.parsing.totals import subtract_totals
from ci_bench.parsing.usage import get_counts, split_prompt
from ci_bench.parsing.values import Record

_TOOL_ITEMS = ("command_execution", "file_change", "web_search", "collab_tool_call", "mcp_tool_call")
_USAGE_FIELDS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")


class _CodexInvocation(SessionParser):
    def __init__(self, thread_id: str) -> None:
        super().__init__(thread_id, AGENT.name)
        self._usage: Usage | None = None
        self._running_total = Usage()

    def add(self, record: Record, line: int) -> None:
        kind = record.get("type")
        if kind == "turn.started":
            self.outcome = "incomplete"
        elif kind == "turn.failed":
            self.outcome = "error"
        elif kind == "turn.completed":  # a turn is one prompt, and its usage is the thread's running total
            self.outcome = "ok"
            self._add_total(parse_usage(record.get("usage")))
        elif kind in ("item.started", "item.completed"):
            self._add_item(values.required_record(record.get("item")), is_completed=kind == "item.completed")

    def _add_total(self, total: Usage) -> None:
        if self._usage is None or total.covers(self._running_total):
            self._usage = (self._usage or Usage()) + (total - self._running_total)
        elif total.total:  # the count restarted
            self._usage += total
        else:
            return
        self._running_total = total

    def _add_item(self, item: Record, *, is_completed: bool) -> None:
        kind, conversation = item.get("type"), self.conversations[MAIN_LANE]
        if kind == "agent_message" and is_completed:
            self.add_message("assistant", item)
        if kind not in _TOOL_ITEMS:
            return
        arguments = item.get("command") or item.get("arguments") or item.get("query")
        call, length = build_tool_call(values.name(item.get("tool")) or kind, arguments, has_arguments=bool(arguments))
        call.failed = item.get("status") == "failed"
        self.put_call(item.get("id"), call)
        if is_completed:
            output = item.get("aggregated_output") or item.get("result") or ""
            conversation += [Message("assistant", length), record_result(call, output, failed=call.failed)]

    def build(self) -> Session:
        session, calls = super().build(), self.calls.values()
        session.cumulative, session.model_calls, session.spend = True, None, None
        if self._usage is not None:
            searches = sum(call.name == "web_search" for call in calls)
            session.spend = [Spend(None, structs.replace(self._usage, web_searches=searches), requests=None)]
            session.earlier_tokens = 0 if self._usage == self._running_total else None
        session.subagents = sum(call.name == "spawn_agent" and not call.failed for call in calls)
        if session.subagents:
            session.depth, session.notes = 1, {"subagents_missing"}
        return session


class CodexEventsReader(SequenceReader[_CodexInvocation]):
    def start_session(self, record: Record) -> _CodexInvocation | None:
        if record.get("type") != "thread.started":
            return None
        return _CodexInvocation(values.name(record.get("thread_id")) or "unknown")

    def contents(self, damage: FileDamage) -> list[Session]:
        sessions = [parser.build() for parser in self.parsers]
        return damage.apply_to_last(list(_subtract_earlier_invocations(sessions)))


def _subtract_earlier_invocations(sessions: list[Session]) -> Iterator[Session]:
    """Within one file the order of invocations is known, so a lower total shows that the count restarted."""
    latest: dict[str, Session] = {}
    for session in sessions:
        earlier = latest.get(session.id)
        if session.usage.total:
            latest[session.id] = session
        if earlier is None or earlier == session:
            yield session
        elif session.spend and session.usage.covers(earlier.usage):
            spend = subtract_totals(session.spend, earlier.spend or [])
            yield structs.replace(session, spend=spend, cumulative=False, earlier_tokens=earlier.usage.total)
        else:
            yield structs.replace(session, cumulative=False, earlier_tokens=None)


def parse_usage(value: object) -> Usage:
    """Codex includes cached tokens in its input, and reasoning in its output."""
    return split_prompt(*get_counts(values.record(value), *_USAGE_FIELDS))
