"""Measures what a job has saved since its spend fell and stayed down, and whether its success rate held.

`changes.py` finds where the usual run got cheaper. This adds where work took fewer runs, or fewer runs were wasted.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from ci_bench.check.estimator import RatioEstimate, SuccessEstimate, estimate_ratio, estimate_success, records_passed
from ci_bench.check.scores import FloatArray
from ci_bench.core.run import UNIX_EPOCH, Run, metric_values
from ci_bench.history.sums import JobKey, Period, total_of
from ci_bench.spend.change_wording import MonthlyEffect, describe_cause, describe_mean, monthly_effect
from ci_bench.spend.changes import CostChange, runs_per_month
from ci_bench.spend.comparison import CostUnit, Fall
from ci_bench.spend.repeats import find_needed_runs

MIN_LEVEL_TIME = timedelta(days=7)  # before a fall, and since
_MIN_UNDONE_RISE_TIME = timedelta(days=10)  # the end of a shorter one is the end of an incident
_MAX_SILENCE = timedelta(days=14)  # after which a job's pace is unknown
_MAX_RATIO = 0.85
_MAX_UNPRICED_SHARE = 0.25
_MAX_SUCCESS_LOSS = 0.1  # success has held if the interval rules out a larger loss

# About the square of a z-score. They are high, because the best of many splits is taken.
_MIN_SCORE_OF_FEWER_RUNS, _MIN_SCORE_OF_LESS_WASTE = 18, 12
_HEAVY_RATIO = 5  # times the median run
_MIN_SHARE_OF_EQUAL_DAYS = 0.7  # that have as many runs as the day before, in a job on a schedule

_UNIT_NAMES: dict[CostUnit, str] = {"run": "run", "ci_run": "CI run", "pull_request": "pull request", "day": "day"}

_Span = tuple[datetime, datetime]


class _Batches(NamedTuple):
    """A job's runs in order, split so that each part is the same amount of work."""

    unit: CostUnit
    parts: list[list[Run]]


class _Measured(NamedTuple):
    unit: CostUnit
    size: RatioEstimate
    effect: MonthlyEffect
    runs_each: RatioEstimate | None  # the runs that one unit takes, if that has changed
    before: list[Run]
    after: list[Run]


def find_falls(job: JobKey, runs: list[Run], changes: list[CostChange], days: Period) -> Iterator[Fall]:
    """Yields the falls that began on those days and still hold. `runs` are the job's, dated and oldest first."""
    end = _start(runs[-1]) + timedelta.resolution
    if days.end - end > _MAX_SILENCE:
        return
    batches = _split_into_batches(runs)
    spans = [_find_fewer_runs(batches), *_find_less_waste(runs)]
    cheaper = {change.date: change for change in changes if change.size.ratio < 1 and not change.ended_at}
    falls = {*cheaper, *(span[1] for span in spans if span)}
    bounds = {_start(runs[0]), *(change.date for change in changes), *(date for span in spans for date in span or ())}
    levels = list(pairwise([*sorted(bounds - {date for date in falls if end - date < MIN_LEVEL_TIME}), end]))

    # A short level lies between the steps of one change, or is an incident. It is compared with nothing.
    for before, after in pairwise(level for level in levels if level[1] - level[0] >= MIN_LEVEL_TIME):
        dates = sorted(date for date in falls if before[1] <= date <= after[0])
        if not dates or dates[0] < days.start:
            continue
        change = next((cheaper[date] for date in dates if date in cheaper), None)
        if change and change.is_reversal and before[1] - before[0] < _MIN_UNDONE_RISE_TIME:
            continue
        # A later rise takes its part of the saving back.
        results = [_measure(runs, batches, before, level) for level in {after, levels[-1]}]
        if all(results):
            yield _to_fall(job, dates[0], min(filter(None, results), key=lambda each: each.effect.usd), change)


def _measure(runs: list[Run], batches: _Batches, before: _Span, after: _Span) -> _Measured | None:
    """Compares the cost of a run or, if the same work now takes more or fewer runs, the cost of that work."""
    old, new = _between(runs, before), _between(runs, after)
    is_outage = 2 * sum(run.ended_early for run in new) > len(new)
    if is_outage or total_of(new).unpriced_runs > _MAX_UNPRICED_SHARE * len(new):
        return None
    units = list(map(_as_one_run, batches.parts))
    old_units, new_units = (_between(units[:-1], span) for span in (before, after))  # the last one may still grow
    unit, runs_each = batches.unit, estimate_ratio(old_units, new_units, "model_calls")
    if not (runs_each and runs_each.is_clear):
        unit, runs_each, units, old_units, new_units = "run", None, runs, old, new
    size = estimate_ratio(old_units, new_units)
    if not (size and size.is_clear and size.ratio <= _MAX_RATIO):
        return None
    return _Measured(unit, size, monthly_effect(size, runs_per_month(units)), runs_each, old, new)


def _to_fall(job: JobKey, date: datetime, measured: _Measured, change: CostChange | None) -> Fall:
    unit, size, effect, runs_each, before, after = measured
    success = estimate_success(before, after)
    sentences = [describe_mean(date, size, _UNIT_NAMES[unit]), f"That saves {effect.describe()}."]
    if runs_each:
        sentences.append(f"Each now takes {runs_each.after:.1f} runs instead of {runs_each.before:.1f}.")
    if change:
        sentences.append(("It undoes an earlier rise. " if change.is_reversal else "") + describe_cause(change))
    elif not runs_each:
        sentences.append("Fewer runs fail or run away.")
    sentences.append(_describe_success(success, records_passed(before), records_passed(after)))
    return Fall(
        repository=job.repository or None,
        series=job.series,
        date=date.date(),
        unit=unit,
        ratio=size.ratio,
        ratio_low=size.low,
        ratio_high=size.high,
        monthly_usd=effect.usd,
        monthly_usd_low=effect.low,
        monthly_usd_high=effect.high,
        success=success,
        text=" ".join(sentences),
    )


def _start(run: Run) -> datetime:
    return run.date or UNIX_EPOCH


def _between(runs: list[Run], span: _Span) -> list[Run]:
    return [run for run in runs if span[0] <= _start(run) < span[1]]


def _as_one_run(runs: list[Run]) -> Run:
    """Adds up runs into one, for the estimator. Its `model_calls` holds the number of runs.

    An unpriced run counts at the mean of the others, since it was not free.
    """
    total = total_of(runs)
    usd = (total.usd or 0) * total.runs / total.priced_runs if total.priced_runs else None
    return Run(id=runs[0].id, started_at=runs[0].date, cost_usd=usd, model_calls=len(runs))


# Falls that the median cost of a run does not show


def _split_into_batches(runs: list[Run]) -> _Batches:
    """A new pull request's part holds the repeats, of any pull request, until the next new one.

    Grouping by the pull request itself would make the latest ones look cheap, since their pushes are still to come.
    """
    if 2 * sum(bool(run.pull_request) for run in runs) > len(runs):
        needed = set(map(id, find_needed_runs(runs)))
        starts = [index for index, run in enumerate(runs) if id(run) in needed or not run.pull_request]
        return _Batches("pull_request", [runs[start:stop] for start, stop in pairwise([*starts, len(runs)])])
    # Only on a schedule are fewer runs a day a choice. Elsewhere they can be a holiday, or records that were lost.
    days = [list(day) for _, day in groupby(runs, lambda run: _start(run).date())]
    counts = np.array([len(day) for day in days[1:-1]], dtype=float)
    if len(counts) > 1 and np.mean(np.diff(counts) == 0) >= _MIN_SHARE_OF_EQUAL_DAYS:
        return _Batches("day", days)
    return _Batches("ci_run", [list(part) for _, part in groupby(runs, lambda run: run.run_url or id(run))])


def _find_fewer_runs(batches: _Batches) -> _Span | None:
    parts = batches.parts[:-1]
    return _find_latest_fall([part[0] for part in parts], [len(part) - 1 for part in parts], _MIN_SCORE_OF_FEWER_RUNS)


def _find_less_waste(runs: list[Run]) -> Iterator[_Span | None]:
    heavy_usd = _HEAVY_RATIO * median(metric_values(runs, "cost_usd") or [0])
    yield _find_latest_fall(runs, [(run.cost_usd or 0) > heavy_usd for run in runs], _MIN_SCORE_OF_LESS_WASTE)
    yield _find_latest_fall(runs, [not run.succeeded for run in runs], _MIN_SCORE_OF_LESS_WASTE)


def _find_latest_fall(runs: list[Run], counts: Sequence[int], min_score: float) -> _Span | None:
    """If the latest step in the counts is a fall, returns when the level before it began and ended.

    `runs` give the date of each count.
    """
    values = np.array(counts, dtype=float)
    previous = start = 0
    while step := _find_step(values[start:], min_score):
        previous, start = start, start + step
    if not start or values[start:].mean() >= values[previous:start].mean():
        return None
    return _start(runs[previous]), _start(runs[start])


def _find_step(counts: FloatArray, min_score: float) -> int | None:
    """Uses a Poisson likelihood ratio, divided by how much more the counts vary than Poisson counts do."""
    if len(counts) < 2 or not counts.any():
        return None
    sizes, sums = np.arange(1, len(counts)), np.cumsum(counts)[:-1]
    sides = ((sums, sizes), (counts.sum() - sums, len(counts) - sizes))
    scores = 2 * sum(total * np.log(np.maximum(total, 1) / size / counts.mean()) for total, size in sides)
    step = int(np.argmax(scores)) + 1
    dispersion = max(1, *(side.var() / side.mean() for side in (counts[:step], counts[step:]) if side.any()))
    return step if np.max(scores) / dispersion >= min_score else None


# Wording


def _describe_success(success: SuccessEstimate, was_tested: bool, is_tested: bool) -> str:
    advice = "" if is_tested else " Record `passed` to see whether the work is as good."
    if success.before is None or success.after is None:
        return f"Whether success held is unknown.{advice}"
    rates = f"{success.before:.0%} before, and {success.after:.0%} now"
    subject = "success rate" if was_tested or is_tested else "share of runs that finish"
    if success.fell:
        return f"But the {subject} fell: {rates}."
    if success.low is None:
        return "Whether success held is unknown, because `passed` was recorded on only one side of the change."
    if success.low < -_MAX_SUCCESS_LOSS:
        return f"There are too few runs to tell whether the {subject} held: {rates}.{advice}"
    return f"The {subject} held: {rates}.{advice}"
