"""`price`: do the same tokens cost more, because the model, its tier or its price changed?"""

import math
from collections import Counter
from collections.abc import Callable
from statistics import median

from msgspec import structs

from ci_bench.judging.setup.differences import differences
from ci_bench.judging.setup.splits import USUAL_RUNS, Shift, find_shift, find_split
from ci_bench.model.rates import TYPICAL_RATES, TYPICAL_TOKENS, PriceList, Rates, tokens_of, total_tokens_of
from ci_bench.model.run import Run
from ci_bench.model.setup import Differences, PriceChanged, SetupChange, Split

_A_MAIN_SHARE = 0.25  # of a run's cost
_LEAST_SPREAD = 0.02
_Z_WITH_A_NEW_TIER, _Z_WITHOUT = 3, 7


def find_model_change(run: Run, others: list[Run], prices: PriceList, min_runs: int) -> SetupChange | None:
    """Both models are priced at today's rates, so neither a run's noise nor a change to `prices` plays a part."""
    named = [other for other in others if other.model]
    for model in _main_models(run):
        found = find_split(named, [_uses(other, model) for other in named], min_runs)
        if found is None or found.comes_and_goes:
            continue
        usual = found.split.before[-USUAL_RUNS:]
        ratio = _by_price_lists(run, usual, prices) or _by_what_was_paid(run, usual)
        if ratio:
            [(usual_model, _)] = Counter(other.model or "" for other in usual).most_common(1)
            causes = structs.replace(differences(run, found.split), model=(usual_model, model))
            return _change(ratio, found.split, causes)
    return None


def find_rate_change(run: Run, others: list[Run], prices: PriceList, min_runs: int) -> SetupChange | None:
    """The same model at another rate.

    A run can also pay for what its tokens do not show, such as searches. So unless the tier is new, it takes a wider
    gap to warn, and a second run to fail.
    """
    if "prices" in (run.cost_source or ""):  # the user has set that rate
        return None
    alike = [other for other in others if other.model == run.model and other.cost_source == run.cost_source]
    has_new_tier = bool(alike) and alike[-1].price_tier != run.price_tier
    least_z = _Z_WITH_A_NEW_TIER if has_new_tier or run.price_tier else _Z_WITHOUT

    def shift_under(rates_of: Callable[[Run], Rates | None]) -> tuple[Shift, float] | None:
        markup = _markup(run, rates_of)
        signal = [(other, each) for other in alike if (each := _markup(other, rates_of)) is not None]
        shift = None if markup is None else find_shift(markup, signal, least_z, _LEAST_SPREAD, min_runs)
        return (shift, math.exp((markup or 0) - shift.usual)) if shift else None

    if shift_under(lambda each: TYPICAL_RATES) is None:  # this spares most checks the price list
        return None
    confirmed = shift_under(lambda each: _blended_rates(each, prices) or TYPICAL_RATES)
    if confirmed is None:
        return None
    shift, ratio = confirmed
    causes = differences(run, shift.split)
    is_confirmed = bool(causes.tier or shift.split.since)
    return structs.replace(_change(ratio, shift.split, causes), may_fail=is_confirmed, is_confirmed=is_confirmed)


def _change(ratio: float, split: Split, causes: Differences) -> SetupChange:
    factors = {"cost_usd": ratio, "subagent_cost_usd": ratio}
    return SetupChange(
        kind="price", evidence=PriceChanged(), ratio=ratio, split=split, differences=causes, factors=factors
    )


def _main_models(run: Run) -> list[str]:
    """The costliest model, and any other that took a good part of the cost, as a subagent's can."""
    least = _A_MAIN_SHARE * (run.cost_usd or math.inf)
    beside = [model for model, use in (run.models or {}).items() if model != run.model and (use.cost_usd or 0) >= least]
    return [run.model, *beside] if run.model else []


def _uses(run: Run, model: str) -> bool:
    return run.model == model or (model in (run.models or ()) and model in _main_models(run))


def _blended_rates(run: Run, prices: PriceList) -> Rates | None:
    """The rates of the run's models, weighed by their tokens. None if its costliest model has no price."""
    main = prices.rates(run.model)
    uses = [(prices.rates(model), use.total_tokens) for model, use in (run.models or {}).items()]
    priced = [(rates, tokens) for rates, tokens in uses if rates and tokens]
    if main is None or len(priced) < 2:
        return main
    total = sum(tokens for _, tokens in priced)
    return Rates(*(sum(rates[kind] * tokens for rates, tokens in priced) / total for kind in range(len(main))))


def _by_price_lists(run: Run, usual: list[Run], prices: PriceList) -> float | None:
    new_rates = _blended_rates(run, prices)
    old_rates = [rates for other in usual if (rates := _blended_rates(other, prices))]
    if new_rates is None or not old_rates:
        return None
    work = total_tokens_of(usual) or TYPICAL_TOKENS
    old_cost = median(rates.cost(work) for rates in old_rates)
    return new_rates.cost(work) / old_cost if old_cost else None


def _by_what_was_paid(run: Run, usual: list[Run]) -> float | None:
    """For a model without a price, which the agent has priced itself."""
    same_source = (other for other in usual if other.cost_source == run.cost_source)
    markups = [each for other in same_source if (each := _markup(other, lambda each: TYPICAL_RATES)) is not None]
    markup = _markup(run, lambda each: TYPICAL_RATES)
    if markup is None or not markups:
        return None
    return math.exp(markup - median(markups))


def _markup(run: Run, rates_of: Callable[[Run], Rates | None]) -> float | None:
    """The logarithm of what the run cost, over what its tokens cost at those rates."""
    cost, tokens = run.value("cost_usd"), tokens_of(run)
    rates = rates_of(run) if cost and tokens else None
    if not (cost and tokens and rates and rates.cost(tokens)):
        return None
    return math.log(cost / rates.cost(tokens))
