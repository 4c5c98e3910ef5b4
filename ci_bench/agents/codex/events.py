"""What `codex exec --json` prints. It names no model and no time, and leaves subagents out."""

from collections.abc import Iterator

from msgspec import structs

from ci_bench.core.session import Message, Session, Spend, Usage
from ci_bench.parsing import values
from ci_bench.parsing.builder import MAIN_LANE, SessionBuilder, build_tool_call, record_result
from ci_bench.parsing.reader import Damage, Source
from ci_bench.parsing.totals import subtract_totals
from ci_bench.parsing.values import Record, count


def usage_of(value: object) -> Usage:
    """Codex counts cached tokens within its input, and reasoning within its output."""
    tokens = values.record(value)
    read, written = count(tokens.get("cached_input_tokens")), count(tokens.get("cache_write_input_tokens"))
    uncached = max(0, count(tokens.get("input_tokens")) - read - written)
    return Usage(uncached, count(tokens.get("output_tokens")), read, written)


_TOOL_ITEMS = ("command_execution", "file_change", "web_search", "collab_tool_call", "mcp_tool_call")


class EventsReader:
    def __init__(self, source: Source) -> None:
        self._invocations: list[_Invocation] = []

    def add(self, record: Record, line: int) -> None:
        if record.get("type") == "thread.started":
            self._invocations.append(_Invocation(values.name(record.get("thread_id")) or "unknown"))
        elif self._invocations:
            self._invocations[-1].add(record)

    def contents(self, damage: Damage) -> list[Session]:
        sessions = [invocation.session() for invocation in self._invocations]
        return damage.noted_in_last(list(_each_with_its_own_spend(sessions)))


def _each_with_its_own_spend(sessions: list[Session]) -> Iterator[Session]:
    """Only within one file is the order known, which alone shows that a lower total is a count that started again."""
    latest: dict[str, Session] = {}
    for session in sessions:
        earlier = latest.get(session.id)
        if session.usage.total:
            latest[session.id] = session
        if earlier is None or earlier == session:
            yield session
        elif session.spend and session.usage.covers(earlier.usage):
            yield structs.replace(session, spend=subtract_totals(session.spend, earlier.spend or []), cumulative=False)
        else:
            yield structs.replace(session, cumulative=False)


class _Invocation:
    def __init__(self, thread_id: str) -> None:
        self._builder = SessionBuilder(thread_id, "codex")
        self._usage: Usage | None = None
        self._running_total = Usage()

    def add(self, record: Record) -> None:
        kind = record.get("type")
        if kind == "turn.started":
            self._builder.outcome = "incomplete"
        elif kind == "turn.failed":
            self._builder.outcome = "error"
        elif kind == "turn.completed":  # a turn is one prompt, and its usage is the whole thread's so far
            self._builder.outcome = "ok"
            self._add_total(usage_of(record.get("usage")))
        elif kind in ("item.started", "item.completed"):
            self._add_item(values.required_record(record.get("item")), is_completed=kind == "item.completed")

    def _add_total(self, total: Usage) -> None:
        if self._usage is None or total.covers(self._running_total):
            self._usage = (self._usage or Usage()) + (total - self._running_total)
        elif total.total:  # the count has started again
            self._usage += total
        else:
            return
        self._running_total = total

    def _add_item(self, item: Record, *, is_completed: bool) -> None:
        kind, calls = item.get("type"), self._builder.calls
        conversation = self._builder.conversations[MAIN_LANE]
        if kind == "agent_message" and is_completed:
            conversation.append(Message("assistant", values.length(item)))
        if kind not in _TOOL_ITEMS:
            return
        arguments = item.get("command") or item.get("arguments") or item.get("query")
        call, length = build_tool_call(values.name(item.get("tool")) or kind, arguments, has_arguments=bool(arguments))
        call.failed = item.get("status") == "failed"
        calls[values.key(item.get("id")) or str(len(calls))] = call
        if is_completed:
            output = item.get("aggregated_output") or item.get("result") or ""
            conversation += [Message("assistant", length), record_result(call, output, failed=call.failed)]

    def session(self) -> Session:
        session, calls = self._builder.build(), self._builder.calls.values()
        session.cumulative, session.model_calls, session.spend = True, None, None
        if self._usage is not None:
            searches = sum(call.name == "web_search" for call in calls)
            session.spend = [Spend(None, structs.replace(self._usage, web_searches=searches), requests=None)]
        session.subagents = sum(call.name == "spawn_agent" and not call.failed for call in calls)
        if session.subagents:
            session.depth, session.notes = 1, {"subagents_missing"}
        return session
