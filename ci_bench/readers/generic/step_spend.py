"""What the steps of a log have spent, and the figures in it that were not read."""

import math
import re

from msgspec import structs

from ci_bench import size_limits
from ci_bench.model.session import Spend, Usage, usage_in
from ci_bench.readers import values
from ci_bench.readers.api_usage import with_cache_taken_out
from ci_bench.readers.generic.replies import USAGE_FIELDS, Replies
from ci_bench.readers.generic.step_fields import TOKENS, Found, has_openais_names, normal_name
from ci_bench.readers.generic.step_marks import reply_in
from ci_bench.readers.reconciling import cost_of_all, with_total_cost
from ci_bench.readers.unread import figures_in
from ci_bench.readers.values import Record

_TOTAL_COSTS = ("total_cost", "total_cost_usd")
_SUMMARY = re.compile(r"(?i)((run|session|usage)\W?_?)?(summary|totals?)")
_LAST_STEP = re.compile(r"(?i)((run|session)\W?_?)?(result|done|final|end)")
_PARTS_OF_THE_OUTPUT = ("reasoning_tokens", "thinking_tokens")
_SAME_FIGURE = 1e-3  # as a share


class StepSpend:
    def __init__(self) -> None:
        self.replies = Replies()
        self._spend: list[Spend] = []
        self._input = self._output = 0
        self._usd = 0.0
        self._closing_costs: list[float] = []
        self._other_figures: dict[str, list[float]] = {}  # by path

    def add(self, found: Found, record: Record, line: int, *, is_tool: bool) -> list[Spend]:
        """Returns what the step adds."""
        read_paths = set(found.paths.values())
        reply = reply_in(record)
        if reply and not _has_its_own_tokens(found, f"{reply[0]}usage."):
            spend = self._spend_of_reply(reply[1], found, record, line)
            read_paths |= {f"{reply[0]}usage.{name}" for name in USAGE_FIELDS}
        else:
            spend = _spend_of_step(found, record, is_tool)
        self._note_other_figures(record, read_paths, is_tool)

        if self._is_only_a_summary(record, spend):
            self._closing_costs += filter(None, [cost_of_all(spend)])
            return []
        for item in spend:
            self._input += item.usage.input
            self._output += item.usage.output
            self._usd += item.cost or 0
        self._spend += spend
        return spend

    def in_all(self) -> list[Spend]:
        """A total on one line is the run's. On several, it could be each step's or a running one, so it is not read."""
        if len(self._closing_costs) == 1 and self._closing_costs[0] > self._usd:
            return with_total_cost(self._spend, self._closing_costs[0])
        return self._spend

    def unread_fields(self) -> frozenset[str]:
        """A field that only repeats a figure, step by step or as a total, hides nothing."""
        spend = self.in_all()
        usage = usage_in(spend)
        known = (cost_of_all(spend), usage.total, usage.prompt, usage.input + usage.output, *structs.astuple(usage))

        def hides_nothing(path: str, amounts: list[float]) -> bool:
            if normal_name(path).endswith(_PARTS_OF_THE_OUTPUT) and sum(amounts) <= usage.output:
                return True
            candidates = (sum(amounts), amounts[-1])
            return any(math.isclose(each, figure, rel_tol=_SAME_FIGURE) for each in candidates for figure in known)

        return frozenset(path for path, amounts in self._other_figures.items() if not hides_nothing(path, amounts))

    def _spend_of_reply(self, reply: Record, found: Found, record: Record, line: int) -> list[Spend]:
        spend = self.replies.add(reply, values.name(found.step.get("model")), line)
        if spend is None:
            return []
        if spend:
            spend[0].usage = _with_mapped_cache(spend[0].usage, found)
        if spend and "custom_id" in record:  # a line of a batch's output
            spend[0].tiers = tuple({*spend[0].tiers, "batch"})
        return with_total_cost(spend, values.amount(found.step.get("cost_usd")))

    def _note_other_figures(self, record: Record, read_paths: set[str], is_tool: bool) -> None:
        for path, amount in figures_in(record, without=read_paths):
            if is_tool and path.startswith(("result.", "response.", "data.")):  # what the tool returned
                continue
            if normal_name(path) in _TOTAL_COSTS and not is_tool:
                self._closing_costs.append(amount)
            if path in self._other_figures or len(self._other_figures) < size_limits.LOADED_NAMES:
                self._other_figures.setdefault(path, []).append(amount)

    def _is_only_a_summary(self, record: Record, spend: list[Spend]) -> bool:
        """Its kind says that it may be one, and its figures are those of the steps before it."""
        kinds = [str(record[name]) for name in ("kind", "type", "event") if name in record]
        is_called_one = any(map(_SUMMARY.fullmatch, kinds))
        may_be_one = is_called_one or (any(map(_LAST_STEP.fullmatch, kinds)) and len(self._spend) > 1)
        if not (spend and self._spend and may_be_one):
            return False
        usage = usage_in(spend)
        if usage.total:
            return (usage.input, usage.output) == (self._input, self._output)
        return not self._usd or math.isclose(cost_of_all(spend), self._usd, rel_tol=_SAME_FIGURE)


def _has_its_own_tokens(found: Found, usage_path: str) -> bool:
    """A mapping to a usual field of the reply is not needed, and would take cached tokens for uncached ones."""
    usual_paths = {usage_path + name for name in USAGE_FIELDS}
    return any(found.paths[name] not in usual_paths for name in ("tokens_in", "tokens_out") if name in found.step)


def _with_mapped_cache(usage: Usage, found: Found) -> Usage:
    """For cached tokens that the reply has under a name of its own. Only OpenAI's form lacks a place for them."""
    read = usage.cache_read or values.count(found.step.get("cache_read_tokens"))
    written = usage.cache_write or values.count(found.step.get("cache_write_tokens"))
    newly_known = read + written - usage.cache_read - usage.cache_write
    uncached = usage.input - newly_known if newly_known <= usage.input else usage.input
    return structs.replace(usage, input=uncached, cache_read=read, cache_write=written)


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
