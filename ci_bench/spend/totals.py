"""Turns daily sums into a period's SpendReport: its rows, the change since the period before, and the budgets."""

import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, timedelta
from typing import Literal, get_args

from msgspec import Struct, field

from ci_bench.check.budgets import forecast_month
from ci_bench.config.thresholds import Thresholds
from ci_bench.history.sums import NANOS_PER_USD, CostTotals, DailySums, JobKey, Period, SumKey
from ci_bench.spend.sums import group_sums

Dimension = Literal["month", "day", "repository", "series", "pull_request", "model"]
DimensionValue = str | int | None

DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)
# A row that is split by one of these has no counterpart in the period before.
NON_RECURRING: tuple[Dimension, ...] = ("month", "day", "pull_request")
_DIMENSION_VALUES: dict[Dimension, Callable[[SumKey], DimensionValue]] = {
    "month": lambda key: key.day.isoformat()[:7],
    "day": lambda key: sys.intern(key.day.isoformat()),
    "repository": lambda key: key.job.repository or None,
    "series": lambda key: key.job.series,
    "pull_request": lambda key: key.pull_request,
    "model": lambda key: key.model,
}
_MAX_LARGEST_INCREASES = 3
_MIN_INCREASE_USD = 0.005


class SpendRow(Struct, kw_only=True):
    keys: dict[Dimension, DimensionValue]
    runs: int
    unpriced_runs: int
    cost_usd: float | None
    previous_cost_usd: float | None


class PeriodTotal(Struct, kw_only=True):
    period: Period
    total_usd: float | None
    runs: int
    unpriced_runs: int


class SpendChange(Struct, kw_only=True):
    """A change in spend, split into the part from more runs and the part from more expensive runs."""

    usd: float
    more_runs_usd: float
    dearer_runs_usd: float


class IncreaseCause(Struct, kw_only=True):
    date: date
    ratio: float
    text: str


class JobIncrease(SpendChange, kw_only=True):
    repository: str | None
    series: str
    runs: int
    cost_usd: float | None
    previous_runs: int
    previous_cost_usd: float | None
    run_ratio: float | None  # the mean cost of a run, divided by that in the period before
    causes: list[IncreaseCause] = field(default_factory=list)


class MonthlyBudget(Struct, kw_only=True):
    repository: str | None
    series: str | None  # None for the budget of a whole repository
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
    def is_over_or_heading_over(self) -> bool:
        return self.expected_usd > self.budget_usd


class SpendReport(Struct, kw_only=True):
    """`spend --json` prints these fields, and docs/spend.md describes them."""

    schema: int = 1
    period: Period
    days_elapsed: float  # of the period
    by: list[Dimension]
    total_usd: float | None
    runs: int
    unpriced_runs: int
    partial_runs: int
    rows: list[SpendRow]
    previous: PeriodTotal  # the whole period before
    compared: PeriodTotal  # as many of its days as this period has had so far
    change: SpendChange | None  # against `compared`. None if either total is unknown, or the period has not begun
    rises: list[JobIncrease]
    forecast_usd: float | None
    budgets: list[MonthlyBudget]
    notes: list[str] = field(default_factory=list)

    @property
    def largest_increases(self) -> list[JobIncrease]:
        """The increases that are listed even if no cause is found."""
        return [increase for increase in self.rises[:_MAX_LARGEST_INCREASES] if increase.usd >= _MIN_INCREASE_USD]


def summarize_spend(
    sums: DailySums, period: Period, by: Sequence[Dimension], thresholds: Thresholds, now: datetime
) -> SpendReport:
    """`sums` must cover the period and the one before. The caller adds the notes and the causes of increases."""
    previous = compared = period.previous()
    is_under_way = period.start <= now < period.end
    if is_under_way:
        compared = previous.first_days((now - period.start).days + 1)
    jobs, compared_jobs = _totals_by_job(sums, period), _totals_by_job(sums, compared)
    total, compared_total = _add_up(jobs.values()), _period_total(compared, compared_jobs)
    changes = [
        _compare_job(job, jobs.get(job, CostTotals()), compared_jobs.get(job, CostTotals()))
        for job in {*jobs, *compared_jobs}
    ]
    elapsed = max(timedelta(), min(now, period.end) - period.start)
    can_compare = total.usd is not None and compared_total.total_usd is not None and bool(elapsed or total.runs)

    def forecast(usd: float | None) -> float | None:
        return forecast_month(usd, now) if is_under_way and period.is_month and usd is not None else None

    return SpendReport(
        period=period,
        days_elapsed=round(elapsed / timedelta(days=1), 3),
        by=list(by),
        total_usd=total.usd,
        runs=total.runs,
        unpriced_runs=total.unpriced_runs,
        partial_runs=total.partial_runs,
        rows=_build_rows(sums, period, compared, by),
        previous=_period_total(previous, _totals_by_job(sums, previous)),
        compared=compared_total,
        change=_add_up_changes(changes) if can_compare else None,
        rises=sorted(filter(_has_risen, changes), key=lambda each: (-each.usd, each.repository or "", each.series)),
        forecast_usd=forecast(total.usd),
        budgets=_monthly_budgets(jobs, thresholds, forecast) if period.is_month else [],
    )


def _totals_by_job(sums: DailySums, period: Period) -> dict[JobKey, CostTotals]:
    return group_sums(sums, period, lambda key: key.job)


def _add_up(parts: Iterable[CostTotals]) -> CostTotals:
    total = CostTotals()
    for part in parts:
        total.add(part)
    return total


def _period_total(period: Period, jobs: dict[JobKey, CostTotals]) -> PeriodTotal:
    total = _add_up(jobs.values())
    return PeriodTotal(period=period, total_usd=total.usd, runs=total.runs, unpriced_runs=total.unpriced_runs)


def _build_rows(sums: DailySums, period: Period, compared: Period, by: Sequence[Dimension]) -> list[SpendRow]:
    def row_keys(key: SumKey) -> tuple[DimensionValue, ...]:
        return tuple(_DIMENSION_VALUES[dimension](key) for dimension in by)

    can_compare = set(by).isdisjoint(NON_RECURRING)
    earlier = group_sums(sums, compared, row_keys, by_model="model" in by) if can_compare else {}
    rows = [
        SpendRow(
            keys=dict(zip(by, keys, strict=True)),
            runs=totals.runs,
            unpriced_runs=totals.unpriced_runs,
            cost_usd=totals.usd,
            previous_cost_usd=earlier.get(keys, CostTotals()).usd if can_compare else None,
        )
        for keys, totals in group_sums(sums, period, row_keys, by_model="model" in by).items()
    ]
    return sorted(rows, key=_row_order)


def _row_order(row: SpendRow) -> tuple[str, float, str]:
    """Sorts by date, then the most expensive first."""
    return str(row.keys.get("day") or row.keys.get("month")), -(row.cost_usd or 0), str(list(row.keys.values()))


def _compare_job(job: JobKey, now: CostTotals, before: CostTotals) -> JobIncrease:
    """What the runs cost above the earlier mean is `dearer_runs_usd`. The rest, or all for a new job, is more runs."""
    above_mean_nanos, run_ratio = 0, None
    if now.priced_runs and before.priced_runs and before.nanos:
        at_earlier_mean = before.nanos * now.priced_runs / before.priced_runs
        above_mean_nanos, run_ratio = now.nanos - round(at_earlier_mean), now.nanos / at_earlier_mean
    return JobIncrease(
        repository=job.repository or None,
        series=job.series,
        runs=now.runs,
        cost_usd=now.usd,
        previous_runs=before.runs,
        previous_cost_usd=before.usd,
        usd=(now.nanos - before.nanos) / NANOS_PER_USD,
        more_runs_usd=(now.nanos - before.nanos - above_mean_nanos) / NANOS_PER_USD,
        dearer_runs_usd=above_mean_nanos / NANOS_PER_USD,
        run_ratio=run_ratio,
    )


def _has_risen(change: JobIncrease) -> bool:
    return change.previous_cost_usd is not None and (change.usd > 0 or change.dearer_runs_usd > 0)


def _add_up_changes(changes: Sequence[SpendChange]) -> SpendChange:
    """Adding job by job means that work moved from a cheap job to a costly one does not look like costlier runs."""
    nanos = sum(round(each.usd * NANOS_PER_USD) for each in changes)
    above_mean_nanos = sum(round(each.dearer_runs_usd * NANOS_PER_USD) for each in changes)
    return SpendChange(
        usd=nanos / NANOS_PER_USD,
        more_runs_usd=(nanos - above_mean_nanos) / NANOS_PER_USD,
        dearer_runs_usd=above_mean_nanos / NANOS_PER_USD,
    )


def _monthly_budgets(
    jobs: dict[JobKey, CostTotals], thresholds: Thresholds, forecast: Callable[[float | None], float | None]
) -> list[MonthlyBudget]:
    """Returns each repository's budgets, the most used first. Runs with no repository count in all, as in the guard."""
    budgets = []
    for repository in sorted({job.repository for job in jobs} - {""}) or [""]:
        own_jobs = {job: totals for job, totals in jobs.items() if job.repository in ("", repository)}
        amounts = {
            None if budget.is_shared else series: budget.usd
            for series in sorted({job.series for job in own_jobs}) or [""]
            for budget in thresholds.rules(series).budgets
            if budget.kind == "monthly"
        }
        for series, budget_usd in amounts.items():
            spent = _add_up(totals for job, totals in own_jobs.items() if series in (None, job.series))
            budget = MonthlyBudget(
                repository=repository or None,
                series=series or None,
                budget_usd=budget_usd,
                spent_usd=spent.usd,
                unpriced_runs=spent.unpriced_runs,
                forecast_usd=forecast(spent.usd),
            )
            budgets.append(budget)
    return sorted(budgets, key=lambda each: -each.expected_usd / (each.budget_usd or 1 / NANOS_PER_USD))
