"""Measures what a job has saved since its spend fell and stayed down, and whether its success rate held.

Spend falls when runs get cheaper, which `changes.py` finds, or when the same work takes fewer runs, which this finds.
"""

from datetime import datetime, timedelta
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

import numpy as np

from ci_bench.check.estimator import RatioEstimate, SuccessEstimate, estimate_ratio, estimate_success, records_passed
from ci_bench.check.scores import FloatArray
from ci_bench.check.setup.checks import MIN_STEP_RATIO
from ci_bench.core.figures import format_usd
from ci_bench.core.run import UNIX_EPOCH, Run
from ci_bench.history.sums import JobKey, total_of
from ci_bench.spend.change_wording import describe_cause, describe_size, monthly_effect
from ci_bench.spend.changes import CostChange, runs_per_month
from ci_bench.spend.comparison import Fall
from ci_bench.spend.repeats import find_repeats
from ci_bench.spend.wording import format_day

MIN_LEVEL_TIME = timedelta(days=7)  # before a fall, and since
_MIN_STEP_SCORE = 18  # about the square of a z-score; high, because the best of many splits is taken
_MAX_UNPRICED_SHARE = 0.25
_MAX_SUCCESS_LOSS = 0.1  # success has held if the interval rules out a larger loss


class _Batches(NamedTuple):
    """A job's runs in order, split so that each part stands for one pull request or one day."""

    unit: Literal["pull_request", "day"]
    parts: list[list[Run]]


def find_fall(job: JobKey, runs: list[Run], changes: list[CostChange], since: datetime) -> Fall | None:
    """Compares the job now with the job before its first fall since that date. `runs` are dated, oldest first."""
    batches, end = _split_into_batches(runs), _start(runs[-1]) + timedelta.resolution
    fewer_runs = _find_fewer_runs(batches)
    cheaper = {change.date: change for change in changes if change.size.ratio < 1 and not change.ended_at}
    falls = {*cheaper, *fewer_runs[1:]}
    too_recent = {date for date in falls if end - date < MIN_LEVEL_TIME}
    first = min((date for date in falls - too_recent if date >= since), default=None)
    if first is None:
        return None

    bounds = sorted({_start(runs[0]), *(change.date for change in changes), *fewer_runs, end} - too_recent | {end})
    levels = list(pairwise(bounds))
    # A short incident is no baseline, so its end is no saving.
    lasting = [(start, stop) for start, stop in levels if stop <= first and stop - start >= MIN_LEVEL_TIME]
    if not lasting:
        return None
    before, now = _between(runs, *lasting[-1]), _between(runs, *levels[-1])
    has_fewer_runs = bool(fewer_runs) and fewer_runs[-1] >= lasting[-1][1]
    # The last part is left out, since it may still grow.
    units = list(map(_as_one_run, batches.parts[:-1])) if has_fewer_runs else runs
    old_units, new_units = _between(units, *lasting[-1]), _between(units, *levels[-1])
    size = estimate_ratio(old_units, new_units)
    if not (size and size.is_clear and size.ratio <= 1 / MIN_STEP_RATIO):
        return None
    if total_of(now).unpriced_runs > _MAX_UNPRICED_SHARE * len(now):
        return None

    unit: Literal["run", "pull_request", "day"] = batches.unit if has_fewer_runs else "run"
    effect, success = monthly_effect(size, runs_per_month(units)), estimate_success(before, now)
    sentences = [
        _describe_size(first, unit, size, is_one_step=first == levels[-1][0]),
        f"That saves {effect.describe()}.",
    ]
    if has_fewer_runs:
        old_runs, new_runs = len(before) / len(old_units), len(now) / len(new_units)
        sentences.append(f"It takes {new_runs:.1f} runs instead of {old_runs:.1f}.")
    if first in cheaper:
        sentences.append(describe_cause(cheaper[first]))
    sentences.append(_describe_success(success, records_passed(before), records_passed(now)))
    return Fall(
        repository=job.repository or None,
        series=job.series,
        date=first.date(),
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


def _between(runs: list[Run], start: datetime, end: datetime) -> list[Run]:
    return [run for run in runs if start <= _start(run) < end]


def _as_one_run(runs: list[Run]) -> Run:
    """An unpriced run counts at the mean of the others, since it was not free."""
    total = total_of(runs)
    usd = (total.usd or 0) * total.runs / total.priced_runs if total.priced_runs else None
    return Run(id=runs[0].id, started_at=runs[0].date, cost_usd=usd)


# Fewer runs


def _split_into_batches(runs: list[Run]) -> _Batches:
    """A new pull request's part holds the repeats, of any pull request, until the next new one.

    Grouping by the pull request itself would make the latest ones look cheap, since their pushes are still to come.
    """
    if 2 * sum(bool(run.pull_request) for run in runs) <= len(runs):
        return _Batches("day", [list(day) for _, day in groupby(runs, lambda run: _start(run).date())])
    repeats = set(map(id, find_repeats(runs)))
    starts = [index for index, run in enumerate(runs) if id(run) not in repeats]
    return _Batches("pull_request", [runs[start:stop] for start, stop in pairwise([*starts, len(runs)])])


def _find_fewer_runs(batches: _Batches) -> list[datetime]:
    """If the latest step in the runs of a part is a fall, returns the starts of the level before and of the fall."""
    extra_runs = np.array([len(part) - 1 for part in batches.parts[:-1]], dtype=float)
    previous = start = 0
    while step := _find_step(extra_runs[start:]):
        previous, start = start, start + step
    if not start or extra_runs[start:].mean() >= extra_runs[previous:start].mean():
        return []
    return [_start(batches.parts[index][0]) for index in (previous, start)]


def _find_step(counts: FloatArray) -> int | None:
    """Uses a Poisson likelihood ratio, divided by how much more the counts vary than Poisson counts do."""
    if len(counts) < 2 or not counts.any():
        return None
    sizes, sums = np.arange(1, len(counts)), np.cumsum(counts)[:-1]
    sides = ((sums, sizes), (counts.sum() - sums, len(counts) - sizes))
    scores = 2 * sum(total * np.log(np.maximum(total, 1) / size / counts.mean()) for total, size in sides)
    step = int(np.argmax(scores)) + 1
    dispersion = max(1, *(side.var() / side.mean() for side in (counts[:step], counts[step:]) if side.any()))
    return step if np.max(scores) / dispersion >= _MIN_STEP_SCORE else None


# Wording


def _describe_size(date: datetime, unit: str, size: RatioEstimate, *, is_one_step: bool) -> str:
    when, verb = ("On", "became") if is_one_step else ("Since", "has become")
    means = f"from {format_usd(size.before, 'auto')} to {format_usd(size.after, 'auto')}"
    return f"{when} {format_day(date)}, the mean {unit.replace('_', ' ')} {verb} {describe_size(size)}, {means}."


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
