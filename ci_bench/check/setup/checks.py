"""`price`: do the same tokens cost more, because the model, its tier or its price changed?

`cache`: is far less read from the cache than a run of this length usually reads?

`opening`: is the main agent's first request larger? Every later call sends it again.

`step`: have the last few runs, this one included, all been clearly dearer than those before?
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import pairwise
from statistics import median

from msgspec import structs

from ci_bench.check.report import (
    CacheChanged,
    CostStepped,
    Differences,
    OpeningChanged,
    PriceChanged,
    SetupChange,
    Split,
)
from ci_bench.check.setup.repricing import with_added_tokens
from ci_bench.check.setup.splits import USUAL_RUNS, Shift, Signal, differences, find_shift, find_split, robust_spread
from ci_bench.core.rates import (
    TYPICAL_RATES,
    TYPICAL_TOKENS,
    PriceList,
    Rates,
    Tokens,
    rates_or_typical,
    tokens_of,
    total_tokens_of,
)
from ci_bench.core.run import Run, recorded

_A_MAIN_SHARE = 0.25  # of a run's cost
_MIN_PRICE_SPREAD = 0.02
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
        shift = None if markup is None else find_shift(markup, signal, least_z, _MIN_PRICE_SPREAD, min_runs)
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


_MIN_CACHE_Z, _MIN_CACHE_SPREAD = 3.3, 0.2
_BY_LENGTH = 0.5  # in real runs, the odds of a miss fall as the square root of a run's length
_WORTH_CALLING_NEWS = 0.1  # more hits, as a share of the prompt; an unusually long run gains a few points anyway
_FEWEST_MISSES, _MOST_MISSES = 0.01, 0.97  # beyond these, the odds swing widely while the cost stays the same


def find_cache_change(run: Run, others: list[Run], prices: PriceList, min_runs: int) -> SetupChange | None:
    tokens = tokens_of(run)
    counts_calls = bool(run.model_calls) and sum(bool(other.model_calls) for other in others) >= min_runs
    misses = _misses(run, counts_calls)
    if tokens is None or misses is None:
        return None
    signal = [(other, each) for other in others if (each := _misses(other, counts_calls)) is not None]
    shift = find_shift(misses, signal, _MIN_CACHE_Z, _MIN_CACHE_SPREAD, min_runs)
    if shift is None or (misses > shift.usual and _is_a_cold_start(run, tokens, others)):
        return None

    usual_odds = _odds_of_a_miss(tokens) / math.exp(misses - shift.usual)
    usual_share, share = 1 / (1 + usual_odds), tokens.cache_read / tokens.prompt
    if 0 <= share - usual_share < _WORTH_CALLING_NEWS:
        return None
    work = total_tokens_of(shift.split.before[-USUAL_RUNS:]) or tokens
    rates = rates_or_typical(prices, shift.split.before[-1].model)
    if not rates.cost(work):
        return None
    ratio = rates.cost(_with_hits_like(work, tokens, usual_share)) / rates.cost(work)
    return SetupChange(
        kind="cache",
        evidence=CacheChanged(usual_share if work.cache_read else 0, share),
        ratio=ratio,
        split=shift.split,
        differences=differences(run, shift.split),
        factors={"cost_usd": ratio, "subagent_cost_usd": ratio},
    )


def has_cache_figures(run: Run) -> bool:
    return run.cache_read_tokens is not None and tokens_of(run) is not None


def _is_a_cold_start(run: Run, tokens: Tokens, others: list[Run]) -> bool:
    """A sound cache that starts empty misses each token once. In a run of few calls, that is much of the prompt."""
    calls = run.value("model_calls")
    if not calls:
        return False
    is_the_shortest = all(theirs > 1.5 * calls for theirs in recorded(others, "model_calls"))
    # With no run as short to go by, allow for a context that grows fast. Otherwise, for one that hardly grows.
    most_misses = 2 / (calls + 1) if is_the_shortest else 1.1 / calls
    return tokens.uncached / tokens.prompt <= most_misses


def _odds_of_a_miss(tokens: Tokens) -> float:
    share = min(max(tokens.uncached / tokens.prompt, _FEWEST_MISSES), _MOST_MISSES)
    return share / (1 - share)


def _misses(run: Run, counts_calls: bool) -> float | None:
    """The log odds that a prompt token missed the cache, corrected for the run's length in calls, else in tokens."""
    tokens = tokens_of(run)
    if tokens is None or run.cache_read_tokens is None:
        return None
    length = run.value("model_calls") if counts_calls else tokens.prompt
    if not length or length < 2:  # a single call has no earlier one to read from
        return None
    return math.log(_odds_of_a_miss(tokens)) + _BY_LENGTH * math.log(length)


def _with_hits_like(work: Tokens, run: Tokens, usual_share: float) -> Tokens:
    """The usual work, had it lost the same part of its hits as the run, or been spared the same part of its misses."""
    share = run.cache_read / run.prompt
    if share < usual_share:
        lost = work.cache_read * (1 - share / usual_share)
        written = lost * run.cache_write / run.uncached
        return Tokens(work.input + lost - written, work.output, work.cache_read - lost, work.cache_write + written)
    left = (1 - share) / (1 - usual_share)
    return Tokens(work.input * left, work.output, work.prompt - work.uncached * left, work.cache_write * left)


_MIN_OPENING_Z, _MIN_OPENING_SPREAD = 3, 0.02
_STEADY = 0.1  # a wider spread means that the first request holds the task's own text


def find_opening_change(run: Run, others: list[Run], prices: PriceList, min_runs: int) -> SetupChange | None:
    tokens = run.value("first_prompt_tokens")
    if not tokens:
        return None
    signal = [(other, math.log(size)) for other in others if (size := other.value("first_prompt_tokens"))]
    shift = find_shift(math.log(tokens), signal, _MIN_OPENING_Z, _MIN_OPENING_SPREAD, min_runs)
    if shift is None:
        return None

    usual_runs, usual_tokens = shift.split.before[-USUAL_RUNS:], math.exp(shift.usual)
    ratio = with_added_tokens(usual_runs, tokens - usual_tokens, prices)
    if ratio is None:
        return None
    resent = (tokens - usual_tokens) * sum(recorded(usual_runs, "model_calls"))
    more_tokens = 1 + resent / (sum(recorded(usual_runs, "total_tokens")) or math.inf)
    split = _without_smaller_growth(tokens, shift)
    causes = differences(run, split)
    return SetupChange(
        kind="opening",
        evidence=OpeningChanged(usual_tokens, tokens),
        ratio=ratio,
        split=split,
        differences=causes,
        is_confirmed=shift.spread <= _STEADY or bool(split.since) or causes != Differences(),
        factors={"cost_usd": ratio, "total_tokens": more_tokens, "cache_read_tokens": more_tokens},
    )


def _without_smaller_growth(tokens: float, shift: Shift) -> Split:
    """Runs that had grown by clearly less do not share this set-up. It is a second change, on top of theirs."""
    least = tokens * math.exp(-_MIN_OPENING_Z * shift.spread)
    return Split(shift.split.before, [run for run in shift.split.since if (run.first_prompt_tokens or 0) >= least])


LEAST_STEP = 1.15
FEWEST_RUNS, _MOST_RUNS = 3, 20  # since the step; after that it is drift's to report
NOISE_RUNS, LEAST_NOISE = 50, 0.02
# How many runs give the level before the step, and by how many times the noise it must be passed. The short window
# sees past an episode that ended not long ago. Its median is less sure, so it asks for more.
_LEVELS = ((20, 2.6), (5, 5))
_STRICTER_FOR_A_FALL = 1.3  # good news can wait until it is sure


def find_step(
    run: Run, others: list[Run], prices: PriceList, metrics: Iterable[str], min_runs: int
) -> SetupChange | None:
    signal = _log_costs(run, _comparable_work(run, others), prices)
    if len(signal) < min_runs + FEWEST_RUNS or signal[-1][0] is not run:
        return None
    costs = [cost for _, cost in signal]
    found = step_at_the_end(costs, min_runs)
    if found is None:
        return None

    length, window = found
    runs = [each for each, _ in signal]
    usual, now = median(costs[:-length][-window:]), median(costs[-FEWEST_RUNS:])
    split = Split([each for each in runs[:-length] if not each.was_rejected], runs[-length:-1])
    if not split.before:
        return None
    return SetupChange(
        kind="step",
        evidence=CostStepped(math.exp(usual), math.exp(now)),
        ratio=math.exp(now - usual),
        split=split,
        differences=differences(run, split),
        factors=_factors(split.before[-window:], split.since, metrics),
        may_fail=False,
    )


def step_at_the_end(log_costs: list[float], min_runs: int) -> tuple[int, int] | None:
    """How many of the last costs have all risen or all fallen, and how many before them give the earlier level."""
    # Successive differences give a noise that an old episode does not inflate.
    differences_in_turn = (a - b for a, b in pairwise(log_costs[-NOISE_RUNS:]))
    noise = max(LEAST_NOISE, robust_spread(differences_in_turn) / math.sqrt(2))
    rise = _longest_rise(log_costs, noise, min_runs)
    return rise or _longest_rise([-cost for cost in log_costs], noise * _STRICTER_FOR_A_FALL, min_runs)


def repeats_its_tasks(runs: list[Run]) -> bool:
    tasks = [run.task for run in runs if run.task]
    return len(set(tasks)) <= len(tasks) / 2


def _comparable_work(run: Run, others: list[Run]) -> list[Run]:
    """A series that repeats named tasks rises and falls with their order, so only the run's own task counts."""
    if run.task and repeats_its_tasks(others):
        return [other for other in others if other.task in (None, run.task)]
    return others


def _log_costs(run: Run, others: list[Run], prices: PriceList) -> Signal:
    """The costs that can be compared with the run's, and then its own. Those from another source cannot."""
    source, signal = run.cost_source, []
    for each in (*others[-(NOISE_RUNS + _MOST_RUNS) :], run):
        if source and each.cost_source not in (None, source):
            continue
        cost, tokens = each.value("cost_usd"), None
        if cost and "prices" in (source or ""):  # the user's prices may have changed, so today's apply to all
            tokens = tokens_of(each)
            cost = rates_or_typical(prices, each.model).cost(tokens) if tokens else None
        if cost:
            signal.append((each, math.log(cost)))
    return signal


def _longest_rise(costs: list[float], noise: float, min_runs: int) -> tuple[int, int] | None:
    """How many of the last costs have all risen, and how many before them give the level that they rose from."""
    found, cheapest = None, min(costs[-FEWEST_RUNS:])
    if cheapest - min(costs) < math.log(LEAST_STEP):
        return None
    for length in range(FEWEST_RUNS, min(_MOST_RUNS, len(costs) - min_runs) + 1):
        cheapest = min(cheapest, costs[-length])
        for window, times_noise in _LEVELS:
            level = median(costs[:-length][-window:])
            if cheapest - level >= max(math.log(LEAST_STEP), times_noise * noise):
                found = length, window
                break
    return found


def _factors(before: list[Run], since: list[Run], metrics: Iterable[str]) -> dict[str, float]:
    """How far the other runs have moved. The judged run has no say in the room that it gets."""
    factors = {}
    for metric in metrics:
        old, new = recorded(before, metric), recorded(since, metric)
        if old and new and median(old):
            factors[metric] = median(new) / median(old)
    return factors
