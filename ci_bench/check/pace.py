"""Adds up spend: what a job costs a month at its recent pace, and what was paid against a budget."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice

from msgspec import Struct

from ci_bench.check.forecast import MIN_PACE_TIME, days_by_job, runaway_nanos
from ci_bench.check.report import SpendTotal
from ci_bench.core.run import Run
from ci_bench.history.ledger import unique_runs
from ci_bench.history.sums import NANOS_PER_USD, CostTotals, Period, SumsQuery, sum_runs, total_of

MONTH = timedelta(days=30)
_MAX_MONTH_RUNS = 25_000  # a check may not have loaded all the runs before these


class RecentMonth(Struct, dict=True):
    """A job's runs of the last 30 days. The figures of a shorter history are scaled up to 30."""

    runs: list[Run]
    length: timedelta
    days: Period
    continuing: Sequence[Run] = ()  # began earlier, and spent on some of these days

    @property
    def runs_per_month(self) -> float:
        return len(self.runs) * (MONTH / self.length)

    @cached_property
    def usd(self) -> float | None:
        total = total_on(self.days, [*self.continuing, *self.runs])
        once = 0
        if self.length < MONTH:  # a runaway is not scaled up
            jobs = days_by_job(sum_runs(self.runs, SumsQuery(days=self.days)))
            once = sum(runaway_nanos(days, self.days) for days in jobs.values())
        return (once + (total.nanos - once) * (MONTH / self.length)) / NANOS_PER_USD or None

    def extra_usd(self, ratio: float | None, already_changed: Sequence[Run] = ()) -> float | None:
        """Returns what a change adds to a month. Runs from the first of `already_changed` on include it already."""
        if self.usd is None or ratio is None:
            return None
        since = already_changed[0].date if already_changed else None
        changed = total_of(run for run in self.runs if since and run.date and run.date >= since)
        already_added = (changed.usd or 0) * (1 - 1 / ratio) * (MONTH / self.length) if ratio else 0
        return (self.usd - already_added) * (ratio - 1)


def recent_month(run: Run, stored: Sequence[Run], now: datetime) -> RecentMonth:
    """Returns the month that ends with the run, or with the latest stored run if that is later."""
    end = run.date or now
    if stored and stored[-1].date:
        end = max(end, stored[-1].date)
    return month_before(min(end, now), stored, _MAX_MONTH_RUNS)


def month_before(end: datetime, stored: Sequence[Run], max_runs: int | None = None) -> RecentMonth:
    """Returns the month that ends at `end`. `stored` is oldest first."""
    runs: list[Run] = []
    dates: list[datetime] = []
    days = Period((end - MONTH + timedelta.resolution).date(), end.date())
    newest_first = islice(reversed(stored), max_runs)
    for run in newest_first:
        date = run.date
        if date is None or date > end:
            continue
        if date <= end - MONTH:
            continuing = [each for each in (run, *newest_first) if each.cost_by_day]
            return RecentMonth(runs[::-1], MONTH, days, continuing)
        runs.append(run)
        dates.append(date)
    if len(dates) < 2:
        return RecentMonth(runs, MONTH, days)
    # The dates of n runs span only n - 1 gaps, which would overstate the pace.
    with_one_more_gap = (dates[0] - dates[-1]) * len(dates) / (len(dates) - 1)
    return RecentMonth(runs[::-1], min(MONTH, max(end - dates[-1], with_one_more_gap, MIN_PACE_TIME)), days)


def total_on(days: Period, runs: Sequence[Run]) -> CostTotals:
    """Runs that spent on several days count with their spend on `days`. All others count whole, which is faster."""
    total = total_of(run for run in runs if not run.cost_by_day)
    total.add(total_of((run for run in runs if run.cost_by_day), days))
    return total


def sum_spend(runs: Iterable[Run], days: Period | None = None) -> SpendTotal:
    """Failed runs count too, since they were paid for. `runs` may hold a stored record and its replacement."""
    total = total_of(unique_runs(runs), days)
    return SpendTotal(
        runs=total.runs, usd=total.usd or 0, is_lower_bound=bool(total.unpriced_runs or total.partial_runs)
    )


def sum_pull_request(number: int | None, runs: Iterable[Run]) -> SpendTotal:
    return sum_spend(run for run in runs if run.pull_request == number)
