"""A job's lasting changes in cost: when each began, how large it is, and what changed in the set-up.

A job's costs over time, as evidence of a change. What comes in bursts counts once.

Where in a job's runs a new set-up begins.

Finds the steps in a whole series of figures, building on the rule by which the gate finds one at its end.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import groupby, pairwise
from operator import attrgetter
from statistics import median
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ci_bench.check.context import JudgingContext
from ci_bench.check.report import SetupChange, Split
from ci_bench.check.setup.checks import (
    FEWEST_RUNS,
    LEAST_NOISE,
    LEAST_STEP,
    NOISE_RUNS,
    repeats_its_tasks,
    step_at_the_end,
)
from ci_bench.check.setup.findings import setup_changes
from ci_bench.check.setup.splits import MAD_TO_STDDEV, USUAL_RUNS, differences
from ci_bench.core.period import Period
from ci_bench.core.run import LONG_AGO, Run
from ci_bench.spend.totals import CostChange

Logs = NDArray[np.float64]
_LEAST_Z = 4.5  # the best of many places to split is always a little better than chance
_MOST_TIMES_THE_NOISE = 3  # by which one wild run counts
_LONG_STRETCH = 5  # figures since a step, from which their mean can prove it


def steps_in(logs: Logs, min_runs: int) -> list[int]:
    """The indexes at which a new level begins. The clearest step comes first, and then each side is searched."""
    found, stretches = [], [(0, len(logs))]
    while stretches:
        start, end = stretches.pop()
        split = _likeliest_split(logs[start:end], min_runs)
        if split and is_a_step(logs[start : start + split], logs[start + split : end], min_runs):
            found.append(start + split)
            stretches += [(start, start + split), (start + split, end)]
    return sorted(found)


def is_a_step(before: Logs, since: Logs, min_runs: int) -> bool:
    """Whether the gate's rule finds it in the first few figures, or a longer stretch stands out from the noise."""
    if len(before) < min_runs or len(since) < FEWEST_RUNS:
        return False
    if step_at_the_end([*before[-NOISE_RUNS:].tolist(), *since[:FEWEST_RUNS].tolist()], min_runs):
        return True
    return len(since) >= _LONG_STRETCH and _z_of_splits(np.concatenate([before, since]), [len(before)])[0] >= _LEAST_Z


def first_of_the_new_level(logs: Logs, old: float, new: float) -> int:
    """The split that leaves the figures nearest to the old level before it, and to the new one from it on."""
    regret = np.abs(logs - old) - np.abs(logs - new)
    return int(np.concatenate([[0], np.cumsum(regret[:-1])]).argmin())


def _likeliest_split(logs: Logs, min_runs: int) -> int | None:
    splits = range(min_runs, len(logs) - FEWEST_RUNS + 1)
    if not splits:
        return None
    z = _z_of_splits(logs, splits)
    return splits[z.argmax()] if z.max() >= _LEAST_Z else None


def _z_of_splits(logs: Logs, splits: Sequence[int]) -> Logs:
    """How many standard errors the means of the two sides lie apart."""
    count, sizes = len(logs), np.asarray(splits)
    rough_noise = max(LEAST_NOISE, MAD_TO_STDDEV * float(np.median(np.abs(np.diff(logs)))) / math.sqrt(2))
    level = np.median(sliding_window_view(np.pad(logs, 2, mode="reflect"), 5), axis=1)
    tamed = np.clip(logs, level - _MOST_TIMES_THE_NOISE * rough_noise, level + _MOST_TIMES_THE_NOISE * rough_noise)
    noise = max(rough_noise, float(np.diff(tamed).std()) / math.sqrt(2))
    excess_before = np.cumsum(tamed - tamed.mean())[sizes - 1]
    z: Logs = np.abs(excess_before) / np.sqrt(sizes * (count - sizes) / count) / noise
    return z


_FAILURES_IN_A_ROW = 5  # fewer are mishaps, whose costs say nothing of the job's
_BURST = timedelta(days=4)
_ENOUGH_DAYS = 21  # with runs. From then on a day counts once, so that nights and weekends are no changes


class CostTrail:
    """Every index that it takes or gives is one into `runs`. `independent` has one for each burst of pushes."""

    def __init__(self, runs: list[Run], min_runs: int) -> None:
        self.runs = _without_mishaps([run for run in runs if run.date and run.value("cost_usd")])
        self.dates = [run.date or LONG_AGO for run in self.runs]
        self._logs, self._min_runs = _log_costs(self.runs), min_runs
        self.independent = _one_of_each_burst(self.runs, self.dates)

        groups = [list(day) for _, day in groupby(self.independent, lambda index: self.dates[index].date())]
        if len(groups) >= _ENOUGH_DAYS:
            self._positions = np.array([day[len(day) // 2] for day in groups])
            self._points = np.array([_median(self._logs[day]) for day in groups])
        else:
            self._positions = np.array(self.independent, dtype=int)
            self._points = self._logs[self._positions]

    def usual_usd(self, start: int, end: int) -> float:
        return float(np.exp(np.median(self._logs[start:end])))

    def steps_between(self, start: int, end: int) -> list[int]:
        first, last = self._positions.searchsorted([start, end])
        positions, points = self._positions[first:last], self._points[first:last]
        steps = steps_in(points, self._min_runs)
        found: list[int] = []
        for previous, step, following in zip([0, *steps], steps, [*steps[1:], len(points)], strict=False):
            old, new = _median(points[previous:step]), _median(points[step:following])
            # The change can lie amid the day or the burst on either side.
            earliest, latest = int(positions[max(step - 2, previous)]) + 1, int(positions[min(step + 1, following - 1)])
            earliest = max(earliest, found[-1] + 1) if found else earliest
            found.append(earliest + first_of_the_new_level(self._logs[earliest : latest + 1], old, new))
        return found

    def shows_a_step(self, previous: int, start: int, end: int) -> bool:
        first, split, last = self._positions.searchsorted([previous, start, end])
        return is_a_step(self._points[first:split], self._points[split:last], self._min_runs)


def _median(logs: Logs) -> float:
    return float(median(logs.tolist()))  # numpy's is slow for a few values


def _without_mishaps(runs: list[Run]) -> list[Run]:
    rows = (list(row) for _, row in groupby(runs, attrgetter("ended_early")))
    return [run for row in rows if not row[0].ended_early or len(row) >= _FAILURES_IN_A_ROW for run in row]


def _one_of_each_burst(runs: list[Run], dates: list[datetime]) -> list[int]:
    """A large pull request is dear on every push. Of its pushes within a few days, the one of middling cost counts."""
    alone, bursts = [], []
    latest: dict[tuple[int, str | None], list[int]] = {}
    for index, run in enumerate(runs):
        if not run.pull_request:
            alone.append(index)
            continue
        burst = latest.get((run.pull_request, run.task))
        if burst is None or dates[index] - dates[burst[0]] > _BURST:
            burst = latest[run.pull_request, run.task] = []
            bursts.append(burst)
        burst.append(index)
    middling = [sorted(burst, key=lambda index: runs[index].cost_usd or 0)[len(burst) // 2] for burst in bursts]
    return sorted(alone + middling)


def _log_costs(runs: list[Run]) -> Logs:
    """A job that repeats named tasks rises and falls with their order, so each task's own level is taken out."""
    logs: Logs = np.log(np.array([run.cost_usd for run in runs], dtype=float))
    if not any(run.task for run in runs) or not repeats_its_tasks(runs):
        return logs
    by_task: dict[str | None, list[int]] = defaultdict(list)
    for index, run in enumerate(runs):
        by_task[run.task].append(index)
    usual = np.median(logs)
    for indexes in by_task.values():
        logs[indexes] += usual - np.median(logs[indexes])
    return logs


_RUNS_BEFORE = 100  # that the set-up check is shown
_NEARBY = 5  # changes that begin within this many runs are one
_RARE = 0.2  # a model with no more of the earlier runs is new


def new_setups(runs: list[Run], terms: JudgingContext) -> dict[int, list[SetupChange]]:
    """By the index of its first run, what the set-up check finds once a few runs share a new set-up."""
    min_runs = terms.rules.baseline.min_runs
    suspects = {*_switches(runs), *_steps_of(_opening, runs, min_runs), *_steps_of(_cache_misses, runs, min_runs)}
    found: dict[int, list[SetupChange]] = {}
    previous = 0
    for start in sorted(suspects):
        if found and start - previous <= _NEARBY:
            continue
        first = max(0, start - _RUNS_BEFORE, min(previous, start - min_runs))
        judged = start + FEWEST_RUNS - 1
        changes = setup_changes(runs[judged], runs[first:judged], terms, min(min_runs, max(_NEARBY, start)))
        news = [each for each in changes if 0 < len(each.split.since) <= FEWEST_RUNS + _NEARBY]
        if news:
            found[start], previous = news, start
    return found


def pricing_of(run: Run) -> tuple[str | None, str | None]:
    return run.model, run.price_tier


def _switches(runs: list[Run]) -> Iterator[int]:
    """Where several runs in a row have a model or a price tier that was rare before."""
    prices, start = list(map(pricing_of, runs)), 0
    for price, spell in groupby(prices):
        length = len(list(spell))
        if length >= FEWEST_RUNS and start:
            before = prices[max(0, start - USUAL_RUNS) : start]
            if before.count(price) <= _RARE * len(before):
                yield start
        start += length


def _steps_of(figure: Callable[[Run], float | None], runs: list[Run], min_runs: int) -> list[int]:
    values = np.array(list(map(figure, runs)), dtype=float)
    [known] = np.nonzero(values > 0)
    return [int(known[step]) for step in steps_in(np.log(values[known]), min_runs)]


def _opening(run: Run) -> float | None:
    return run.first_prompt_tokens


def _cache_misses(run: Run) -> float | None:
    if run.cache_read_tokens is None or not run.total_tokens:
        return None
    return 1 - run.cache_read_tokens / run.total_tokens


_SEARCHED, _LEAD = timedelta(days=180), timedelta(days=30)


def search_from(days: Period) -> datetime:
    """The date from which runs are needed to find the changes of those days.

    For up to 150 days it depends only on the last one, so that `spend` and the page search the same runs.
    """
    return min(days.end - _SEARCHED, days.start - _LEAD)


def changes_in(runs: list[Run], terms: JudgingContext) -> list[CostChange]:
    """`runs` are one job's, oldest first.

    The set-up is steady, so it dates a change best. Steps in the cost are looked for between those dates.
    """
    trail = CostTrail(runs, terms.rules.baseline.min_runs)
    setups, count = _setups(trail, terms), len(trail.runs)
    steps = [step for start, end in pairwise([0, *setups, count]) for step in trail.steps_between(start, end)]
    starts = sorted([*setups, *steps])
    changes = [
        _change(trail, previous, start, end, setups.get(start, []))
        for previous, start, end in zip([0, *starts], starts, [*starts[1:], count], strict=False)
    ]
    changes = [change for change in changes if _is_large(change.ratio)]
    for change, following in pairwise(changes):
        if not change.is_a_return and not _is_large(change.ratio * following.ratio):
            change.ended_at, following.is_a_return = following.date, True
    return changes


def _is_large(ratio: float) -> bool:
    return max(ratio, 1 / ratio) >= LEAST_STEP


def _setups(trail: CostTrail, terms: JudgingContext) -> dict[int, list[SetupChange]]:
    """The set-up check's findings for each new set-up, by the index of its first run."""
    runs, independent, found = trail.runs, trail.independent, {}
    for position, findings in new_setups([runs[index] for index in independent], terms).items():
        old, start = independent[position - 1], independent[position]
        while start - 1 > old and pricing_of(runs[start - 1]) == pricing_of(runs[start]) != pricing_of(runs[old]):
            start -= 1  # an earlier push already had the new model
        found[start] = findings
    return found


def _change(trail: CostTrail, previous: int, start: int, end: int, findings: list[SetupChange]) -> CostChange:
    usual_usd, usd = trail.usual_usd(previous, start), trail.usual_usd(start, end)
    costs_show_it = not findings or trail.shows_a_step(previous, start, end)
    return CostChange(
        date=trail.dates[start],
        ratio=usd / usual_usd if costs_show_it else math.prod(each.ratio or 1 for each in findings),
        usual_usd=usual_usd if costs_show_it else None,
        usd=usd,
        findings=findings,
        differences=differences(trail.runs[min(start + FEWEST_RUNS, end) - 1], _around(start, trail.runs, previous)),
        failures=_failures(trail.runs[previous:start], trail.runs[start:end]),
    )


def _failures(before: list[Run], since: list[Run]) -> Literal["began", "ended"] | None:
    failed, fails = (2 * sum(run.ended_early for run in runs) > len(runs) for runs in (before, since))
    if failed == fails:
        return None
    return "began" if fails else "ended"


def _around(start: int, runs: list[Run], previous: int) -> Split:
    """Noise can put a step a run or two away from its cause, so the nearest runs are left out."""
    end_of_before = max(start - FEWEST_RUNS + 1, previous + 1)
    return Split(runs[max(previous, end_of_before - USUAL_RUNS) : end_of_before], [])
