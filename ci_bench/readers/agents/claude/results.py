"""The totals in a stream's results. They run on within a process, and start again when an old version is resumed."""

from msgspec import Struct, field

from ci_bench.model.session import Spend, Usage, usage_in
from ci_bench.readers import values
from ci_bench.readers.agents.claude.usage import is_zeroed, model_totals
from ci_bench.readers.api_usage import anthropic_usage
from ci_bench.readers.reconciling import tokens_of, with_total_cost
from ci_bench.readers.values import Record

_OWN_USAGE = "model_usage_since_last_result"  # newer versions write it beside the running totals


class _Count(Struct):
    """The results that share one running total."""

    by_model: list[Spend] = field(default_factory=list)
    usd: float | None = None
    of_the_main_agent: Usage = Usage()  # each result has its own part of this, without subagents and side requests

    def goes_on_in(self, later: "_Count") -> bool:
        if not later.by_model:
            return (later.usd or 0) > (self.usd or 0)
        running = usage_in(later.by_model)
        has_room_for_both = running.covers(self.of_the_main_agent + later.of_the_main_agent)
        return has_room_for_both and running.covers(usage_in(self.by_model))

    def totals(self, requests: list[Spend]) -> list[Spend]:
        spend = self.by_model
        if not spend:
            spend = [Spend(None, self.of_the_main_agent, requests=None)] if self.of_the_main_agent.total else requests
        return with_total_cost(spend, self.usd)


class Results:
    def __init__(self) -> None:
        self._counts: list[_Count] = []
        self._own: list[Spend] | None = []  # None once a result does not tell its own part

    @property
    def may_include_earlier_runs(self) -> bool:
        return self._own is None and len(self._counts) == 1

    @property
    def of_the_main_agent(self) -> Usage:
        return sum((count.of_the_main_agent for count in self._counts), Usage())

    def add(self, result: Record) -> bool:
        """Returns whether the result has totals."""
        count = _Count(
            model_totals(result.get("modelUsage")),
            values.amount(result.get("total_cost_usd")),
            anthropic_usage(values.record(result.get("usage"))),
        )
        if is_zeroed(count.totals([])):
            return False
        if _OWN_USAGE not in result:
            self._own = None
        elif self._own is not None:
            self._own += model_totals(result[_OWN_USAGE])
        if self._counts and self._counts[-1].goes_on_in(count):
            count.of_the_main_agent += self._counts.pop().of_the_main_agent
        self._counts.append(count)
        return True

    def totals(self, requests: list[Spend]) -> list[Spend]:
        """The requests stand in for a result that has only a cost."""
        stand_ins = requests if len(self._counts) == 1 else []
        running = [item for count in self._counts for item in count.totals(stand_ins)]
        if self._own and 0 < tokens_of(self._own) < tokens_of(running):
            return self._own
        return running
