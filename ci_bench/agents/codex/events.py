"""Reads the output of `codex exec --json`. It gives no model and no times, and excludes subagents."""

from ci_bench.agents.codex import AGENT
from ci_bench.core.parse import lookup
from ci_bench.core.session import Message, Session, Spend, Usage
from ci_bench.parsing import values
from ci_bench.parsing.builder import MAIN_LANE, SequenceReader, SessionParser, build_tool_call, record_result
from ci_bench.parsing.reader import FileDamage
from ci_bench.parsing.usage import get_counts, split_prompt
from ci_bench.parsing.values import Record

_TOOL_ITEMS = ("command_execution", "file_change", "web_search", "collab_tool_call", "mcp_tool_call")
_USAGE_FIELDS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")


class _CodexInvocation(SessionParser):
    def __init__(self, thread_id: str) -> None:
        super().__init__(thread_id, AGENT.name)
        self._usage: Usage | None = None
        self._running_total = Usage()
        self._searches = 0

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
            self._searches += kind == "web_search" and is_billed_search(item)
            output = item.get("aggregated_output") or item.get("result") or ""
            conversation += [Message("assistant", length), record_result(call, output, failed=call.failed)]

    def build(self) -> Session:
        session, calls = super().build(), self.calls.values()
        session.cumulative, session.model_calls, session.spend = True, None, None
        if self._usage is not None:
            session.min_own_usage = Usage(web_searches=self._searches)
            session.spend = [Spend(None, self._usage + session.min_own_usage, requests=None)]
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
        latest: dict[str, Session] = {}
        for session in filter(lambda session: session.usage.total, sessions):
            earlier = latest.get(session.id)
            # Either the files were joined newest first, or the count restarted. Joining assumes the first.
            if earlier and earlier.usage.total > session.usage.total:
                earlier.notes.add("unclear_total")
            latest[session.id] = session
        return damage.apply_to_last(sessions)


def is_billed_search(item: Record) -> bool:
    """The tool also opens pages and finds text in them, which has no fee."""
    return item.get("status") != "failed" and lookup(item, "action.type") in (None, "search")


def parse_usage(value: object) -> Usage:
    """Codex includes cached tokens in its input, and reasoning in its output."""
    return split_prompt(*get_counts(values.record(value), *_USAGE_FIELDS))
