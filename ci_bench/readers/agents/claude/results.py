"""The totals in a stream's results. They run on within a process, and start again when an old version is resumed."""

from msgspec import Struct, field

from ci_bench.model.session import Spend, Usage, spent_since, usage_in
from ci_bench.readers import values
from ci_bench.readers.agents.claude.usage import is_zeroed, model_totals
from ci_bench.readers.api_usage import anthropic_usage
from ci_bench.readers.reconciling import tokens_of, with_total_cost
from ci_bench.readers.values import Record

_OWN_USAGE = "model_usage_since_last_result"  # newer versions write it beside the running totals


class Since(Struct):
    """What a stream has shown since its last result."""

    is_known: bool = False  # a file of results alone shows nothing
    has_a_start: bool = False  # every process begins with an `init` event, but so does a further prompt
    has_subagents: bool = False
    prompt_tokens: int = 0  # of the new requests
    is_an_old_version: bool = False  # it starts from zero after a resume


class _Count(Struct):
    """The results that share one running total."""

    by_model: list[Spend] = field(default_factory=list)
    usd: float | None = None
    of_the_main_agent: Usage = Usage()  # each result has its own part of this, without subagents and side requests

    @property
    def size(self) -> tuple[int, float]:
        return tokens_of(self.by_model), self.usd or 0

    def totals(self, requests: list[Spend]) -> list[Spend]:
        spend = self.by_model
        if not spend:
            spend = [Spend(None, self.of_the_main_agent, requests=None)] if self.of_the_main_agent.total else requests
        return with_total_cost(spend, self.usd)


def _starts_again(earlier: _Count, later: _Count, since: Since) -> bool:
    """Whether `later` counts from zero. If not, it goes on from `earlier`, repeats it, or is out of order."""
    has_done_nothing = not (since.has_a_start or since.prompt_tokens)
    if (since.is_known and has_done_nothing) or (later.size == earlier.size and not since.prompt_tokens):
        return False
    is_a_resume_of_old = since.is_an_old_version and since.has_a_start and not since.has_subagents
    if not later.by_model:
        return is_a_resume_of_old or later.size <= earlier.size

    running, own = usage_in(later.by_model), later.of_the_main_agent
    if not running.covers(usage_in(earlier.by_model)):
        return since.has_a_start or not since.is_known or running == own
    growth = [item.usage.prompt for item in spent_since(later.by_model, earlier.by_model)]
    if since.prompt_tokens and since.prompt_tokens in growth:
        return False
    if is_a_resume_of_old and own.prompt not in growth:
        return True
    has_room_for_both = running.covers(earlier.of_the_main_agent + own)
    return not has_room_for_both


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

    def add(self, result: Record, since: Since) -> bool:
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
        if not self._counts or _starts_again(self._counts[-1], count, since):
            self._counts.append(count)
        elif count.size > self._counts[-1].size:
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
