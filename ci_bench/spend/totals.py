"""A period's spend from its Sums: rows that add up, the change since the period before, and the budgets.

What a period has cost, and why that differs from the period before. docs/spend.md describes the fields.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from datetime import date, datetime, timedelta
from typing import Literal, TypeVar, get_args

from msgspec import Struct, field

from ci_bench.check.budgets import forecast_of_the_month
from ci_bench.check.report import Differences, SetupChange
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.period import Period
from ci_bench.history.sums import NANOS, Breakdown, Cell, Job, Sums, Tally

Dimension = Literal["month", "day", "repository", "series", "pull_request", "model"]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)
Key = str | int | None
_LARGEST_RISES, _HALF_A_CENT = 3, 0.005


class CostChange(Struct, kw_only=True):
    """A lasting change in what a job's run costs."""

    date: datetime  # of the first run with it
    ratio: float
    usual_usd: float | None  # the median run before, if the costs alone show the change
    usd: float  # the median run since
    findings: list[SetupChange]  # of the set-up check, at that time
    differences: Differences
    failures: Literal["began", "ended"] | None  # of most of the runs
    ended_at: datetime | None = None  # if the next change went back to the earlier cost
    is_a_return: bool = False  # this is such a next change


class Row(Struct, kw_only=True):
    keys: dict[Dimension, Key]
    runs: int
    unpriced_runs: int
    cost_usd: float | None
    previous_cost_usd: float | None


class Previous(Struct, kw_only=True):
    period: Period
    total_usd: float | None
    runs: int
    unpriced_runs: int


class Change(Struct, kw_only=True):
    """The two parts add up to `usd`."""

    usd: float
    more_runs_usd: float
    dearer_runs_usd: float


class Cause(Struct, kw_only=True):
    date: date
    ratio: float
    text: str


class Rise(Change, kw_only=True):
    repository: str | None
    series: str
    runs: int
    cost_usd: float | None
    previous_runs: int
    previous_cost_usd: float | None
    run_ratio: float | None  # the mean run's cost, over that of the period before
    causes: list[Cause] = field(default_factory=list)


class MonthlyBudget(Struct, kw_only=True):
    repository: str | None
    series: str | None  # None if it is the repository's
    budget_usd: float
    spent_usd: float | None  # None if none of it is known
    unpriced_runs: int
    forecast_usd: float | None

    @property
    def expected_usd(self) -> float:
        return max(self.spent_usd or 0, self.forecast_usd or 0)

    @property
    def over_usd(self) -> float:
        return max(0, (self.spent_usd or 0) - self.budget_usd)

    @property
    def is_exceeded(self) -> bool:
        """Or will be, at this pace."""
        return self.expected_usd > self.budget_usd


class Spend(Struct, kw_only=True):
    schema: int = 1
    period: Period
    days_elapsed: float  # of the period
    by: list[Dimension]
    total_usd: float | None
    runs: int
    unpriced_runs: int
    partial_runs: int
    rows: list[Row]
    previous: Previous  # the whole period before
    compared: Previous  # as many of its days as this period has had so far
    change: Change | None  # against `compared`; None if either total is unknown, or the period has not begun
    rises: list[Rise]
    forecast_usd: float | None
    budgets: list[MonthlyBudget]
    notes: list[str] = field(default_factory=list)

    @property
    def largest_rises(self) -> list[Rise]:
        """Those that are named whatever their cause."""
        return [rise for rise in self.rises[:_LARGEST_RISES] if rise.usd >= _HALF_A_CENT]


_Group = TypeVar("_Group", bound=Hashable)
_ByJob = dict[Job, Tally]
_KEYS: dict[Dimension, Callable[[Cell], Key]] = {
    "month": lambda cell: cell.day.isoformat()[:7],
    "day": lambda cell: sys.intern(cell.day.isoformat()),
    "repository": lambda cell: cell.job.repository or None,
    "series": lambda cell: cell.job.series,
    "pull_request": lambda cell: cell.pull_request,
    "model": lambda cell: cell.model,
}
PASSING: tuple[Dimension, ...] = ("month", "day", "pull_request")  # such a row has no like in the period before


def breakdown_for(period: Period, by: Sequence[Dimension], repository: str | None = None) -> Breakdown:
    days = Period(period.before().first_day, period.last_day)
    return Breakdown(days=days, repository=repository, by_model="model" in by, by_pull_request="pull_request" in by)


def spend_of(sums: Sums, period: Period, by: Sequence[Dimension], thresholds: Thresholds, now: datetime) -> Spend:
    """`sums` follow `breakdown_for`. The result has every job that rose, but no causes and no notes yet."""
    before = compared = period.before()
    is_under_way = period.start <= now < period.end
    if is_under_way:
        compared = before.first_days((now - period.start).days + 1)
    jobs, jobs_compared = _by_job(sums, period), _by_job(sums, compared)
    total, total_compared = _total(jobs), _total(jobs_compared)
    rises = [_rise(job, jobs.get(job, Tally()), jobs_compared.get(job, Tally())) for job in {*jobs, *jobs_compared}]

    elapsed = max(timedelta(), min(now, period.end) - period.start)
    can_compare = total.usd is not None and total_compared.usd is not None and bool(elapsed or total.runs)

    def forecast(usd: float | None) -> float | None:
        return forecast_of_the_month(usd, now) if is_under_way and period.is_a_month and usd is not None else None

    return Spend(
        period=period,
        days_elapsed=round(elapsed / timedelta(days=1), 3),
        by=list(by),
        total_usd=total.usd,
        runs=total.runs,
        unpriced_runs=total.unpriced_runs,
        partial_runs=total.partial_runs,
        rows=_rows(sums, period, compared, by),
        previous=_previous(before, _total(_by_job(sums, before))),
        compared=_previous(compared, total_compared),
        change=_sum_of(rises) if can_compare else None,
        rises=sorted(filter(_has_risen, rises), key=_largest_first),
        forecast_usd=forecast(total.usd),
        budgets=_budgets(jobs, thresholds, forecast) if period.is_a_month else [],
    )


def grouped(
    sums: Sums, period: Period, group_of: Callable[[Cell], _Group], *, by_model: bool = False
) -> dict[_Group, Tally]:
    groups: dict[_Group, Tally] = defaultdict(Tally)
    for cell, tally in sums.cells.items():
        if cell.day in period and (cell.model is not None) == by_model:
            groups[group_of(cell)].add(tally)
    return dict(groups)


def _by_job(sums: Sums, period: Period) -> _ByJob:
    return grouped(sums, period, lambda cell: cell.job)


def _total(jobs: _ByJob) -> Tally:
    total = Tally()
    for tally in jobs.values():
        total.add(tally)
    return total


def _previous(period: Period, total: Tally) -> Previous:
    return Previous(period=period, total_usd=total.usd, runs=total.runs, unpriced_runs=total.unpriced_runs)


def _rows(sums: Sums, period: Period, compared: Period, by: Sequence[Dimension]) -> list[Row]:
    def keys_of(cell: Cell) -> tuple[Key, ...]:
        return tuple(_KEYS[dimension](cell) for dimension in by)

    can_compare = set(by).isdisjoint(PASSING)
    earlier = grouped(sums, compared, keys_of, by_model="model" in by) if can_compare else {}
    rows = [
        Row(
            keys=dict(zip(by, keys, strict=True)),
            runs=tally.runs,
            unpriced_runs=tally.unpriced_runs,
            cost_usd=tally.usd,
            previous_cost_usd=earlier.get(keys, Tally()).usd if can_compare else None,
        )
        for keys, tally in grouped(sums, period, keys_of, by_model="model" in by).items()
    ]
    return sorted(rows, key=_by_date_then_dearest_first)


def _by_date_then_dearest_first(row: Row) -> tuple[str, float, str]:
    return str(row.keys.get("day") or row.keys.get("month")), -(row.cost_usd or 0), str(list(row.keys.values()))


def _rise(job: Job, now: Tally, before: Tally) -> Rise:
    """Dearer runs are what this period's runs cost beyond the earlier mean. The rest is more runs, as for a new job."""
    dearer_nanos, run_ratio = 0, None
    if now.priced_runs and before.priced_runs and before.nanos:
        at_the_earlier_mean = before.nanos * now.priced_runs / before.priced_runs
        dearer_nanos, run_ratio = now.nanos - round(at_the_earlier_mean), now.nanos / at_the_earlier_mean
    return Rise(
        repository=job.repository or None,
        series=job.series,
        runs=now.runs,
        cost_usd=now.usd,
        previous_runs=before.runs,
        previous_cost_usd=before.usd,
        usd=(now.nanos - before.nanos) / NANOS,
        more_runs_usd=(now.nanos - before.nanos - dearer_nanos) / NANOS,
        dearer_runs_usd=dearer_nanos / NANOS,
        run_ratio=run_ratio,
    )


def _has_risen(rise: Rise) -> bool:
    return rise.previous_cost_usd is not None and (rise.usd > 0 or rise.dearer_runs_usd > 0)


def _largest_first(rise: Rise) -> tuple[float, str, str]:
    return -rise.usd, rise.repository or "", rise.series


def _sum_of(changes: Sequence[Change]) -> Change:
    """Job by job, so that a shift of work from a cheap job to a dear one does not count as dearer runs."""
    nanos = sum(round(each.usd * NANOS) for each in changes)
    dearer = sum(round(each.dearer_runs_usd * NANOS) for each in changes)
    return Change(usd=nanos / NANOS, more_runs_usd=(nanos - dearer) / NANOS, dearer_runs_usd=dearer / NANOS)


def _budgets(
    jobs: _ByJob, thresholds: Thresholds, forecast: Callable[[float | None], float | None]
) -> list[MonthlyBudget]:
    """Each repository has its own. As for the guard, a run that names no repository counts in each."""
    found = []
    for repository in sorted({job.repository for job in jobs} - {""}) or [""]:
        own = {job: tally for job, tally in jobs.items() if job.repository in ("", repository)}
        limits = {
            None if budget.is_shared else series: budget.usd
            for series in sorted({job.series for job in own}) or [""]
            for budget in thresholds.rules(series).budgets
            if budget.kind == "monthly"
        }
        for series, budget_usd in limits.items():
            spent = _total({job: tally for job, tally in own.items() if series in (None, job.series)})
            use = MonthlyBudget(
                repository=repository or None,
                series=series or None,
                budget_usd=budget_usd,
                spent_usd=spent.usd,
                unpriced_runs=spent.unpriced_runs,
                forecast_usd=forecast(spent.usd),
            )
            found.append(use)
    return sorted(found, key=lambda each: -each.expected_usd / (each.budget_usd or 1 / NANOS))
