"""The month's forecast, for `spend`, the report page and budgets alike, and the runaways that it counts only once."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from typing import NamedTuple

from ci_bench.check.gaps import find_gaps, last_finished_day
from ci_bench.history.sums import NANOS_PER_USD, CostTotals, DailySums, JobKey, Period, month_containing, sum_totals

DailyTotals = Mapping[date, CostTotals]
DaysByJob = Mapping[JobKey, DailyTotals]

MIN_PACE_TIME = timedelta(days=1)  # one busy hour must not be scaled up to a month
MAX_UNKNOWN_SHARE = 0.05  # of spend, in a forecast or a comparison
_MAX_RUNAWAYS = 3  # of one job. More are part of its pace
_RUNAWAY_RATIO = 5


class Forecast(NamedTuple):
    recorded_usd: float | None  # at the pace of the recorded, priced runs. None if there are none
    is_lower_bound: bool
    lacks_records: bool  # of so much spend that the figure would mislead

    def usd(self, budget_usd: float | None = None) -> float | None:
        """Returns the forecast, if there is one. A figure that lacks records still shows that a budget is at risk."""
        is_over = budget_usd is not None and (self.recorded_usd or 0) > budget_usd
        return self.recorded_usd if is_over or not self.lacks_records else None


NO_FORECAST = Forecast(None, is_lower_bound=False, lacks_records=False)


def days_by_job(sums: DailySums) -> DaysByJob:
    jobs: dict[JobKey, dict[date, CostTotals]] = defaultdict(lambda: defaultdict(CostTotals))
    for key, totals in sums.cells.items():
        if key.model is None:
            jobs[key.job][key.day].add(totals)
    return {job: dict(days) for job, days in jobs.items()}


def total_in(days: DailyTotals, period: Period | None = None) -> CostTotals:
    return sum_totals(totals for day, totals in days.items() if period is None or day in period)


def total_of_jobs(jobs: DaysByJob, period: Period | None = None) -> CostTotals:
    return sum_totals(total_in(days, period) for days in jobs.values())


def find_runaways(days: DailyTotals) -> dict[date, int]:
    """Returns the days of a job's few runs that cost far more than all its others, with the nanos above their mean."""
    ranked = sorted((day for day in days if days[day].nanos), key=lambda day: -days[day].largest_nanos)
    most = min(_MAX_RUNAWAYS, len(ranked) // 2) or 1
    ordinary = days[ranked[most]].largest_nanos if ranked[most:] else 0
    runaways = {}
    for day in ranked[:most]:
        largest = days[day].largest_nanos
        same_day_mean = (days[day].nanos - largest) / max(1, days[day].priced_runs - 1)
        if largest >= _RUNAWAY_RATIO * max(ordinary, same_day_mean):
            runaways[day] = largest
    total = total_in(days)
    other_runs = total.priced_runs - len(runaways)
    is_new_cost = len(runaways.keys() & sorted(days)[-2:]) == 2
    if is_new_cost or other_runs < _MAX_RUNAWAYS:
        return {}
    mean = (total.nanos - sum(runaways.values())) // other_runs
    return {day: nanos - mean for day, nanos in runaways.items()}


def runaway_nanos(days: DailyTotals, period: Period) -> int:
    return sum(nanos for day, nanos in find_runaways(days).items() if day in period)


def forecast_month(jobs: DaysByJob, now: datetime) -> Forecast:
    """`jobs` must cover the month of `now` and its lookback, and no earlier day."""
    month = month_containing(now.date())
    spent = total_of_jobs(jobs, month)
    once = sum(runaway_nanos(days, month) for days in jobs.values())
    nanos = once + (spent.nanos - once) * ((month.end - month.start) / max(now - month.start, MIN_PACE_TIME))
    gaps = [gap for gap in find_gaps(jobs, last_finished_day(now)) if gap.affects(month)]
    # A job that had stopped before the month has no part in its pace.
    with_gap = {job: days for job, days in jobs.items() if max(days) in month and any(gap.covers(job) for gap in gaps)}
    return Forecast(
        recorded_usd=nanos / NANOS_PER_USD if spent.nanos or spent.priced_runs else None,
        is_lower_bound=bool(gaps or spent.unpriced_runs),
        lacks_records=total_of_jobs(with_gap).nanos > MAX_UNKNOWN_SHARE * total_of_jobs(jobs).nanos,
    )
