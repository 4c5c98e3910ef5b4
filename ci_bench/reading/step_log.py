"""Adds up the steps of one run of a custom agent. A step may hold an Anthropic or OpenAI API reply."""

import math
import re
from datetime import datetime

from msgspec import structs

from ci_bench.core import size_limits
from ci_bench.core.run import TOKEN_KINDS
from ci_bench.core.session import (
    Note,
    Session,
    Spend,
    ToolCall,
    Usage,
    count_requests,
    find_first_prompt,
    find_price_tier,
    sum_cost,
    sum_usage,
)
from ci_bench.history.rows import is_part_of_output, may_change_price, uncached_input
from ci_bench.parsing import values
from ci_bench.parsing.builder import build_tool_call
from ci_bench.parsing.totals import distribute_cost, reconcile_cost
from ci_bench.parsing.values import Digest, Record, iter_spend_fields
from ci_bench.reading.api_replies import ApiReplies
from ci_bench.reading.own_logs import TOTAL_COST_NAMES, Fields, find_reply, normalize_name

NUMERIC_FIELDS = ("cost_usd", "duration_ms", *TOKEN_KINDS)
# Every other figure in `usage` is a part of one of these, or their sum.
_USAGE_FIELDS = frozenset((
    "input_tokens", "output_tokens", "prompt_tokens", "completion_tokens", "total_tokens", "reasoning_tokens",
    "input_tokens_details", "output_tokens_details", "prompt_tokens_details", "completion_tokens_details",
    "cache_read_input_tokens", "cache_creation_input_tokens", "cache_creation", "server_tool_use", "iterations",
    "prompt_cache_hit_tokens", "prompt_cache_miss_tokens", "cached_tokens", "cost", "cost_details",
))  # fmt: skip
_CALL_KINDS = ("tool", "tool_call", "tool_use", "tool_start")
_RESULT_KINDS = ("tool_result", "tool_output", "tool_response", "tool_end", "tool_error")
_SUMMARY_KIND = re.compile(r"(?i)((run|session|usage)\W?_?)?(summary|totals?)")
_FINAL_KIND = re.compile(r"(?i)((run|session)\W?_?)?(result|done|final|end)")
_OWN_RATE = re.compile(r"(?<!un)(?<!non_)cache(?!_miss)|audio")
_RELATIVE_TOLERANCE = 1e-3


class Steps:
    """The steps of one run."""

    def __init__(self, *, has_mapped_cost: bool) -> None:
        self.started_at: datetime | None = None
        self.ended_at: datetime | None = None
        self._digest = Digest()
        self._opening_digest: str | None = None  # of the steps up to the first date and the first spend
        self._first_values: dict[str, object] = {}
        self._spend = _StepSpend(has_mapped_cost)
        self._calls: list[ToolCall] = []
        self._results: list[ToolCall] = []
        self._lanes: set[str] = set()
        self._duration_ms = 0.0
        self._passed: bool | None = None  # the last step that says so decides

    def add(self, fields: Fields, record: Record, line: int, time: datetime | None) -> None:
        step = fields.values
        if self.started_at and self._spend.has_any:
            self._opening_digest = self._opening_digest or str(self._digest)
        self._digest.add(record)
        if time:
            self.started_at, self.ended_at = min(self.started_at or time, time), max(self.ended_at or time, time)
        self._first_values = step | self._first_values
        self._duration_ms += values.amount(step.get("duration_ms")) or 0
        if isinstance(passed := step.get("passed"), bool):
            self._passed = passed
        if "lane" in step:
            self._lanes.add(str(step["lane"]))

        kind, tool = normalize_name(str(step.get("kind", ""))), values.name(step.get("tool"))
        is_tool = bool(tool) or kind in _CALL_KINDS
        for item in self._spend.add(fields, record, line, is_tool=is_tool):
            item.time, item.host = time, item.host or values.name(record.get("provider"))
            item.subagent_share = "lane" in step and step["lane"] != self._first_values["lane"]
        if is_tool:
            call, _ = build_tool_call(tool, step.get("arguments"), has_arguments="arguments" in step)
            call.failed = bool(step.get("error"))
            if kind in _RESULT_KINDS:
                self._results.append(call)
            else:
                self._calls.append(call)

    def build(self, session_id: str | None, series: str | None, *, is_whole_log: bool) -> Session:
        # The opening gives an id that stays while the run grows. But two logs of one day can begin alike.
        is_opening_unique = not is_whole_log or (self.started_at and self.started_at.time() != datetime.min.time())
        digest = (is_opening_unique and self._opening_digest) or str(self._digest)
        subagents = max(0, len(self._lanes) - 1)
        (spend, notes), without_usage = self._spend.total(), self._spend.replies.count_without_usage
        unread = self._spend.unread_fields()
        if without_usage:
            notes.add("missing_usage")
        if sum_usage(spend).total and any(map(may_change_price, unread & self._spend.model_step_fields)):
            notes.add("unread_tokens")
        return Session(
            id=session_id or digest,
            id_is_digest=not session_id,
            agent=None,
            series=series,
            model=values.name(self._first_values.get("model")),
            started_at=self.started_at,
            ended_at=self.ended_at,
            duration_ms=round(self._duration_ms) or None,
            passed=self._passed,
            spend=spend or None,
            model_calls=count_requests(spend) + without_usage or None,
            first_prompt_tokens=find_first_prompt(spend) if len(spend) > 1 else None,  # one step may be a total
            price_tier=find_price_tier(spend),
            tools=self._choose_calls(),
            subagents=subagents,
            depth=min(subagents, 1),
            notes=notes,
            unread_fields=unread,
        )

    def _choose_calls(self) -> list[ToolCall] | None:
        """A log can have each call three times: as a step, as a result and in a reply. Only one kind counts."""
        replies = self._spend.replies
        if not ("tool" in self._first_values or "kind" in self._first_values or replies.has_tool_call_data):
            return None
        return self._calls or self._results or replies.calls


class _StepSpend:
    """Adds up the tokens and costs of the steps, and tracks the fields that were not counted."""

    def __init__(self, has_mapped_cost: bool) -> None:
        self.replies = ApiReplies()
        self.model_step_fields: set[str] = set()  # the unused fields that are not only on tools' steps
        self._has_mapped_cost = has_mapped_cost
        self._spend: list[Spend] = []
        self._input = self._output = 0
        self._usd = 0.0
        self._stated_totals: list[float] = []  # costs that claim to cover the whole run
        self._unused_fields: dict[str, list[float]] = {}  # token and cost fields that were not counted, by path

    @property
    def has_any(self) -> bool:
        return bool(self._spend)

    def add(self, fields: Fields, record: Record, line: int, *, is_tool: bool) -> list[Spend]:
        """Returns the spend that the step adds."""
        reply = find_reply(record)
        if not (reply or self._has_mapped_cost) and _has_cost_of_its_subject(fields, record):
            fields = Fields({name: value for name, value in fields.values.items() if name != "cost_usd"}, fields.paths)
        used_paths = {fields.paths[name] for name in NUMERIC_FIELDS if name in fields.values}
        if reply and not _has_tokens_outside_usage(fields, f"{reply[0]}usage."):
            spend = self._add_reply(reply[1], fields, record, line)
            used_paths |= {f"{reply[0]}usage.{name}" for name in _USAGE_FIELDS}
        else:
            spend = _parse_step_spend(fields, record, is_tool)
        self._collect_unused_fields(record, used_paths, is_tool=is_tool, is_billed=bool(spend))

        if self._is_summary(record, spend):
            self._stated_totals += filter(None, [sum_cost(spend)])
            return []
        for item in spend:
            self._input += item.usage.input
            self._output += item.usage.output
            self._usd += item.cost or 0
        self._spend += spend
        return spend

    def total(self) -> tuple[list[Spend], set[Note]]:
        """A single stated total is the run's cost. Several could be per step or cumulative, so they are ignored."""
        if len(self._stated_totals) == 1:
            return reconcile_cost(self._spend, self._stated_totals[0], may_lack_requests=True)
        return self._spend, set()

    def unread_fields(self) -> frozenset[str]:
        """Returns the unused fields, except those that only repeat a counted figure, per step or as a total."""
        spend, _ = self.total()
        usage = sum_usage(spend)
        known = (sum_cost(spend), usage.total, usage.prompt, usage.input + usage.output, *structs.astuple(usage))

        def is_redundant(path: str, amounts: list[float]) -> bool:
            if is_part_of_output(path, sum(amounts), usage.output):
                return True
            candidates, figures = (sum(amounts), amounts[-1]), known
            if _OWN_RATE.search(normalize_name(path)):  # it may equal the input because all of the input is of its kind
                figures = (usage.cache_read, usage.cache_write, usage.cache_read + usage.cache_write)
            return any(
                math.isclose(each, figure, rel_tol=_RELATIVE_TOLERANCE) for each in candidates for figure in figures
            )

        return frozenset(path for path, amounts in self._unused_fields.items() if not is_redundant(path, amounts))

    def _add_reply(self, reply: Record, fields: Fields, record: Record, line: int) -> list[Spend]:
        spend = self.replies.add(reply, values.name(fields.values.get("model")), line)
        if spend is None:
            return []
        if spend:
            spend[0].usage = _with_mapped_cache(spend[0].usage, fields)
            if "custom_id" in record:  # a line of a batch's output
                spend[0].tiers = tuple({*spend[0].tiers, "batch"})
        return distribute_cost(spend, values.amount(fields.values.get("cost_usd")))

    def _collect_unused_fields(self, record: Record, used_paths: set[str], *, is_tool: bool, is_billed: bool) -> None:
        for path, amount in iter_spend_fields(record, without=used_paths):
            if is_tool and path.startswith(("result.", "response.", "data.")):  # what the tool returned
                continue
            if normalize_name(path) in TOTAL_COST_NAMES and not is_tool:
                self._stated_totals.append(amount)
            if path in self._unused_fields or len(self._unused_fields) < size_limits.LOADED_NAMES:
                self._unused_fields.setdefault(path, []).append(amount)
                if not is_tool or is_billed:
                    self.model_step_fields.add(path)

    def _is_summary(self, record: Record, spend: list[Spend]) -> bool:
        """Whether the step's kind suggests a summary, and its figures equal the sum of the earlier steps."""
        kinds = [str(record[name]) for name in ("kind", "type", "event") if name in record]
        is_named_summary = any(map(_SUMMARY_KIND.fullmatch, kinds))
        may_be_summary = is_named_summary or (any(map(_FINAL_KIND.fullmatch, kinds)) and len(self._spend) > 1)
        if not (spend and self._spend and may_be_summary):
            return False
        usage = sum_usage(spend)
        if usage.total:
            return (usage.input, usage.output) == (self._input, self._output)
        return not self._usd or math.isclose(sum_cost(spend), self._usd, rel_tol=_RELATIVE_TOLERANCE)


def _has_cost_of_its_subject(fields: Fields, record: Record) -> bool:
    """On a tool's step, a bare `cost` may well be the price of a flight. Only `cost_usd` is spend there."""
    kinds = {normalize_name(str(kind)) for kind in (fields.values.get("kind"), record.get("type"), record.get("event"))}
    is_tool = "tool" in fields.values or not kinds.isdisjoint((*_CALL_KINDS, *_RESULT_KINDS))
    is_model_call = any(fields.values.get(name) for name in ("model", *TOKEN_KINDS))
    return is_tool and not is_model_call and normalize_name(fields.paths.get("cost_usd", "")) != "cost_usd"


def _has_tokens_outside_usage(fields: Fields, usage_path: str) -> bool:
    """A mapping to a standard field of `usage` is ignored, since it would count cached tokens as uncached."""
    usual_paths = {usage_path + name for name in _USAGE_FIELDS}
    return any(
        fields.paths[name] not in usual_paths for name in ("input_tokens", "output_tokens") if name in fields.values
    )


def _with_mapped_cache(usage: Usage, fields: Fields) -> Usage:
    """Adds the cached tokens that a reply has under a custom name. OpenAI's usage counts them within the input."""
    read = usage.cache_read or values.count(fields.values.get("cache_read_tokens"))
    written = usage.cache_write or values.count(fields.values.get("cache_write_tokens"))
    newly_known = read + written - usage.cache_read - usage.cache_write
    uncached = usage.input - newly_known if newly_known <= usage.input else usage.input
    return structs.replace(usage, input=uncached, cache_read=read, cache_write=written)


def _parse_step_spend(fields: Fields, record: Record, is_tool: bool) -> list[Spend]:
    step = fields.values
    counts = {name: values.count(step.get(name)) for name in (*TOKEN_KINDS, "total_tokens")}
    usage = Usage(round(uncached_input(counts, fields.paths)), *(counts[kind] for kind in TOKEN_KINDS[1:]))
    cost = values.amount(step.get("cost_usd"))
    if not (usage.total or cost):
        return []
    is_model_call = bool(usage.total) or not is_tool  # a tool can have a cost of its own
    tiers = values.tiers(record.get("service_tier"))
    return [Spend(values.name(step.get("model")), usage, int(is_model_call), cost, tiers=tiers)]
