"""Turns daily sums into a period's SpendReport: its rows, the change since the period before, and the budgets."""

import sys
from collections.abc import Callable, Hashable, Sequence
from datetime import date, datetime, timedelta
from typing import Literal, NamedTuple, TypeVar, get_args

from msgspec import Struct, field

from ci_bench.check.forecast import (
    NO_FORECAST,
    DaysByJob,
    Forecast,
    days_by_job,
    find_runaways,
    forecast_month,
    total_in,
    total_of_jobs,
)
from ci_bench.check.gaps import Gap, find_gaps, last_finished_day
from ci_bench.config.thresholds import Thresholds
from ci_bench.history.sums import NANOS_PER_USD, CostTotals, DailySums, JobKey, Period, SumKey
from ci_bench.spend.comparison import (
    ComparedSpend,
    Fall,
    JobComparison,
    JobIncrease,
    NotComparable,
    SpendChange,
    add_up,
    compare_jobs,
    list_increases,
    mark_groups,
    why_not_comparable,
)
from ci_bench.spend.sums import group_sums

Dimension = Literal["month", "day", "repository", "series", "pull_request", "model", "task", "outcome"]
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
    "task": lambda key: key.task,
    "outcome": lambda key: "not_passed" if key.passed is False and key.outcome in (None, "ok") else key.outcome,
}
_MAX_LARGEST_INCREASES = 3
_MIN_INCREASE_USD = 0.005

_Group = TypeVar("_Group", bound=Hashable)


class SpendRow(Struct, kw_only=True):
    keys: dict[Dimension, DimensionValue]
    runs: int
    unpriced_runs: int
    cost_usd: float | None
    previous_cost_usd: float | None
    not_comparable: NotComparable | None
    runs_with_result: int  # the runs that the next two count. They are None if no job records `passed`
    success_rate: float | None
    cost_per_success_usd: float | None


class Successes(NamedTuple):
    """The runs whose result is known, in the jobs that record `passed`."""

    attempts: CostTotals
    passed_runs: int

    @property
    def rate(self) -> float | None:
        return self.passed_runs / self.attempts.runs if self.attempts.runs else None

    @property
    def usd_each(self) -> float | None:
        """The mean cost of a run over the success rate, as in `compare`."""
        if not (self.rate and self.attempts.priced_runs):
            return None
        return self.attempts.nanos / NANOS_PER_USD / self.attempts.priced_runs / self.rate


class PeriodTotal(Struct, kw_only=True):
    period: Period
    total_usd: float | None
    runs: int
    unpriced_runs: int
    first_run_day: date | None

    @property
    def has_spend(self) -> bool:
        """A run that began earlier can spend in a period that has no runs of its own."""
        return bool(self.runs or self.total_usd)


class Runaway(Struct, kw_only=True):
    repository: str | None
    series: str
    date: date
    cost_usd: float


class MonthlyBudget(Struct, kw_only=True):
    repository: str | None
    series: str | None  # None for the budget of a whole repository
    budget_usd: float
    spent_usd: float | None  # None if none of it is known
    unpriced_runs: int
    has_gap: bool
    forecast_usd: float | None
    is_overall: bool = False  # from `--budget`, for everything that is shown

    @property
    def is_lower_bound(self) -> bool:
        return bool(self.unpriced_runs or self.has_gap)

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
    """`spend --json` prints these fields, and docs/spend.md lists them."""

    schema: int = 1
    period: Period
    days_elapsed: float  # of the period
    is_month_under_way: bool
    by: list[Dimension]
    total_usd: float | None
    runs: int
    unpriced_runs: int
    partial_runs: int
    unnamed_runs: int  # those of `runs` that belong to no repository
    rows: list[SpendRow]
    previous: PeriodTotal  # the whole period before
    compared: PeriodTotal  # as many of its days as this period has had so far
    change: SpendChange | None  # against `compared`
    not_comparable: NotComparable | None
    comparable: ComparedSpend | None  # all jobs or, with `not_comparable`, those that compare on their own
    gaps: list[Gap]  # those of the most expensive jobs first
    runaways: list[Runaway]  # the most expensive first
    rises: list[JobIncrease]
    falls: list[Fall] = field(default_factory=list)  # the largest saving first
    forecast_usd: float | None
    forecast_is_lower_bound: bool
    budgets: list[MonthlyBudget]
    notes: list[str] = field(default_factory=list)

    @property
    def has_spend(self) -> bool:
        return bool(self.runs or self.total_usd)

    @property
    def has_gap(self) -> bool:
        return any(gap.affects(self.period) for gap in self.gaps)

    @property
    def largest_increases(self) -> list[JobIncrease]:
        """The increases that are listed even if no cause is found."""
        return [each for each in self.rises[:_MAX_LARGEST_INCREASES] if each.usd >= _MIN_INCREASE_USD]


def summarize_spend(
    sums: DailySums,
    period: Period,
    by: Sequence[Dimension],
    thresholds: Thresholds,
    now: datetime,
    last_seen: date | None = None,
    budget_usd: float | None = None,
) -> SpendReport:
    """`sums` must cover `with_lookback(period)`. If they are empty, `last_seen` is the day of the latest run.

    The caller adds the notes, the falls and the causes of increases.
    """
    previous = compared = period.previous()
    is_under_way = period.start <= now < period.end
    if is_under_way:
        compared = previous.first_days((now - period.start).days + 1)
    jobs = days_by_job(sums)
    total, compared_total = total_of_jobs(jobs, period), _period_total(jobs, compared)
    gaps = find_gaps(jobs, min(period.last_day, last_finished_day(now)), last_seen)
    gaps = [gap for gap in gaps if gap.affects(period) or gap.affects(compared)]
    gaps.sort(key=lambda gap: -sum(total_in(days).nanos for job, days in jobs.items() if gap.covers(job)))

    comparisons = compare_jobs(jobs, period, compared, gaps)
    reason = why_not_comparable(comparisons.values())
    comparable_jobs = [each for each in comparisons.values() if not (reason and why_not_comparable([each]))]
    comparable = add_up(comparable_jobs) if comparable_jobs and (total.runs or total.nanos) else None
    change = None
    if comparable and not reason:
        change = SpendChange(
            usd=comparable.usd, more_runs_usd=comparable.more_runs_usd, dearer_runs_usd=comparable.dearer_runs_usd
        )

    def forecast(of_jobs: DaysByJob) -> Forecast:
        return forecast_month(of_jobs, now) if is_under_way and period.is_month else NO_FORECAST

    overall = forecast(jobs)
    budgets = _monthly_budgets(jobs, period, gaps, thresholds, forecast) if period.is_month else []
    if budget_usd is not None:
        overall_budget = MonthlyBudget(
            repository=None,
            series=None,
            budget_usd=budget_usd,
            spent_usd=total.usd,
            unpriced_runs=total.unpriced_runs,
            has_gap=any(gap.affects(period) for gap in gaps),
            forecast_usd=overall.usd(budget_usd),
            is_overall=True,
        )
        budgets.insert(0, overall_budget)
    return SpendReport(
        period=period,
        days_elapsed=round(max(timedelta(), min(now, period.end) - period.start) / timedelta(days=1), 3),
        is_month_under_way=is_under_way and period.is_month,
        by=list(by),
        total_usd=total.usd,
        runs=total.runs,
        unpriced_runs=total.unpriced_runs,
        partial_runs=total.partial_runs,
        unnamed_runs=sum(total_in(days, period).runs for job, days in jobs.items() if not job.repository),
        rows=_build_rows(sums, period, compared, by, comparisons),
        previous=_period_total(jobs, previous),
        compared=compared_total,
        change=change,
        comparable=comparable,
        not_comparable=reason,
        gaps=gaps,
        runaways=_list_runaways(jobs, period),
        rises=list_increases(comparisons),
        forecast_usd=overall.usd(),
        forecast_is_lower_bound=overall.is_lower_bound,
        budgets=budgets,
    )


def _period_total(jobs: DaysByJob, period: Period) -> PeriodTotal:
    total = total_of_jobs(jobs, period)
    first_run_day = min((day for days in jobs.values() for day in days if day in period), default=None)
    return PeriodTotal(
        period=period,
        total_usd=total.usd,
        runs=total.runs,
        unpriced_runs=total.unpriced_runs,
        first_run_day=first_run_day,
    )


def _build_rows(
    sums: DailySums, period: Period, compared: Period, by: Sequence[Dimension], comparisons: dict[JobKey, JobComparison]
) -> list[SpendRow]:
    def row_keys(key: SumKey) -> tuple[DimensionValue, ...]:
        return tuple(_DIMENSION_VALUES[dimension](key) for dimension in by)

    recurs, by_model = set(by).isdisjoint(NON_RECURRING), "model" in by
    earlier = group_sums(sums, compared, row_keys, by_model=by_model) if recurs else {}
    cells = [key for key in sums.cells if recurs and (key.day in period or key.day in compared)]
    marks = mark_groups(comparisons, ((row_keys(key), key.job) for key in cells))
    # Rows by outcome already separate the runs that passed, so a rate within one would mislead.
    successes = count_successes(sums, period, row_keys, by_model=by_model) if "outcome" not in by else {}
    rows = [
        SpendRow(
            keys=dict(zip(by, keys, strict=True)),
            runs=totals.runs,
            unpriced_runs=totals.unpriced_runs,
            cost_usd=totals.usd,
            previous_cost_usd=earlier.get(keys, CostTotals()).usd if recurs else None,
            not_comparable=marks.get(keys),
            runs_with_result=successes[keys].attempts.runs if keys in successes else 0,
            success_rate=successes[keys].rate if keys in successes else None,
            cost_per_success_usd=successes[keys].usd_each if keys in successes else None,
        )
        for keys, totals in group_sums(sums, period, row_keys, by_model=by_model).items()
    ]
    return sorted(rows, key=_row_order)


def count_successes(
    sums: DailySums, period: Period, group_key: Callable[[SumKey], _Group], *, by_model: bool = False
) -> dict[_Group, Successes]:
    """A run that did not finish often skips the team's test, and counts as not passed."""
    tested_jobs = {key.job for key in sums.cells if key.passed is not None and key.day in period}
    known = {
        key: totals
        for key, totals in sums.cells.items()
        if key.job in tested_jobs and (key.passed is not None or key.outcome not in (None, "ok"))
    }
    passed = {key: totals for key, totals in known.items() if key.passed}
    attempts, passes = (group_sums(DailySums(each), period, group_key, by_model=by_model) for each in (known, passed))
    return {group: Successes(totals, passes.get(group, CostTotals()).runs) for group, totals in attempts.items()}


def _row_order(row: SpendRow) -> tuple[str, float, str]:
    """Sorts by date, then the most expensive first."""
    return str(row.keys.get("day") or row.keys.get("month")), -(row.cost_usd or 0), str(list(row.keys.values()))


def _list_runaways(jobs: DaysByJob, period: Period) -> list[Runaway]:
    runaways = [
        Runaway(
            repository=job.repository or None,
            series=job.series,
            date=day,
            cost_usd=days[day].largest_nanos / NANOS_PER_USD,
        )
        for job, days in sorted(jobs.items())
        for day in find_runaways(days)
        if day in period
    ]
    return sorted(runaways, key=lambda each: -each.cost_usd)


def _monthly_budgets(
    jobs: DaysByJob, month: Period, gaps: list[Gap], thresholds: Thresholds, forecast: Callable[[DaysByJob], Forecast]
) -> list[MonthlyBudget]:
    """Returns the budgets of the jobs that ran in the month or should have, the most used first."""
    gaps = [gap for gap in gaps if gap.affects(month)]
    with_gap = {job for job in jobs if any(gap.covers(job) for gap in gaps)}
    current = with_gap | {job for job, days in jobs.items() if max(days) >= month.first_day}
    budgets = []
    for repository in sorted({job.repository for job in current} - {""}) or [""]:
        amounts = {
            None if budget.is_shared else series: budget.usd
            for series in sorted(job.series for job in current if job.repository == repository) or [""]
            for budget in thresholds.rules(series).budgets
            if budget.kind == "monthly"
        }
        for series, budget_usd in amounts.items():
            own = {
                job: days for job, days in jobs.items() if job.repository == repository and series in (None, job.series)
            }
            spent = total_of_jobs(own, month)
            budget = MonthlyBudget(
                repository=repository or None,
                series=series or None,
                budget_usd=budget_usd,
                spent_usd=spent.usd,
                unpriced_runs=spent.unpriced_runs,
                has_gap=not with_gap.isdisjoint(own) if own else bool(gaps),
                forecast_usd=forecast(own).usd(budget_usd),
            )
            budgets.append(budget)
    return sorted(budgets, key=lambda each: -each.expected_usd / (each.budget_usd or 1 / NANOS_PER_USD))
