"""Reads Cline's `--json` output. In requests and totals, input includes the cache and output excludes reasoning."""

from msgspec import structs

from ci_bench.agents.cline import AGENT
from ci_bench.core.run import Outcome
from ci_bench.core.session import Session, Spend, Usage
from ci_bench.parsing import values
from ci_bench.parsing.builder import MAIN_LANE, SequenceReader, SessionParser, subagent_share
from ci_bench.parsing.totals import find_unlisted_spend, is_clearly_more, reconcile_total
from ci_bench.parsing.usage import get_counts, parse_cost, split_prompt
from ci_bench.parsing.values import Digest, Record, count

_OUTCOMES: dict[str | None, Outcome] = {"completed": "ok", "max_iterations": "max_turns", "aborted": "incomplete"}


class _ClineInvocation(SessionParser):
    def __init__(self, first: Record) -> None:
        super().__init__(str(Digest().add(first)), AGENT.name)
        self._conversation_id: str | None = None
        self._reasoning_tokens = 0
        self._running_costs: dict[str, float] = {}  # by lane
        self._total: Spend | None = None  # includes subagents
        self._main_agent_tokens = 0

    def ends_before(self, record: Record) -> bool:
        """A killed run has no result, so the next run is recognised by its different conversation id."""
        if self._total or record.get("type") == "run_start":
            return True
        event = values.record(record.get("event"))
        if event.get("parentAgentId") or event.get("type") != "iteration_start" or not self._conversation_id:
            return False
        return event.get("conversationId") != self._conversation_id

    def add(self, record: Record, line: int) -> None:
        self.add_time(record.get("ts"))
        if record.get("type") == "run_start":
            self.model, self.host = values.name(record.get("modelId")), values.name(record.get("providerId"))
        elif record.get("type") == "run_result":
            self._add_run_result(record)
        else:
            self._add_event(values.record(record.get("event")))

    def _add_event(self, event: Record) -> None:
        kind, lane = event.get("type"), MAIN_LANE
        if event.get("parentAgentId"):
            lane = values.key(event.get("agentId")) or "subagent"
            self.add_subagent(lane, values.key(event["parentAgentId"]) or MAIN_LANE)
        else:
            self._conversation_id = self._conversation_id or values.name(event.get("conversationId"))

        is_tool = event.get("contentType") == "tool"
        if kind == "usage":
            self._add_usage(event, lane)
        elif kind == "content_start" and is_tool:
            call = self.add_call(event.get("toolCallId"), event.get("toolName"), event.get("input"), lane)
            call.is_final_answer = call.name == "submit_and_exit"
        elif kind == "content_end" and is_tool:
            self._add_tool_output(event)

    def _add_usage(self, event: Record, lane: str) -> None:
        reasoning = count(event.get("reasoningTokenCount"))
        self._reasoning_tokens += reasoning
        self._running_costs[lane] = parse_cost(event.get("totalCost")) or 0
        cost = parse_cost(event.get("cost"))
        self.add_request(Spend(None, _parse_usage(event, reasoning), cost=cost, subagent_share=subagent_share(lane)))
        self.add_message("assistant", None, lane)

    def _add_tool_output(self, event: Record) -> None:
        output, error = event.get("output"), event.get("error")
        content, failed = output or error, bool(error)
        if isinstance(output, list):  # from a tool that takes several commands or paths
            items = [item for item in output if isinstance(item, dict)]
            content = [item.get("result") or item.get("error") for item in items]
            failed |= any(item.get("success") is False for item in items)
        self.add_result(event.get("toolCallId"), content, failed=failed)

    def _add_run_result(self, record: Record) -> None:
        self.outcome = _OUTCOMES.get(values.name(record.get("finishReason")), "error")
        model = values.record(record.get("model"))
        self.model = values.name(model.get("id")) or self.model
        self.host = values.name(model.get("provider")) or self.host
        main = values.record(record.get("usage"))
        total = values.record(record.get("aggregateUsage")) or main
        usage = _parse_usage(total, self._reasoning_tokens)
        self._total = Spend(None, usage, requests=None, cost=parse_cost(total.get("totalCost")))
        self._main_agent_tokens = _parse_usage(main, self._reasoning_tokens).total

    def build(self) -> Session:
        session = super().build()
        session.id = self._conversation_id or session.id
        requests = session.spend or []
        total = self._total or Spend(None, Usage(), requests=None, cost=sum(self._running_costs.values()))
        if not session.subagents and is_clearly_more(total.usage.total, self._main_agent_tokens):
            # Subagents ran, but their events were not printed.
            requests = requests + find_unlisted_spend(requests, structs.replace(total, subagent_share=1))
            session.subagents = session.depth = session.model_calls = None
        session.spend, notes = reconcile_total(requests, total, may_lack_requests=not self._total)
        session.spend = [structs.replace(item, host=self.host) for item in session.spend]
        session.notes |= notes
        session.model_calls = session.model_calls or None
        return session


class ClineReader(SequenceReader[_ClineInvocation]):
    def start_session(self, record: Record) -> _ClineInvocation | None:
        return _ClineInvocation(record) if not self.parsers or self.parsers[-1].ends_before(record) else None


def _parse_usage(counts: Record, reasoning: int) -> Usage:
    prompt, output, *cache = get_counts(counts, "inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")
    return split_prompt(prompt, output + reasoning, *cache)
