"""Compares each job's spend with the period before, where both are fully known, and splits the change by its cause."""

from collections.abc import Iterable, Sequence
from datetime import date
from typing import Literal, NamedTuple

from msgspec import Struct, field

from ci_bench.check.forecast import DailyTotals, runaway_nanos, total_in
from ci_bench.check.gaps import Gap
from ci_bench.history.sums import NANOS_PER_USD, CostTotals, JobKey, Period

NotComparable = Literal["gap", "unpriced_runs"]


class SpendChange(Struct, kw_only=True):
    """A change in spend, split into the part from more runs and the part from more expensive runs."""

    usd: float
    more_runs_usd: float
    dearer_runs_usd: float


class ComparableSpend(SpendChange, kw_only=True):
    """The jobs that can be compared, together."""

    jobs: int
    runs: int
    cost_usd: float
    previous_runs: int
    previous_cost_usd: float
    runaways_usd: float  # the part of `dearer_runs_usd` that comes from either period's runaways


class IncreaseCause(Struct, kw_only=True):
    date: date
    ratio: float
    text: str


class JobIncrease(Struct, kw_only=True):
    repository: str | None
    series: str
    runs: int
    cost_usd: float | None
    previous_runs: int
    previous_cost_usd: float | None
    not_comparable: NotComparable | None
    usd: float | None  # a lower bound if the job is not comparable, and None if its earlier spend is not fully known
    more_runs_usd: float | None
    dearer_runs_usd: float  # of its priced runs
    runaways_usd: float
    run_ratio: float | None  # the mean cost of a run, divided by that in the period before
    causes: list[IncreaseCause] = field(default_factory=list)


class JobComparison(NamedTuple):
    job: JobKey
    now: CostTotals
    before: CostTotals
    runaway_nanos: int  # this period's, less those of the period before
    above_mean_nanos: int  # what the runs cost above the earlier mean, with the runaways. The rest is from more runs
    not_comparable: NotComparable | None
    is_before_known: bool


def compare_job(job: JobKey, days: DailyTotals, period: Period, compared: Period, gaps: Sequence[Gap]) -> JobComparison:
    now, before = total_in(days, period), total_in(days, compared)
    once, once_before = runaway_nanos(days, period), runaway_nanos(days, compared)
    above_mean_nanos = once - once_before
    if now.priced_runs and before.priced_runs:
        above_mean_nanos += (
            now.nanos - once - round((before.nanos - once_before) * now.priced_runs / before.priced_runs)
        )

    own_gaps = [gap for gap in gaps if gap.covers(job)]
    not_comparable: NotComparable | None = None
    if own_gaps:
        not_comparable = "gap"
    elif now.unpriced_runs or before.unpriced_runs:
        not_comparable = "unpriced_runs"
    is_before_known = not before.unpriced_runs and not any(gap.affects(compared) for gap in own_gaps)
    return JobComparison(job, now, before, once - once_before, above_mean_nanos, not_comparable, is_before_known)


def first_reason(reasons: Iterable[NotComparable | None]) -> NotComparable | None:
    """Returns why jobs cannot be compared together, if one of them cannot."""
    return min(filter(None, reasons), default=None)


def add_up_comparable(comparisons: Iterable[JobComparison]) -> ComparableSpend | None:
    """Adding job by job means that work moved from a cheap job to a costly one does not look like costlier runs."""
    jobs = [each for each in comparisons if not each.not_comparable]
    if not jobs:
        return None
    nanos, previous_nanos = sum(each.now.nanos for each in jobs), sum(each.before.nanos for each in jobs)
    above_mean_nanos = sum(each.above_mean_nanos for each in jobs)
    return ComparableSpend(
        jobs=len(jobs),
        runs=sum(each.now.runs for each in jobs),
        cost_usd=nanos / NANOS_PER_USD,
        previous_runs=sum(each.before.runs for each in jobs),
        previous_cost_usd=previous_nanos / NANOS_PER_USD,
        usd=(nanos - previous_nanos) / NANOS_PER_USD,
        more_runs_usd=(nanos - previous_nanos - above_mean_nanos) / NANOS_PER_USD,
        dearer_runs_usd=above_mean_nanos / NANOS_PER_USD,
        runaways_usd=sum(each.runaway_nanos for each in jobs) / NANOS_PER_USD,
    )


def list_increases(comparisons: Iterable[JobComparison]) -> list[JobIncrease]:
    """Returns the jobs that spent more or whose runs cost more, the largest increase first."""
    increases = [each for each in map(_as_increase, comparisons) if (each.usd or 0) > 0 or each.dearer_runs_usd > 0]
    return sorted(increases, key=lambda each: (-(each.usd or 0), each.repository or "", each.series))


def _as_increase(comparison: JobComparison) -> JobIncrease:
    now, before = comparison.now, comparison.before
    nanos, run_ratio = now.nanos - before.nanos, None
    if now.priced_runs and before.priced_runs and before.nanos:
        run_ratio = now.nanos / (before.nanos * now.priced_runs / before.priced_runs)
    is_known = not comparison.not_comparable or (comparison.is_before_known and nanos > 0)
    return JobIncrease(
        repository=comparison.job.repository or None,
        series=comparison.job.series,
        runs=now.runs,
        cost_usd=now.usd,
        previous_runs=before.runs,
        previous_cost_usd=before.usd,
        not_comparable=comparison.not_comparable,
        usd=nanos / NANOS_PER_USD if is_known else None,
        more_runs_usd=None if comparison.not_comparable else (nanos - comparison.above_mean_nanos) / NANOS_PER_USD,
        dearer_runs_usd=comparison.above_mean_nanos / NANOS_PER_USD,
        runaways_usd=comparison.runaway_nanos / NANOS_PER_USD,
        run_ratio=run_ratio,
    )
