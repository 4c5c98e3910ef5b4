"""What real runs would have cost with another model or a longer prompt, over what they did cost.

`diff`: what a pull request's changes to instruction files and model names will cost.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from ci_bench.check.diff import ModelSwitch, SetupDiff, may_name
from ci_bench.check.report import DiffPriced, SetupChange, Split
from ci_bench.core.rates import TYPICAL_TOKENS, PriceList, Rates, rates_or_typical, tokens_of
from ci_bench.core.run import Run

_LEAST_LEFT = 0.05  # of a run's cost: text that is taken away may never have been loaded


def with_added_tokens(runs: Sequence[Run], added: float, prices: PriceList) -> float | None:
    """An added token is written to the cache once, and read from it by each later call."""

    def ratio_of(run: Run) -> float | None:
        calls, tokens = _calls(run), tokens_of(run)
        if calls is None:
            return None
        if tokens is None:
            listed, cost = prices.rates(run.model), run.value("cost_usd")
            if listed is None or cost is None:
                return None
            extra = added * (listed.cache_write + (calls - 1) * listed.cache_read) / 1e6
            return max(_LEAST_LEFT, 1 + extra / cost)

        rates = rates_or_typical(prices, run.model)
        first = rates.cache_write if tokens.cache_write else rates.input
        later = rates.cache_read if tokens.cache_read else first
        extra = added * (first + (calls - 1) * later) / 1e6
        return max(_LEAST_LEFT, 1 + extra / rates.cost(tokens)) if rates.cost(tokens) else None

    return _overall(runs, ratio_of)


def with_model(runs: Sequence[Run], new: Rates, prices: PriceList, replaced: str | None = None) -> float | None:
    """Each run's costliest model is replaced, and its side models stay.

    If `replaced` names a model, only its runs change. If no run has it, the history is from before the base moved to
    that model, so its rates stand in for every run's.
    """
    has_runs = replaced is not None and any(may_name(replaced, run.model) for run in runs)
    old = None if has_runs else prices.rates(replaced)

    def ratio_of(run: Run) -> float | None:
        if replaced and has_runs and not may_name(replaced, run.model):
            return 1
        tokens, cost = tokens_of(run), run.value("cost_usd")
        before = old or prices.rates(run.model)
        if before is None:
            return new.cost(tokens) / cost if tokens and cost else None
        work = tokens or TYPICAL_TOKENS
        if not before.cost(work):
            return None
        return 1 + _main_share(run) * (new.cost(work) / before.cost(work) - 1)

    return _overall(runs, ratio_of)


def _overall(runs: Sequence[Run], ratio_of: Callable[[Run], float | None]) -> float | None:
    """The runs weigh by their cost, or all alike if none has one. A run that cannot be repriced is left out."""
    weighed = [(run.value("cost_usd") or 0, ratio) for run in runs if (ratio := ratio_of(run)) is not None]
    if not weighed:
        return None
    if not any(cost for cost, _ in weighed):
        return sum(ratio for _, ratio in weighed) / len(weighed)
    return sum(cost * ratio for cost, ratio in weighed) / sum(cost for cost, _ in weighed)


def _calls(run: Run) -> float | None:
    """Where the file does not count model calls, each tool call is taken to have needed one."""
    if run.value("model_calls"):
        return max(1, run.model_calls or 0)
    tool_calls = run.value("tool_calls")
    return None if tool_calls is None else tool_calls + 1


def _main_share(run: Run) -> float:
    use, cost = (run.models or {}).get(run.model or ""), run.value("cost_usd")
    return min(1, use.cost_usd / cost) if use and use.cost_usd and cost else 1


def price_diff(diff: SetupDiff, runs: Sequence[Run], prices: PriceList, *, is_learning: bool) -> SetupChange:
    """`runs` are the series' recent work."""
    tokens_ratio = with_added_tokens(runs, diff.added_tokens, prices) if diff.added_tokens else None
    new_model, model_ratio = _priced_switch(diff.model, runs, prices)
    ratios = [ratio for ratio in (tokens_ratio, model_ratio) if ratio is not None]
    return SetupChange(
        kind="diff",
        evidence=DiffPriced(diff, tokens_ratio is not None, None if model_ratio is None else new_model),
        ratio=math.prod(ratios) if ratios else None,
        split=Split(list(runs), []),
        may_fail=not is_learning and (diff.agent_is_known or not diff.added_tokens),
    )


def used_models(runs: Sequence[Run]) -> list[str]:
    """The commonest first."""
    return [model for model, _ in Counter(run.model for run in runs if run.model).most_common()]


def model_named(name: str, runs: Sequence[Run], prices: PriceList) -> str:
    return prices.model_for(name, used_models(runs))


def _priced_switch(
    switch: ModelSwitch | None, runs: Sequence[Run], prices: PriceList
) -> tuple[str | None, float | None]:
    if switch is None or switch.after is None:
        return None, None
    new_model = model_named(switch.after, runs, prices)
    new = prices.rates(new_model)
    old_model = switch.before and model_named(switch.before, runs, prices)
    old = prices.rates(old_model)
    if new is None:
        return new_model, None
    if not runs and old and old.cost(TYPICAL_TOKENS):
        return new_model, new.cost(TYPICAL_TOKENS) / old.cost(TYPICAL_TOKENS)
    return new_model, with_model(runs, new, prices, old_model)
