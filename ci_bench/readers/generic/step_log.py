"""Adds up the steps of one session."""

import math
import re

from ci_bench import size_limits
from ci_bench.model.session import Note, Session, Spend, ToolCall, Usage, first_prompt_of, price_tier_of, usage_in
from ci_bench.readers import values
from ci_bench.readers.api_usage import with_cache_taken_out
from ci_bench.readers.generic.replies import USAGE_FIELDS, Replies
from ci_bench.readers.generic.step_fields import TOKENS, Found, Step, has_openais_names, normal_name
from ci_bench.readers.generic.step_marks import reply_in
from ci_bench.readers.reconciling import cost_of_all, with_total_cost
from ci_bench.readers.unread import figures_in
from ci_bench.readers.values import Digest, Record
from ci_bench.text import parse

_CALL_KINDS = ("tool", "tool_call", "tool_use", "tool_start")
_RESULT_KINDS = ("tool_result", "tool_output", "tool_response", "tool_end", "tool_error")
_TOTAL_COSTS = ("total_cost", "total_cost_usd")
_SUMMARY = re.compile(r"(?i)((run|session|usage)\W?_?)?(summary|totals?|result|done|final|end)")
_SAME_FIGURE = 1e-3  # as a share
_PARTS_OF_THE_OUTPUT = ("reasoning_tokens", "thinking_tokens")


class StepLog:
    def __init__(self) -> None:
        self._digest = Digest()
        self._first_values: Step = {}
        self._spend: list[Spend] = []
        self._replies = Replies()
        self._calls: list[ToolCall] = []
        self._results: list[ToolCall] = []
        self._lanes: set[str] = set()
        self._duration_ms = 0.0
        self._other_figures: dict[str, list[float]] = {}  # by path

    def add(self, found: Found, record: Record, line: int) -> None:
        step = found.step
        self._digest.add(record)
        self._first_values = step | self._first_values
        self._duration_ms += values.amount(step.get("duration_ms")) or 0
        if "lane" in step:
            self._lanes.add(str(step["lane"]))

        kind, tool = normal_name(str(step.get("kind", ""))), values.name(step.get("tool"))
        is_tool = bool(tool) or kind in _CALL_KINDS
        read_paths = set(found.paths.values())
        reply = reply_in(record)
        if reply and _leaves_the_tokens_to(reply[0], found):
            spend = self._spend_of_reply(reply[1], step, line)
            read_paths |= {f"{reply[0]}usage.{name}" for name in USAGE_FIELDS}
        else:
            spend = _spend_of_step(found, record, is_tool)
        if self._is_only_a_summary(record, spend):
            self._other_figures.setdefault(_TOTAL_COSTS[0], []).extend(item.cost for item in spend if item.cost)
            spend = []
        for item in spend:
            item.subagent_share = "lane" in step and step["lane"] != self._first_values["lane"]
        self._spend += spend
        for path, amount in figures_in(record, without=read_paths):
            if path in self._other_figures or len(self._other_figures) < size_limits.LOADED_NAMES:
                self._other_figures.setdefault(path, []).append(amount)

        if is_tool:
            checksum = values.checksum_and_length(step["arguments"])[0] if "arguments" in step else None
            call = ToolCall(tool or "unknown", checksum, failed=bool(step.get("error")))
            (self._results if kind in _RESULT_KINDS else self._calls).append(call)

    def _is_only_a_summary(self, record: Record, spend: list[Spend]) -> bool:
        """The step calls itself one, and its figures are those of the steps before it."""
        if not spend or not any(_SUMMARY.fullmatch(str(record.get(name))) for name in ("kind", "type", "event")):
            return False
        if usage_in(spend).total:
            return usage_in(spend) == usage_in(self._spend)
        return math.isclose(cost_of_all(spend), cost_of_all(self._spend), rel_tol=_SAME_FIGURE)

    def _spend_of_reply(self, reply: Record, step: Step, line: int) -> list[Spend]:
        spend = self._replies.add(reply, values.name(step.get("model")), line)
        started_at = parse.time_or_none(reply.get("created") or reply.get("created_at"))
        if started_at:
            self._first_values.setdefault("timestamp", started_at)
        return with_total_cost(spend, values.amount(step["cost_usd"])) if "cost_usd" in step else spend

    def session(self, session_id: str | None) -> Session:
        subagents = max(0, len(self._lanes) - 1)
        spend, without_usage = self._with_a_closing_cost(), self._replies.count_without_usage
        notes: set[Note] = {"missing_usage"} if without_usage else set()
        return Session(
            id=session_id or str(self._digest),
            id_is_digest=not session_id,
            agent=None,
            model=values.name(self._first_values.get("model")),
            started_at=parse.time_or_none(self._first_values.get("timestamp")),
            duration_ms=round(self._duration_ms) or None,
            spend=spend or None,
            model_calls=sum(item.requests or 0 for item in spend) + without_usage or None,
            first_prompt_tokens=first_prompt_of(spend) if len(spend) > 1 else None,  # one step may be a total
            price_tier=price_tier_of(spend),
            tools=self._tools(),
            subagents=subagents,
            depth=min(subagents, 1),
            notes=notes,
            unread_fields=self._unread_fields(spend),
        )

    def _tools(self) -> list[ToolCall] | None:
        """A log can have each call in a reply, as a step, and as a result."""
        logs_tools = "tool" in self._first_values or "kind" in self._first_values or self._replies.shows_calls
        if not logs_tools:
            return None
        return self._calls or self._results or list(self._replies.calls.values())

    def _with_a_closing_cost(self) -> list[Spend]:
        """A total on one line is the run's. On several, it could be each step's or a running one, so it is not read."""
        totals = [
            each
            for path, amounts in self._other_figures.items()
            if normal_name(path) in _TOTAL_COSTS
            for each in amounts
        ]
        if len(totals) == 1 and totals[0] > cost_of_all(self._spend):
            return with_total_cost(self._spend, totals[0])
        return self._spend

    def _unread_fields(self, spend: list[Spend]) -> frozenset[str]:
        """A field that only repeats a figure, step by step or as a total, hides nothing."""
        usage = usage_in(spend)
        known = (cost_of_all(spend), usage.total, usage.prompt, usage.input + usage.output, usage.input, usage.output)
        known_too = (usage.cache_read, usage.cache_write)

        def hides_nothing(path: str, amounts: list[float]) -> bool:
            if normal_name(path).endswith(_PARTS_OF_THE_OUTPUT) and sum(amounts) <= usage.output:
                return True
            candidates = (sum(amounts), amounts[-1])
            return any(
                math.isclose(each, figure, rel_tol=_SAME_FIGURE) for each in candidates for figure in known + known_too
            )

        return frozenset(path for path, amounts in self._other_figures.items() if not hides_nothing(path, amounts))


def _leaves_the_tokens_to(reply_path: str, found: Found) -> bool:
    """A mapping into the reply's own usage is not needed, and would take cached tokens for uncached ones."""
    paths = (found.paths[name].removeprefix(f"{reply_path}usage.") for name in TOKENS if name in found.step)
    return all(path not in found.paths.values() and path.partition(".")[0] in USAGE_FIELDS for path in paths)


def _spend_of_step(found: Found, record: Record, is_tool: bool) -> list[Spend]:
    step = found.step
    input, output, read, written = (values.count(step.get(name)) for name in TOKENS)
    usage, cost = Usage(input, output, read, written), values.amount(step.get("cost_usd"))
    stated_total = record.get("total_tokens")
    includes_the_cache = stated_total == input + output or (has_openais_names(found) and stated_total != usage.total)
    if includes_the_cache and input >= read + written:
        usage = with_cache_taken_out(input, output, read, written)
    if not (usage.total or cost):
        return []
    is_model_call = bool(usage.total) or not is_tool  # a tool can have a cost of its own
    tiers = values.tiers(record.get("service_tier"))
    return [Spend(values.name(step.get("model")), usage, int(is_model_call), cost, tiers=tiers)]
