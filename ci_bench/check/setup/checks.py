"""Detects the four kinds of setup change that runs can show.

- `price`: the same tokens cost more or less, because the model, its tier or its price changed.
- `cache`: the share read from the cache differs from what is usual for a run of this length.
- `opening`: the size of the main agent's first request changed. Every later call sends it again.
- `step`: the last few runs, this one included, all clearly cost more or all less than those before.
"""

import math
from collections import Counter
from functools import partial
from itertools import pairwise
from statistics import median

from ci_bench.check.baseline import JudgingContext
from ci_bench.check.prices import TYPICAL_RATES, TYPICAL_TOKENS, PriceList, Rates, Tokens, read_tokens, sum_tokens
from ci_bench.check.setup.comparison import (
    USUAL_RUNS,
    Differences,
    SetupChange,
    Split,
    find_differences,
    find_shift,
    find_split,
    median_ratios,
    robust_spread,
)
from ci_bench.check.setup.repricing import ratio_with_added_tokens
from ci_bench.core.run import Run, metric_values

_MIN_REPORTED_RATIO = 1.05

_MIN_MAIN_MODEL_SHARE = 0.25  # of a run's cost
_MIN_PRICE_Z, _MIN_PRICE_Z_WITH_TIER, _MIN_PRICE_SPREAD = 7, 3, 0.02

_MIN_CACHE_Z, _MIN_CACHE_SPREAD = 3.3, 0.2
_LENGTH_EXPONENT = 0.5  # in real runs, the odds of a miss fall with the square root of a run's length
_MIN_HIT_RATE_GAIN = 0.1  # an unusually long run gains a few points anyway
_MIN_MISS_RATE, _MAX_MISS_RATE = 0.01, 0.97  # beyond these, the odds swing widely while the cost stays the same

_MIN_OPENING_Z, _MIN_OPENING_SPREAD = 3, 0.02
_MAX_STEADY_SPREAD = 0.1  # a wider spread means that the first request includes the task's own text

MIN_STEP_RATIO = 1.15
MIN_STEP_RUNS, _MAX_STEP_RUNS = 3, 20  # since the step; an older one is reported as drift
NOISE_RUNS, MIN_NOISE = 50, 0.02
# How many runs give the level before a step, and by how many times the noise the step must exceed it. The short window
# sees past an incident that ended recently. Its median is less certain, so it requires more.
_LEVEL_WINDOWS = ((20, 2.6), (5, 5))
_FALL_STRICTNESS = 1.3  # a fall is less urgent than a rise, so it needs more evidence


def find_setup_changes(run: Run, others: list[Run], context: JudgingContext, min_runs: int) -> list[SetupChange]:
    """Returns the changes of price, cache and opening that are large enough to report."""
    rule, prices = context.rules.setup, context.prices
    min_ratio = min(_MIN_REPORTED_RATIO, rule.warn_ratio or math.inf, rule.fail_ratio or math.inf)

    def if_large(change: SetupChange | None) -> SetupChange | None:
        return change if change and change.ratio and max(change.ratio, 1 / change.ratio) >= min_ratio else None

    price = if_large(_find_model_change(run, others, prices, min_runs))
    opening = if_large(_find_opening_change(run, others, prices, min_runs))
    cache = None
    if not run.ended_early:  # otherwise its figures are partial
        cache = if_large(_find_cache_change(run, others, prices, min_runs))
        if price is None and cache is None:  # cache writes have two rates, and a Run does not tell them apart
            price = if_large(_find_rate_change(run, others, prices, min_runs))
    return [change for change in (price, cache, opening) if change]


def _cost_factors(ratio: float) -> dict[str, float]:
    return {"cost_usd": ratio, "subagent_cost_usd": ratio}


# Price


def _find_model_change(run: Run, others: list[Run], prices: PriceList, min_runs: int) -> SetupChange | None:
    """Finds a new model. Both are priced at today's rates, so neither noise nor new `prices` affect the ratio."""
    named = [other for other in others if other.model]
    for model in _main_models(run):
        split = find_split(named, [_uses_model(other, model) for other in named], min_runs)
        if split is None or split.is_intermittent:
            continue
        usual = split.before[-USUAL_RUNS:]
        if ratio := _ratio_by_rates(run, usual, prices) or _ratio_by_markup(run, usual):
            [(usual_model, _)] = Counter(other.model or "" for other in usual).most_common(1)
            differences = find_differences(run, split)
            differences.model = usual_model, model
            return SetupChange(
                kind="price", ratio=ratio, split=split, differences=differences, factors=_cost_factors(ratio)
            )
    return None


def _find_rate_change(run: Run, others: list[Run], prices: PriceList, min_runs: int) -> SetupChange | None:
    """Finds a new rate for the same model.

    A run can also pay for things that its tokens do not show, such as searches. So unless the tier is new, it takes a
    wider gap to warn, and it never fails.
    """
    if "prices" in (run.cost_source or ""):  # the user has set that rate
        return None
    alike = [other for other in others if other.model == run.model and other.cost_source == run.cost_source]
    has_new_tier = bool(alike) and alike[-1].price_tier != run.price_tier
    min_z = _MIN_PRICE_Z_WITH_TIER if has_new_tier or run.price_tier else _MIN_PRICE_Z
    # Trying typical rates first saves most checks from loading the price list.
    if find_shift(run, alike, _log_markup, min_z, _MIN_PRICE_SPREAD, min_runs) is None:
        return None
    shift = find_shift(run, alike, partial(_log_markup, prices=prices), min_z, _MIN_PRICE_SPREAD, min_runs)
    if shift is None:
        return None
    ratio, differences = math.exp(shift.size), find_differences(run, shift.split)
    return SetupChange(
        kind="price",
        ratio=ratio,
        split=shift.split,
        differences=differences,
        factors=_cost_factors(ratio),
        may_be_work=not differences.tier,
    )


def _main_models(run: Run) -> list[str]:
    """Returns the most expensive model, and any other with a large part of the cost, such as a subagent's."""
    min_usd = _MIN_MAIN_MODEL_SHARE * (run.cost_usd or math.inf)
    large = [name for name, use in (run.models or {}).items() if name != run.model and (use.cost_usd or 0) >= min_usd]
    return [run.model, *large] if run.model else []


def _uses_model(run: Run, model: str) -> bool:
    return run.model == model or (model in (run.models or ()) and model in _main_models(run))


def _blended_rates(run: Run, prices: PriceList) -> Rates | None:
    """Returns the rates of the run's models, weighted by their tokens, or None if its main model has no price."""
    main = prices.rates(run.model, read_tokens(run))
    uses = [(prices.rates(model), use.total_tokens) for model, use in (run.models or {}).items()]
    priced = [(rates, tokens) for rates, tokens in uses if rates and tokens]
    if main is None or len(priced) < 2:
        return main
    total = sum(tokens for _, tokens in priced)
    return Rates(*(sum(rates[kind] * tokens for rates, tokens in priced) / total for kind in range(len(main))))


def _ratio_by_rates(run: Run, usual: list[Run], prices: PriceList) -> float | None:
    new_rates = _blended_rates(run, prices)
    old_rates = [rates for other in usual if (rates := _blended_rates(other, prices))]
    if new_rates is None or not old_rates:
        return None
    work = sum_tokens(usual) or TYPICAL_TOKENS
    old_cost = median(rates.cost(work) for rates in old_rates)
    return new_rates.cost(work) / old_cost if old_cost else None


def _ratio_by_markup(run: Run, usual: list[Run]) -> float | None:
    """Compares what was paid for the tokens, for a model without a known price whose cost the agent reports."""
    same_source = (other for other in usual if other.cost_source == run.cost_source)
    markups = [each for each in map(_log_markup, same_source) if each is not None]
    markup = _log_markup(run)
    if markup is None or not markups:
        return None
    return math.exp(markup - median(markups))


def _log_markup(run: Run, prices: PriceList | None = None) -> float | None:
    """Returns the logarithm of the run's cost over the cost of its tokens, at `prices` or else at typical rates."""
    cost, tokens = run.value("cost_usd"), read_tokens(run)
    if not cost or not tokens:
        return None
    rates = _blended_rates(run, prices) if prices else None
    token_cost = (rates or TYPICAL_RATES).cost(tokens)
    return math.log(cost / token_cost) if token_cost else None


# Cache


def _find_cache_change(run: Run, others: list[Run], prices: PriceList, min_runs: int) -> SetupChange | None:
    tokens = read_tokens(run)
    if tokens is None:
        return None
    by_calls = bool(run.model_calls) and sum(bool(other.model_calls) for other in others) >= min_runs
    shift = find_shift(run, others, partial(_log_miss_odds, by_calls), _MIN_CACHE_Z, _MIN_CACHE_SPREAD, min_runs)
    if shift is None or (shift.size > 0 and _is_cold_start(run, tokens, others)):
        return None

    usual_odds = _miss_odds(tokens) / math.exp(shift.size)  # for a run of this length
    usual_rate, rate = 1 / (1 + usual_odds), tokens.cache_read / tokens.prompt
    if 0 <= rate - usual_rate < _MIN_HIT_RATE_GAIN:
        return None
    work = sum_tokens(shift.split.before[-USUAL_RUNS:]) or tokens
    rates = prices.rates_or_typical(shift.split.before[-1].model, TYPICAL_TOKENS)
    if not rates.cost(work):
        return None
    ratio = rates.cost(_apply_cache_change(work, tokens, usual_rate)) / rates.cost(work)
    return SetupChange(
        kind="cache",
        ratio=ratio,
        before=usual_rate if work.cache_read else 0,
        after=rate,
        split=shift.split,
        differences=find_differences(run, shift.split),
        factors=_cost_factors(ratio),
    )


def _is_cold_start(run: Run, tokens: Tokens, others: list[Run]) -> bool:
    """Whether an empty cache explains the misses. It misses each token once, which is much of a short run."""
    calls = run.value("model_calls")
    if not calls:
        return False
    is_shortest = all(theirs > 1.5 * calls for theirs in metric_values(others, "model_calls"))
    # With no equally short run to compare with, assume a context that grows fast. Otherwise, one that hardly grows.
    max_miss_rate = 2 / (calls + 1) if is_shortest else 1.1 / calls
    return tokens.uncached / tokens.prompt <= max_miss_rate


def _miss_odds(tokens: Tokens) -> float:
    rate = min(max(tokens.uncached / tokens.prompt, _MIN_MISS_RATE), _MAX_MISS_RATE)
    return rate / (1 - rate)


def _log_miss_odds(by_calls: bool, run: Run) -> float | None:
    """Returns the log odds that a prompt token missed the cache, corrected for the run's calls or tokens."""
    tokens = read_tokens(run)
    if tokens is None or run.cache_read_tokens is None:
        return None
    length = run.value("model_calls") if by_calls else tokens.prompt
    if not length or length < 2:  # a single call has no earlier one to read from
        return None
    return math.log(_miss_odds(tokens)) + _LENGTH_EXPONENT * math.log(length)


def _apply_cache_change(work: Tokens, run: Tokens, usual_rate: float) -> Tokens:
    """Returns the usual work after losing the same share of its cache hits, or of its misses, as the run did."""
    rate = run.cache_read / run.prompt
    if rate < usual_rate:
        lost = work.cache_read * (1 - rate / usual_rate)
        written = lost * run.cache_write / run.uncached
        return Tokens(work.input + lost - written, work.output, work.cache_read - lost, work.cache_write + written)
    left = (1 - rate) / (1 - usual_rate)
    return Tokens(work.input * left, work.output, work.prompt - work.uncached * left, work.cache_write * left)


# Opening


def _find_opening_change(run: Run, others: list[Run], prices: PriceList, min_runs: int) -> SetupChange | None:
    shift = find_shift(run, others, _log_opening_tokens, _MIN_OPENING_Z, _MIN_OPENING_SPREAD, min_runs)
    if shift is None:
        return None
    usual_runs = shift.split.before[-USUAL_RUNS:]
    tokens, usual_tokens = run.first_prompt_tokens or 0, math.exp(shift.usual)
    ratio = ratio_with_added_tokens(usual_runs, tokens - usual_tokens, prices)
    if ratio is None:
        return None

    resent = (tokens - usual_tokens) * sum(metric_values(usual_runs, "model_calls"))
    token_factor = 1 + resent / (sum(metric_values(usual_runs, "total_tokens")) or math.inf)
    # Runs that had grown by clearly less do not share this setup. It is a second change, on top of theirs.
    min_tokens = tokens * math.exp(-_MIN_OPENING_Z * shift.spread)
    since = [other for other in shift.split.since if (other.first_prompt_tokens or 0) >= min_tokens]
    split = Split(shift.split.before, since)
    differences = find_differences(run, split)
    return SetupChange(
        kind="opening",
        ratio=ratio,
        before=usual_tokens,
        after=tokens,
        split=split,
        differences=differences,
        factors={"cost_usd": ratio, "total_tokens": token_factor, "cache_read_tokens": token_factor},
        may_be_work=shift.spread > _MAX_STEADY_SPREAD and differences == Differences(),
    )


def _log_opening_tokens(run: Run) -> float | None:
    tokens = run.value("first_prompt_tokens")
    return math.log(tokens) if tokens else None


# Step


def find_step(run: Run, others: list[Run], context: JudgingContext) -> SetupChange | None:
    """Finds a step in the cost that the last few runs share with this one."""
    min_runs = context.rules.baseline.min_runs
    points = _comparable_log_costs(run, others, context.prices)
    if len(points) < min_runs + MIN_STEP_RUNS or points[-1][0] is not run:
        return None
    runs, costs = [each for each, _ in points], [cost for _, cost in points]
    found = find_step_at_end(costs, min_runs)
    if found is None:
        return None

    length, window = found
    usual, now = median(costs[:-length][-window:]), median(costs[-MIN_STEP_RUNS:])
    split = Split([each for each in runs[:-length] if not each.was_rejected], runs[-length:-1])
    if not split.before:
        return None
    return SetupChange(
        kind="step",
        ratio=math.exp(now - usual),
        before=math.exp(usual),
        after=math.exp(now),
        split=split,
        differences=find_differences(run, split),
        # The judged run is left out, so that it cannot raise its own limit.
        factors=median_ratios(split.before[-window:], split.since, context.rules.metrics),
    )


def _comparable_log_costs(run: Run, others: list[Run], prices: PriceList) -> list[tuple[Run, float]]:
    """Returns the runs whose costs are comparable with this run's, and last the run itself, with their log costs."""
    if run.task and has_repeated_tasks(others):  # the costs of such a job rise and fall with the order of its tasks
        others = [other for other in others if other.task in (None, run.task)]
    source, points = run.cost_source, []
    for each in (*others[-(NOISE_RUNS + _MAX_STEP_RUNS) :], run):
        if source and each.cost_source not in (None, source):
            continue
        cost = each.value("cost_usd")
        if cost and "prices" in (source or ""):  # the user's prices may have changed, so today's apply to all
            tokens = read_tokens(each)
            cost = prices.rates_or_typical(each.model, tokens).cost(tokens) if tokens else None
        if cost:
            points.append((each, math.log(cost)))
    return points


def has_repeated_tasks(runs: list[Run]) -> bool:
    """Whether the named tasks ran at least twice on average."""
    tasks = [run.task for run in runs if run.task]
    return len(set(tasks)) <= len(tasks) / 2


def find_step_at_end(log_costs: list[float], min_runs: int) -> tuple[int, int] | None:
    """Returns how many of the last costs all rose or all fell, and how many before them give the old level."""
    # Successive differences measure the noise without being inflated by an old incident.
    steps = (a - b for a, b in pairwise(log_costs[-NOISE_RUNS:]))
    noise = max(MIN_NOISE, robust_spread(steps) / math.sqrt(2))
    rise = _find_longest_rise(log_costs, noise, min_runs)
    return rise or _find_longest_rise([-cost for cost in log_costs], noise * _FALL_STRICTNESS, min_runs)


def _find_longest_rise(costs: list[float], noise: float, min_runs: int) -> tuple[int, int] | None:
    found, cheapest = None, min(costs[-MIN_STEP_RUNS:])
    if cheapest - min(costs) < math.log(MIN_STEP_RATIO):
        return None
    for length in range(MIN_STEP_RUNS, min(_MAX_STEP_RUNS, len(costs) - min_runs) + 1):
        cheapest = min(cheapest, costs[-length])
        for window, times_noise in _LEVEL_WINDOWS:
            level = median(costs[:-length][-window:])
            if cheapest - level >= max(math.log(MIN_STEP_RATIO), times_noise * noise):
                found = length, window
                break
    return found
