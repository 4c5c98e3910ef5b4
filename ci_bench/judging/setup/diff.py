"""`diff`: what a pull request's changes to instruction files and model names will cost."""

import math
from collections import Counter
from collections.abc import Sequence

from ci_bench.judging.setup.repricing import with_added_tokens, with_model
from ci_bench.model.diff import ModelSwitch, SetupDiff
from ci_bench.model.rates import TYPICAL_TOKENS, PriceList
from ci_bench.model.run import Run
from ci_bench.model.setup import DiffPriced, SetupChange, Split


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
