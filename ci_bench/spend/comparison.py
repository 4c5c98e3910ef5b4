"""Compares spend with the period before, job by job, and decides whether enough of both is known for that."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date, datetime
from typing import Literal, NamedTuple, TypeVar

from msgspec import Struct, field, structs

from ci_bench.check.estimator import SuccessEstimate
from ci_bench.check.forecast import MAX_UNKNOWN_SHARE, DaysByJob, runaway_nanos, total_in
from ci_bench.check.gaps import Gap
from ci_bench.history.sums import NANOS_PER_USD, CostTotals, JobKey, Period

NotComparable = Literal["gap", "unpriced_runs"]
CostUnit = Literal["run", "ci_run", "pull_request", "day"]

_Group = TypeVar("_Group")


class SpendChange(Struct, kw_only=True):
    """A change in spend, split into the part from more runs and the part from more expensive runs."""

    usd: float
    more_runs_usd: float
    dearer_runs_usd: float


class ComparedSpend(SpendChange, kw_only=True):
    runs: int
    cost_usd: float
    previous_runs: int
    previous_cost_usd: float
    runaways_usd: float  # the part of `dearer_runs_usd` that comes from either period's runaways
    unpriced_usd: float  # the part of `more_runs_usd` that comes from leaving out more or fewer unpriced runs


class IncreaseCause(Struct, kw_only=True):
    date: date
    started_at: datetime  # of the first run since, which `compare --split-at` takes
    ratio: float
    ratio_low: float | None
    ratio_high: float | None
    text: str


class JobIncrease(ComparedSpend, kw_only=True):
    repository: str | None
    series: str
    not_comparable: NotComparable | None
    run_ratio: float | None  # the mean cost of a run, divided by that in the period before
    causes: list[IncreaseCause] = field(default_factory=list)

    @property
    def job(self) -> JobKey:
        return JobKey(self.repository or "", self.series)


class Fall(Struct, kw_only=True):
    """A lasting fall in what a job spends, and the saving that was measured."""

    repository: str | None
    series: str
    date: date
    unit: CostUnit  # what the ratio compares the cost of
    ratio: float
    ratio_low: float | None
    ratio_high: float | None
    monthly_usd: float
    monthly_usd_low: float
    monthly_usd_high: float
    success: SuccessEstimate
    text: str

    @property
    def job(self) -> JobKey:
        return JobKey(self.repository or "", self.series)


class JobComparison(NamedTuple):
    now: CostTotals
    before: CostTotals
    runaway_nanos: int  # this period's, less those of the period before
    above_mean_nanos: int  # what the runs cost above the earlier mean, with the runaways. The rest is from more runs
    newly_unpriced_nanos: int  # what the rise in unpriced runs would have cost at the mean
    has_gap: bool


def compare_jobs(jobs: DaysByJob, period: Period, compared: Period, gaps: Sequence[Gap]) -> dict[JobKey, JobComparison]:
    """Covers the jobs that spent in either period."""
    comparisons = {}
    for job, days in jobs.items():
        if not any(day in period or day in compared for day in days):
            continue
        now, before = total_in(days, period), total_in(days, compared)
        once, once_before = runaway_nanos(days, period), runaway_nanos(days, compared)
        mean = now.nanos / max(1, now.priced_runs)
        above_mean_nanos = once - once_before
        if now.priced_runs and before.priced_runs:
            mean = (before.nanos - once_before) / before.priced_runs
            above_mean_nanos += now.nanos - once - round(mean * now.priced_runs)
        newly_unpriced_nanos = round(mean * (now.unpriced_runs - before.unpriced_runs))
        has_gap = any(gap.covers(job) for gap in gaps)
        comparisons[job] = JobComparison(
            now, before, once - once_before, above_mean_nanos, newly_unpriced_nanos, has_gap
        )
    return comparisons


def why_not_comparable(jobs: Collection[JobComparison]) -> NotComparable | None:
    """Unpriced runs may be left out if they are a small part of each period, and do not explain a fall."""
    if any(each.has_gap for each in jobs):
        return "gap"
    for totals in ([each.now for each in jobs], [each.before for each in jobs]):
        if sum(map(_likely_unknown_nanos, totals)) > MAX_UNKNOWN_SHARE * sum(each.nanos for each in totals):
            return "unpriced_runs"
    fall = sum(each.before.nanos - each.now.nanos for each in jobs)
    return "unpriced_runs" if 0 < fall <= 2 * sum(each.newly_unpriced_nanos for each in jobs) else None


def _likely_unknown_nanos(job: CostTotals) -> float:
    if not job.unpriced_runs:
        return 0
    return job.unpriced_runs * job.nanos / job.priced_runs if job.priced_runs and job.nanos else math.inf


def mark_groups(
    comparisons: Mapping[JobKey, JobComparison], members: Iterable[tuple[_Group, JobKey]]
) -> dict[_Group, NotComparable | None]:
    """Judges each group of jobs as a whole."""
    groups: dict[_Group, list[JobComparison]] = defaultdict(list)
    for group, job in set(members):
        groups[group].append(comparisons[job])
    return {group: why_not_comparable(jobs) for group, jobs in groups.items()}


def add_up(jobs: Collection[JobComparison]) -> ComparedSpend:
    """Adds job by job, so that work which moved to a more expensive job does not look like more expensive runs."""
    nanos, previous_nanos = sum(each.now.nanos for each in jobs), sum(each.before.nanos for each in jobs)
    above_mean_nanos = sum(each.above_mean_nanos for each in jobs)
    return ComparedSpend(
        runs=sum(each.now.runs for each in jobs),
        cost_usd=nanos / NANOS_PER_USD,
        previous_runs=sum(each.before.runs for each in jobs),
        previous_cost_usd=previous_nanos / NANOS_PER_USD,
        usd=(nanos - previous_nanos) / NANOS_PER_USD,
        more_runs_usd=(nanos - previous_nanos - above_mean_nanos) / NANOS_PER_USD,
        dearer_runs_usd=above_mean_nanos / NANOS_PER_USD,
        runaways_usd=sum(each.runaway_nanos for each in jobs) / NANOS_PER_USD,
        unpriced_usd=-sum(each.newly_unpriced_nanos for each in jobs) / NANOS_PER_USD,
    )


def list_increases(comparisons: Mapping[JobKey, JobComparison]) -> list[JobIncrease]:
    """Returns the jobs whose known spend rose, or that compare and whose runs cost more. The largest comes first."""
    increases = []
    for job, each in comparisons.items():
        now, before, reason = each.now, each.before, why_not_comparable([each])
        if before.usd is not None and (now.nanos > before.nanos or (each.above_mean_nanos > 0 and not reason)):
            at_earlier_mean = before.nanos * now.priced_runs / before.priced_runs if before.priced_runs else 0
            increase = JobIncrease(
                **structs.asdict(add_up([each])),
                repository=job.repository or None,
                series=job.series,
                not_comparable=reason,
                run_ratio=now.nanos / at_earlier_mean if at_earlier_mean else None,
            )
            increases.append(increase)
    return sorted(increases, key=lambda each: (-each.usd, each.repository or "", each.series))
