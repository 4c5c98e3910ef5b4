"""Finds the lasting changes in a job's cost: when each began, its size, and what changed in the setup.

The check looks for a change at the end of a history. This applies the same rules along the whole of it.
The search uses medians, which a runaway cannot move. The size is a ratio of means, as in `compare`, like a bill.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import groupby, pairwise
from operator import attrgetter
from statistics import fmean, median
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.lib.stride_tricks import sliding_window_view

from ci_bench.check.baseline import JudgingContext
from ci_bench.check.estimator import RatioEstimate, estimate_ratio
from ci_bench.check.pace import month_before
from ci_bench.check.prices import TYPICAL_RATES
from ci_bench.check.scores import FloatArray
from ci_bench.check.setup.checks import (
    MIN_NOISE,
    MIN_STEP_RATIO,
    MIN_STEP_RUNS,
    NOISE_RUNS,
    find_setup_changes,
    find_step_at_end,
    has_repeated_tasks,
)
from ci_bench.check.setup.comparison import (
    MAD_TO_STDDEV,
    USUAL_RUNS,
    Differences,
    SetupChange,
    Split,
    find_differences,
)
from ci_bench.core.run import TOKEN_KINDS, UNIX_EPOCH, Run, metric_values
from ci_bench.history.sums import Period

_MIN_SEARCHED_TIME = timedelta(days=180)
_MIN_TIME_BEFORE = timedelta(days=30)  # before the first day, as a baseline

_MIN_FAILURE_STREAK = 5  # fewer failures in a row are accidents, and their costs say nothing about the job's
_MAX_BURST = timedelta(days=4)
_MIN_DAYS_TO_GROUP = 21  # with this many days of runs a day counts once, so that nights and weekends are not changes

_SETUP_BASELINE_RUNS = 100
_NEARBY_RUNS = 5  # changes that begin within this many runs are one change
_MAX_NEW_MODEL_SHARE = 0.2  # of the earlier runs
_MIN_SHARE_OF_WORK = 0.1  # of the change in all kinds of token, weighted by their usual prices

_MIN_STEP_Z = 4.5  # high, because the best of many possible splits always looks a little better than chance
_MAX_NOISE_MULTIPLE = 3  # one extreme run counts as this far from its neighbours at most
_MIN_POINTS_FOR_Z = 5  # after a step, before their mean is tested


class CostChange(Struct, kw_only=True):
    """A lasting change in what a job's run costs."""

    date: datetime  # of the first run at the new cost
    size: RatioEstimate  # of all runs until the next change, against those since the last
    findings: list[SetupChange]  # what the setup check found at that time
    differences: Differences
    failures: Literal["began", "ended"] | None  # whether most runs began or ceased to fail then
    work: dict[str, tuple[float, float]]  # the mean before and since, of the tokens and calls that moved with the cost
    runs: float  # at the new cost
    runs_per_month: float  # in the 30 days to the job's latest run
    ended_at: datetime | None = None  # set if the next change went back to the earlier cost
    is_reversal: bool = False  # this change undoes the one before

    @property
    def is_clear(self) -> bool:
        """Whether the interval rules out an unchanged cost."""
        return self.size.is_clear


def search_start(days: Period) -> datetime:
    """Returns the date from which runs are needed to find the changes on those days.

    For up to 150 days it depends only on the last one, so that `spend` and the page search the same runs.
    """
    return min(days.end - _MIN_SEARCHED_TIME, days.start - _MIN_TIME_BEFORE)


def find_cost_changes(runs: list[Run], context: JudgingContext, sampled_share: float = 1) -> list[CostChange]:
    """`runs` are one job's, oldest first. If they are a sample, `sampled_share` is their share of all its runs.

    The setup has little noise, so it dates a change best. Steps in the cost are searched for between those dates.
    """
    costs = _CostSeries(runs, context.rules.baseline.min_runs, sampled_share)
    setups, count = _find_new_setups(costs, context), len(costs.runs)
    steps = [step for start, end in pairwise([0, *setups, count]) for step in costs.find_steps(start, end)]
    bounds = [0, *sorted([*setups, *steps]), count]
    changes: list[CostChange] = []
    while len(changes) + 2 < len(bounds):
        previous, start, end = bounds[len(changes) : len(changes) + 3]
        if change := _measure_change(costs, previous, start, end, setups.get(start, [])):
            changes.append(change)
        else:  # no change after all, so the one before lasts longer and is measured again
            del bounds[len(changes) + 1], changes[-1:]
    for change, following in pairwise(changes):
        if not change.is_reversal and _undoes(following, change):
            change.ended_at, following.is_reversal = following.date, True
    return changes


def _undoes(following: CostChange, change: CostChange) -> bool:
    """A new model that is still in use has not ended, even if something else has brought the cost back."""
    if change.differences.model and not following.differences.model:
        return False
    is_back = _is_large(change.size.ratio) and not _is_large(change.size.ratio * following.size.ratio)
    return is_back and change.is_clear and following.is_clear


def _is_large(ratio: float) -> bool:
    return not 1 / MIN_STEP_RATIO < ratio < MIN_STEP_RATIO


def _measure_change(
    costs: "_CostSeries", previous: int, start: int, end: int, setup_changes: list[SetupChange]
) -> CostChange | None:
    """Compares the runs from `start` to `end` with those from `previous` to `start`.

    It returns None unless the setup changed much, or the median and the mean both moved far in the same direction.
    """
    runs, median_ratio = costs.runs, costs.median_usd(start, end) / costs.median_usd(previous, start)
    has_new_setup = _is_large(math.prod(each.ratio for each in setup_changes))
    if not has_new_setup and not _is_large(median_ratio):
        return None
    old, new = costs.all_runs(previous, start), costs.all_runs(start, end)
    size = estimate_ratio(old, new)
    if size is None or not (has_new_setup or (_is_large(size.ratio) and (median_ratio > 1) == (size.ratio > 1))):
        return None
    # Noise can put a step a run or two away from its cause, so the nearest runs are left out of the comparison.
    end_of_before = max(start - MIN_STEP_RUNS + 1, previous + 1)
    before = runs[max(previous, end_of_before - USUAL_RUNS) : end_of_before]
    differences = find_differences(runs[min(start + MIN_STEP_RUNS, end) - 1], Split(before, []))
    for found in (each.differences for each in setup_changes):
        differences.model, differences.tier = found.model or differences.model, found.tier or differences.tier
    return CostChange(
        date=costs.dates[start],
        size=size,
        findings=setup_changes,
        differences=differences,
        failures=_compare_failures(runs[previous:start], runs[start:end]),
        work=_compare_work(old, new, size.ratio),
        runs=len(new) / costs.sampled_share,
        runs_per_month=runs_per_month(costs.all_runs(0, len(runs))) / costs.sampled_share,
    )


def runs_per_month(runs: list[Run]) -> float:
    """Returns the pace of the 30 days to the latest run, which is the same whichever command asks."""
    return month_before(runs[-1].date or UNIX_EPOCH, runs).runs_per_month


def _compare_work(before: list[Run], since: list[Run], cost_ratio: float) -> dict[str, tuple[float, float]]:
    """Returns the calls and the kinds of token that moved far with the cost, except kinds that cost little."""
    means = {}
    for metric in ("model_calls", *TOKEN_KINDS):
        old, new = metric_values(before, metric), metric_values(since, metric)
        if old and new:
            means[metric] = fmean(old), fmean(new)
    rates = dict(zip(TOKEN_KINDS, TYPICAL_RATES, strict=True))
    weights = {kind: rates[kind] * abs(new - old) for kind, (old, new) in means.items() if kind in rates}
    return {
        metric: (old, new)
        for metric, (old, new) in means.items()
        if (new > old * MIN_STEP_RATIO if cost_ratio > 1 else old > new * MIN_STEP_RATIO)
        and weights.get(metric, math.inf) >= _MIN_SHARE_OF_WORK * sum(weights.values())
    }


def _compare_failures(before: list[Run], since: list[Run]) -> Literal["began", "ended"] | None:
    mostly_failed, mostly_fails = (2 * sum(run.ended_early for run in runs) > len(runs) for runs in (before, since))
    if mostly_failed == mostly_fails:
        return None
    return "began" if mostly_fails else "ended"


class _CostSeries:
    """A job's costs over time, reduced to independent points: one for each burst of pushes, or for each day.

    Every index that it takes or returns is an index into `runs`.
    """

    def __init__(self, runs: list[Run], min_runs: int, sampled_share: float) -> None:
        self.sampled_share = sampled_share
        self._dated = [run for run in runs if run.date]
        self.runs = _drop_isolated_failures([run for run in self._dated if run.value("cost_usd")])
        self.dates = [run.date or UNIX_EPOCH for run in self.runs]
        self.independent = _pick_one_per_burst(self.runs, self.dates)
        self._logs, self._min_runs = _log_costs(self.runs), min_runs

        days = [list(day) for _, day in groupby(self.independent, lambda index: self.dates[index].date())]
        if len(days) >= _MIN_DAYS_TO_GROUP:
            self._indexes = np.array([day[len(day) // 2] for day in days])
            self._points = np.array([_median(self._logs[day]) for day in days])
        else:
            self._indexes = np.array(self.independent, dtype=int)
            self._points = self._logs[self._indexes]

    def all_runs(self, start: int, end: int) -> list[Run]:
        """Returns every run between those dates. The search skips failed runs, but they were paid for."""
        first = bisect_left(self._dated, self.dates[start], key=attrgetter("date")) if start else 0
        last = bisect_left(self._dated, self.dates[end], key=attrgetter("date")) if end < len(self.runs) else None
        return self._dated[first:last]

    def median_usd(self, start: int, end: int) -> float:
        return float(np.exp(np.median(self._logs[start:end])))

    def find_steps(self, start: int, end: int) -> list[int]:
        first, last = self._indexes.searchsorted([start, end])
        indexes, points = self._indexes[first:last], self._points[first:last]
        steps = _find_steps(points, self._min_runs)
        found: list[int] = []
        for previous, step, following in zip([0, *steps], steps, [*steps[1:], len(points)], strict=False):
            old, new = _median(points[previous:step]), _median(points[step:following])
            # The change can lie inside the day or the burst on either side, so search those run by run.
            earliest, latest = int(indexes[max(step - 2, previous)]) + 1, int(indexes[min(step + 1, following - 1)])
            if found:
                earliest = max(earliest, found[-1] + 1)
            found.append(earliest + _find_start_of_level(self._logs[earliest : latest + 1], old, new))
        return found


def _median(logs: FloatArray) -> float:
    return float(median(logs.tolist()))  # numpy's is slow for a few values


def _drop_isolated_failures(runs: list[Run]) -> list[Run]:
    kept = []
    for failed, group in groupby(runs, attrgetter("ended_early")):
        streak = list(group)
        if not failed or len(streak) >= _MIN_FAILURE_STREAK:
            kept += streak
    return kept


def _pick_one_per_burst(runs: list[Run], dates: list[datetime]) -> list[int]:
    """A large pull request is expensive on every push. Of its pushes within a few days, only the median is kept."""
    singles, bursts = [], []
    latest: dict[tuple[int, str | None], list[int]] = {}
    for index, run in enumerate(runs):
        if not run.pull_request:
            singles.append(index)
            continue
        burst = latest.get((run.pull_request, run.task))
        if burst is None or dates[index] - dates[burst[0]] > _MAX_BURST:
            burst = latest[run.pull_request, run.task] = []
            bursts.append(burst)
        burst.append(index)
    medians = [sorted(burst, key=lambda index: runs[index].cost_usd or 0)[len(burst) // 2] for burst in bursts]
    return sorted(singles + medians)


def _log_costs(runs: list[Run]) -> FloatArray:
    """If a job repeats named tasks, its costs rise and fall with their order. So each task's own level is removed."""
    logs: FloatArray = np.log(np.array([run.cost_usd for run in runs], dtype=float))
    if not any(run.task for run in runs) or not has_repeated_tasks(runs):
        return logs
    by_task: dict[str | None, list[int]] = defaultdict(list)
    for index, run in enumerate(runs):
        by_task[run.task].append(index)
    usual = np.median(logs)
    for indexes in by_task.values():
        logs[indexes] += usual - np.median(logs[indexes])
    return logs


# Changes in the setup


def _find_new_setups(costs: _CostSeries, context: JudgingContext) -> dict[int, list[SetupChange]]:
    """Returns what the setup check finds once a few runs share a new setup, by the index of its first run."""
    runs, min_runs = [costs.runs[index] for index in costs.independent], context.rules.baseline.min_runs
    candidates = {
        *_find_pricing_switches(runs),
        *_find_figure_steps(attrgetter("first_prompt_tokens"), runs, min_runs),
        *_find_figure_steps(_uncached_share, runs, min_runs),
    }
    found: dict[int, list[SetupChange]] = {}
    previous = 0
    for start in sorted(candidates):
        if found and start - previous <= _NEARBY_RUNS:
            continue
        first = max(0, start - _SETUP_BASELINE_RUNS, min(previous, start - min_runs))
        judged = start + MIN_STEP_RUNS - 1
        changes = find_setup_changes(runs[judged], runs[first:judged], context, min(min_runs, max(_NEARBY_RUNS, start)))
        if recent := [each for each in changes if 0 < len(each.split.since) <= MIN_STEP_RUNS + _NEARBY_RUNS]:
            found[_find_first_push(costs, start)], previous = recent, start
    return found


def _find_first_push(costs: _CostSeries, position: int) -> int:
    """Returns the index of that independent run, or of an earlier push that already had its new model or tier."""
    runs, old, start = costs.runs, costs.independent[position - 1], costs.independent[position]
    while start - 1 > old and _pricing(runs[start - 1]) == _pricing(runs[start]) != _pricing(runs[old]):
        start -= 1
    return start


def _pricing(run: Run) -> tuple[str | None, str | None]:
    return run.model, run.price_tier


def _find_pricing_switches(runs: list[Run]) -> Iterator[int]:
    """Yields each index from which several runs in a row have a model or a price tier that was rare before."""
    pricings, start = list(map(_pricing, runs)), 0
    for pricing, streak in groupby(pricings):
        length = len(list(streak))
        if length >= MIN_STEP_RUNS and start:
            before = pricings[max(0, start - USUAL_RUNS) : start]
            if before.count(pricing) <= _MAX_NEW_MODEL_SHARE * len(before):
                yield start
        start += length


def _find_figure_steps(figure: Callable[[Run], float | None], runs: list[Run], min_runs: int) -> list[int]:
    values = np.array(list(map(figure, runs)), dtype=float)
    [known] = np.nonzero(values > 0)
    return [int(known[step]) for step in _find_steps(np.log(values[known]), min_runs)]


def _uncached_share(run: Run) -> float | None:
    if run.cache_read_tokens is None or not run.total_tokens:
        return None
    return 1 - run.cache_read_tokens / run.total_tokens


# Steps in a series of logarithms


def _find_steps(logs: FloatArray, min_runs: int) -> list[int]:
    """Returns the indexes at which a new level begins. It splits at the clearest step, then searches each side."""
    found, stretches = [], [(0, len(logs))]
    while stretches:
        start, end = stretches.pop()
        splits = range(min_runs, end - start - MIN_STEP_RUNS + 1)
        if not splits:
            continue
        z = _score_splits(logs[start:end], splits)
        step = start + splits[z.argmax()]
        if z.max() >= _MIN_STEP_Z and _is_step(logs[start:step], logs[step:end], min_runs):
            found.append(step)
            stretches += [(start, step), (step, end)]
    return sorted(found)


def _is_step(before: FloatArray, since: FloatArray, min_runs: int) -> bool:
    """Whether the check's rule finds a step in the first few values, or a longer stretch stands out from the noise."""
    if len(before) < min_runs or len(since) < MIN_STEP_RUNS:
        return False
    if find_step_at_end([*before[-NOISE_RUNS:].tolist(), *since[:MIN_STEP_RUNS].tolist()], min_runs):
        return True
    if len(since) < _MIN_POINTS_FOR_Z:
        return False
    return bool(_score_splits(np.concatenate([before, since]), [len(before)])[0] >= _MIN_STEP_Z)


def _score_splits(logs: FloatArray, splits: Sequence[int]) -> FloatArray:
    """Return, for each split, how many standard errors apart the means of its two sides are."""
    count, sizes = len(logs), np.asarray(splits)
    rough_noise = max(MIN_NOISE, MAD_TO_STDDEV * float(np.median(np.abs(np.diff(logs)))) / math.sqrt(2))
    level = np.median(sliding_window_view(np.pad(logs, 2, mode="reflect"), 5), axis=1)
    clipped = np.clip(logs, level - _MAX_NOISE_MULTIPLE * rough_noise, level + _MAX_NOISE_MULTIPLE * rough_noise)
    noise = max(rough_noise, float(np.diff(clipped).std()) / math.sqrt(2))
    excess_before = np.cumsum(clipped - clipped.mean())[sizes - 1]
    z: FloatArray = np.abs(excess_before) / np.sqrt(sizes * (count - sizes) / count) / noise
    return z


def _find_start_of_level(logs: FloatArray, old: float, new: float) -> int:
    """Returns the split that best fits the old level before it, and the new level from it on."""
    extra_error = np.abs(logs - old) - np.abs(logs - new)
    return int(np.concatenate([[0], np.cumsum(extra_error[:-1])]).argmin())
