"""`step`: have the last few runs, this one included, all been clearly dearer than those before?"""

import math
from collections.abc import Iterable
from itertools import pairwise
from statistics import median

from ci_bench.judging.setup.differences import differences
from ci_bench.judging.setup.splits import Signal, robust_spread
from ci_bench.model.rates import PriceList, rates_or_typical, tokens_of
from ci_bench.model.run import Run, recorded
from ci_bench.model.setup import CostStepped, SetupChange, Split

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
