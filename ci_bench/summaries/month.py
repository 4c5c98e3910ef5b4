"""The month that the report page begins with. Its figures come from the same sums as those of `spend`."""

from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import NamedTuple

from msgspec import Struct

from ci_bench.config.thresholds import Thresholds
from ci_bench.model.period import Period, month_of
from ci_bench.model.spend import Spend
from ci_bench.model.sums import Breakdown, Cell, Job, Sums, Tally
from ci_bench.summaries.snapshot import Window
from ci_bench.summaries.spend import grouped, spend_of


class Line(NamedTuple):
    job: Job  # without a series, it stands for the whole repository
    month: Tally
    compared: Tally  # as many days of the month before
    previous: Tally  # all of it


class Month(Struct, kw_only=True):
    spend: Spend
    by_repository: list[Line]  # dearest first
    by_job: list[Line]
    by_day: dict[date, Tally]  # for both months, and the window


def breakdown_of(window: Window) -> Breakdown:
    first_day = min(window.period.first_day, month_of(window.as_of).before().first_day)
    return Breakdown(days=Period(first_day, window.as_of))


def month_until(as_of: date, sums: Sums, thresholds: Thresholds, now: datetime) -> Month:
    """`sums` follow `breakdown_of`."""
    spend = spend_of(sums, month_of(as_of), [], thresholds, _seen_from(as_of, now))
    return Month(
        spend=spend,
        by_repository=_lines(sums, spend, lambda cell: Job(cell.job.repository, "")),
        by_job=_lines(sums, spend, lambda cell: cell.job),
        by_day=grouped(sums, Period(date.min, as_of), lambda cell: cell.day),
    )


def _seen_from(as_of: date, now: datetime) -> datetime:
    """A page for another day shows the month as it stood when that day ended."""
    month = month_of(as_of)
    if month.first_day <= now.date() <= as_of:
        return now
    if as_of == month.last_day:
        return month.end
    return Period(as_of, as_of).end - timedelta(microseconds=1)


def _lines(sums: Sums, spend: Spend, job_of: Callable[[Cell], Job]) -> list[Line]:
    periods = (spend.period, spend.compared.period, spend.previous.period)
    columns = [grouped(sums, period, job_of) for period in periods]
    lines = [Line(job, *(column.get(job, Tally()) for column in columns)) for job in set[Job]().union(*columns)]
    return sorted(lines, key=lambda line: (-line.month.nanos, line.job))
