"""The month's forecast, for `spend`, the report page and budgets alike, and the runaways that it counts only once."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from typing import NamedTuple

from ci_bench.check.gaps import Gap, count_days, find_gaps, finished_days, unusual_silences, with_lookback
from ci_bench.history.sums import NANOS_PER_USD, CostTotals, DailySums, JobKey, Period, month_containing

DailyTotals = Mapping[date, CostTotals]
DaysByJob = Mapping[JobKey, DailyTotals]

MIN_PACE_TIME = timedelta(days=1)  # one busy hour must not be scaled up to a month
_MAX_RUNAWAYS = 3  # of one job. More are part of its pace
_MIN_ORDINARY_RUNS = 3
_TIMES_MEAN, _TIMES_NEXT_LARGEST = 8, 2
_MAX_MISSING_SHARE = 0.05  # of the forecast


class Forecast(NamedTuple):
    recorded_usd: float | None  # at the pace of the recorded, priced runs. None if there are none
    is_lower_bound: bool
    lacks_records: bool  # so many that the figure would mislead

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
    total = CostTotals()
    for day, totals in days.items():
        if period is None or day in period:
            total.add(totals)
    return total


def find_runaways(days: DailyTotals) -> dict[date, int]:
    """Returns the days of a job's few runs that cost far more than all its others, with the nanos above their mean."""
    total = total_in(days)
    ranked = sorted(days, key=lambda day: (-days[day].largest_nanos, day))
    for count in range(min(_MAX_RUNAWAYS, len(ranked), total.priced_runs - _MIN_ORDINARY_RUNS), 0, -1):
        largest = {day: days[day].largest_nanos for day in ranked[:count]}
        mean = (total.nanos - sum(largest.values())) // (total.priced_runs - count)
        others = [days[day].largest_nanos for day in ranked[count : count + 1]]
        others += [(days[day].nanos - nanos) // max(1, days[day].priced_runs - 1) for day, nanos in largest.items()]
        stands_out = min(largest.values()) >= max(_TIMES_MEAN * mean, _TIMES_NEXT_LARGEST * max(others))
        if mean and stands_out:
            is_new_level = len(largest.keys() & sorted(days)[-2:]) == 2
            return {} if is_new_level else {day: nanos - mean for day, nanos in largest.items()}
    return {}


def runaway_nanos(days: DailyTotals, period: Period) -> int:
    return sum(nanos for day, nanos in find_runaways(days).items() if day in period)


def forecast_month(jobs: DaysByJob, now: datetime) -> Forecast:
    """`jobs` must cover the month of `now` and its lookback, and no earlier day."""
    month = month_containing(now.date())
    judged = finished_days(with_lookback(month), now)
    spent = [total_in(days, month) for days in jobs.values()]
    nanos = sum(_forecast_job(days, month, judged, now) for days in jobs.values())
    gaps = [gap for gap in find_gaps(jobs, judged) if gap.affects(month) and gap.kind != "before_first_run"]
    missing_nanos = sum(_missing_nanos(gap, jobs, month, judged) for gap in gaps)
    return Forecast(
        recorded_usd=nanos / NANOS_PER_USD if any(each.nanos or each.priced_runs for each in spent) else None,
        is_lower_bound=bool(gaps) or any(each.unpriced_runs for each in spent),
        lacks_records=missing_nanos > _MAX_MISSING_SHARE * nanos,
    )


def _forecast_job(days: DailyTotals, month: Period, judged: Period, now: datetime) -> float:
    """A job that clearly began during the month has its pace from that day."""
    before = [silence.end for kind, silence in unusual_silences(days, judged) if kind == "before_first_run"]
    start, once = max([month.start, *before]), runaway_nanos(days, month)
    return once + (total_in(days, month).nanos - once) * ((month.end - start) / max(now - start, MIN_PACE_TIME))


def _missing_nanos(gap: Gap, jobs: DaysByJob, month: Period, judged: Period) -> float:
    """Returns roughly what the gap hides of the month. A job that had stopped before the month has no part in it."""
    covered = [days for job, days in jobs.items() if gap.covers(job) and max(days) >= month.first_day]
    if not covered:
        return 0
    recorded_days = count_days(Period(min(map(min, covered)), judged.last_day)) - count_days(gap.days)
    last_day = month.last_day if gap.kind == "since_last_run" else gap.days.last_day
    missing_days = count_days(Period(max(gap.days.first_day, month.first_day), last_day))
    return sum(total_in(days).nanos for days in covered) * missing_days / max(1, recorded_days)
