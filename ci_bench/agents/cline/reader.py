"""Cline: `--json`. Its input includes the cache, and its output leaves out reasoning, in the totals too."""

from msgspec import structs

from ci_bench.core.run import Outcome
from ci_bench.core.session import Session, Spend, Usage
from ci_bench.parsing import values
from ci_bench.parsing.builder import MAIN_LANE, SessionBuilder, subagent_share
from ci_bench.parsing.reader import Damage, Source
from ci_bench.parsing.totals import find_unlisted_spend, reconcile_total
from ci_bench.parsing.usage import is_clearly_more, stated_cost, with_cache_taken_out
from ci_bench.parsing.values import Digest, Record, count

_OUTCOMES: dict[str | None, Outcome] = {"completed": "ok", "max_iterations": "max_turns", "aborted": "incomplete"}


class EventsReader:
    def __init__(self, source: Source) -> None:
        self._invocations: list[_Invocation] = []

    def add(self, record: Record, line: int) -> None:
        if not self._invocations or self._invocations[-1].is_over_at(record):
            self._invocations.append(_Invocation(record))
        self._invocations[-1].add(record)

    def contents(self, damage: Damage) -> list[Session]:
        return damage.noted_in_last([invocation.session() for invocation in self._invocations])


class _Invocation:
    def __init__(self, first: Record) -> None:
        self._builder = SessionBuilder(str(Digest().add(first)), "cline")
        self._conversation_id: str | None = None
        self._reasoning = 0
        self._running_costs: dict[str, float] = {}  # by lane
        self._total: Spend | None = None  # with the subagents
        self._main_tokens = 0

    def is_over_at(self, record: Record) -> bool:
        """A run that was killed has no result, so the next one shows only by its own conversation."""
        if self._total or record.get("type") == "run_start":
            return True
        event = values.record(record.get("event"))
        if event.get("parentAgentId") or event.get("type") != "iteration_start" or not self._conversation_id:
            return False
        return event.get("conversationId") != self._conversation_id

    def add(self, record: Record) -> None:
        self._builder.add_time(record.get("ts"))
        if record.get("type") == "run_start":
            self._builder.model = values.name(record.get("modelId"))
        elif record.get("type") == "run_result":
            self._add_result(record)
        else:
            self._add_event(values.record(record.get("event")))

    def _add_event(self, event: Record) -> None:
        builder, kind, lane = self._builder, event.get("type"), MAIN_LANE
        if event.get("parentAgentId"):
            lane = values.key(event.get("agentId")) or "subagent"
            builder.add_subagent(lane, values.key(event["parentAgentId"]) or MAIN_LANE)
        else:
            self._conversation_id = self._conversation_id or values.name(event.get("conversationId"))

        is_a_tool = event.get("contentType") == "tool"
        if kind == "usage":
            self._add_usage(event, lane)
        elif kind == "content_start" and is_a_tool:
            call = builder.add_call(event.get("toolCallId"), event.get("toolName"), event.get("input"), lane)
            call.is_the_answer = call.name == "submit_and_exit"
        elif kind == "content_end" and is_a_tool:
            output, failed = _output(event)
            builder.add_result(event.get("toolCallId"), output, failed=failed)

    def _add_usage(self, event: Record, lane: str) -> None:
        reasoning = count(event.get("reasoningTokenCount"))
        self._reasoning += reasoning
        self._running_costs[lane] = stated_cost(event.get("totalCost")) or 0
        cost = stated_cost(event.get("cost"))
        self._builder.add_request(Spend(None, _usage(event, reasoning), cost=cost, subagent_share=subagent_share(lane)))
        self._builder.add_message("assistant", None, lane)

    def _add_result(self, record: Record) -> None:
        self._builder.outcome = _OUTCOMES.get(values.name(record.get("finishReason")), "error")
        self._builder.model = values.name(values.record(record.get("model")).get("id")) or self._builder.model
        main = values.record(record.get("usage"))
        total = values.record(record.get("aggregateUsage")) or main
        self._total = Spend(None, _usage(total, self._reasoning), None, stated_cost(total.get("totalCost")))
        self._main_tokens = _usage(main, self._reasoning).total

    def session(self) -> Session:
        session = self._builder.build()
        session.id = self._conversation_id or session.id
        requests = session.spend or []
        total = self._total or Spend(None, Usage(), None, sum(self._running_costs.values()))
        if not session.subagents and is_clearly_more(total.usage.total, self._main_tokens):
            # Subagents worked whose events were not printed.
            requests = requests + find_unlisted_spend(requests, structs.replace(total, subagent_share=1))
            session.subagents = session.depth = session.model_calls = None
        session.spend, notes = reconcile_total(requests, total)
        session.notes |= notes
        session.model_calls = session.model_calls or None
        return session


def _usage(counts: Record, reasoning: int) -> Usage:
    return with_cache_taken_out(
        count(counts.get("inputTokens")),
        count(counts.get("outputTokens")) + reasoning,
        count(counts.get("cacheReadTokens")),
        count(counts.get("cacheWriteTokens")),
    )


def _output(event: Record) -> tuple[object, bool]:
    """What a tool returned, and whether it failed. A tool that takes several commands or paths returns a list."""
    output, error = event.get("output"), event.get("error")
    if not isinstance(output, list):
        return output or error, bool(error)
    items = [item for item in output if isinstance(item, dict)]
    failed = bool(error) or any(item.get("success") is False for item in items)
    return [item.get("result") or item.get("error") for item in items], failed
