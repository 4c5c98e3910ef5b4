"""`cache`: is far less read from the cache than a run of this length usually reads?"""

import math

from ci_bench.judging.setup.differences import differences
from ci_bench.judging.setup.splits import USUAL_RUNS, find_shift
from ci_bench.model.rates import PriceList, Tokens, rates_or_typical, tokens_of, total_tokens_of
from ci_bench.model.run import Run, recorded
from ci_bench.model.setup import CacheChanged, SetupChange

_LEAST_Z, _LEAST_SPREAD = 3.3, 0.2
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
    shift = find_shift(misses, signal, _LEAST_Z, _LEAST_SPREAD, min_runs)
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
