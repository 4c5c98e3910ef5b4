"""What the page is made from.

The month that the report page begins with. Its figures come from the same sums as those of `spend`.

Each job over the report's window: its runs, its outliers, and the lasting changes in its cost.
"""

import math
from collections.abc import Callable
from datetime import date, datetime, timedelta
from itertools import dropwhile
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ci_bench.check.context import JudgingContext
from ci_bench.check.scores import Sample, Values
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.period import Period, month_of
from ci_bench.core.place import DEFAULT_SERIES
from ci_bench.core.progress import Progress, silent
from ci_bench.core.run import Run, by_series
from ci_bench.history.sums import Breakdown, Cell, Job, Sums, Tally
from ci_bench.spend.changes import changes_in, search_from
from ci_bench.spend.page.outliers import Judged, columns_of, judge_doubtful
from ci_bench.spend.snapshot import ByModel, MergeCosts, Window
from ci_bench.spend.totals import CostChange, Spend, grouped, spend_of
from ci_bench.spend.wording import HasGaps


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


# For its line on a chart, the limit is worked out at some ordinary runs too: so many in all, and for one job.
_LIMITS_IN_ALL, _FEWEST_LIMITS, _MOST_LIMITS = 1000, 6, 150


class Timeline(Struct, kw_only=True):
    job: Job
    runs: list[Run]  # those in the window, oldest first
    values: dict[str, Values]  # the cost and each judged metric, for each run. NaN where it is unknown
    judged: list[Judged]  # by position in `runs`. Every outlier is among them
    changes: list[CostChange]
    unpriced_runs: int
    total_usd: float | None  # with what is known of the unpriced runs, as in `spend`
    median_usd: float | None
    p90_usd: float | None

    @property
    def outliers(self) -> list[Judged]:
        return [each for each in self.judged if each.over_limit]


def timelines(
    runs: list[Run], terms_of: Callable[[str | None], JudgingContext], window: Window, progress: Progress = silent
) -> list[Timeline]:
    """Costliest first. Runs before the window count only as the baseline of those in it."""
    jobs = by_series(runs, DEFAULT_SERIES)
    limits = min(max(_LIMITS_IN_ALL // (len(jobs) or 1), _FEWEST_LIMITS), _MOST_LIMITS)
    found = []
    for (series, repository), own_runs in progress(jobs.items(), len(jobs), "Judging jobs"):
        timeline = _timeline(Job(repository, series or DEFAULT_SERIES), own_runs, terms_of(series), window, limits)
        if timeline:
            found.append(timeline)
    return sorted(found, key=lambda timeline: (-(timeline.total_usd or 0), timeline.job))


def _timeline(job: Job, runs: list[Run], terms: JudgingContext, window: Window, limits: int) -> Timeline | None:
    is_shown = list(map(window.includes, runs))
    if True not in is_shown:
        return None
    first = max(0, is_shown.index(True) - 2 * terms.rules.baseline.last)
    replayed, positions = runs[first:], np.flatnonzero(is_shown[first:]).tolist()
    shown = [replayed[position] for position in positions]
    shown_at = dict(zip(positions, range(len(shown)), strict=True))
    evenly_spaced = [*positions[:: math.ceil(len(positions) / limits)], positions[-1]]
    columns = columns_of(replayed, dict.fromkeys(("cost_usd", *terms.rules.metrics)))
    judged = judge_doubtful(replayed, columns, terms, also=evenly_spaced)

    values = {name: column[positions] for name, column in columns.items()}
    is_unpriced = np.isnan(values["cost_usd"])
    costs = values["cost_usd"][~is_unpriced].tolist()
    known_parts = [shown[position].known_part("cost_usd") or 0 for position in np.flatnonzero(is_unpriced)]
    sample = Sample(costs) if costs else None
    return Timeline(
        job=job,
        runs=shown,
        values=values,
        judged=[Judged(shown_at[each.position], each.metrics) for each in judged if each.position in shown_at],
        changes=_changes(runs, terms, window.period),
        unpriced_runs=sum(shown[position].is_unpriced for position in np.flatnonzero(is_unpriced)),
        total_usd=math.fsum(costs + known_parts) or None,
        median_usd=sample.median if sample else None,
        p90_usd=sample.p90 if sample else None,
    )


def _changes(runs: list[Run], terms: JudgingContext, days: Period) -> list[CostChange]:
    since = search_from(days)
    searched = list(dropwhile(lambda run: run.date is None or run.date < since, runs))
    return [change for change in changes_in(searched, terms) if change.date.date() in days]


class Content(Struct, kw_only=True):
    window: Window
    month: Month
    timelines: list[Timeline]
    by_model: ByModel
    merge_costs: MergeCosts
    gaps: HasGaps
    merge_notes: list[str]
    latest_run: datetime | None  # up to the window's end
    has_later_runs: bool
