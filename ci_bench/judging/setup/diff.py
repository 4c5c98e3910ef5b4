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


def usual_model(runs: Sequence[Run]) -> str | None:
    uses = Counter(run.model for run in runs if run.model)
    return uses.most_common(1)[0][0] if uses else None


def _priced_switch(
    switch: ModelSwitch | None, runs: Sequence[Run], prices: PriceList
) -> tuple[str | None, float | None]:
    """The old model is the one that the base names. The history may still be of the one before that."""
    if switch is None or switch.after is None:
        return None, None
    usual = usual_model(runs)
    new_model = prices.model_for(switch.after, usual)
    new = prices.rates(new_model)
    old = prices.rates(prices.model_for(switch.before, usual)) if switch.before else None
    if new is None:
        return new_model, None
    if not runs and old and old.cost(TYPICAL_TOKENS):
        return new_model, new.cost(TYPICAL_TOKENS) / old.cost(TYPICAL_TOKENS)
    return new_model, with_model(runs, new, prices, old)
