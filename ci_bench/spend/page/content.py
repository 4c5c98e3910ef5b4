"""Computes the figures on the report page: the month's spend, from the same sums as `spend`, and each job's runs."""

import math
from collections.abc import Callable
from datetime import date, datetime, timedelta
from itertools import dropwhile
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ci_bench.check.baseline import JudgingContext, build_context
from ci_bench.check.scores import FloatArray
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.place import DEFAULT_SERIES, mark_default_branch
from ci_bench.core.progress import Progress
from ci_bench.core.run import Run, by_series
from ci_bench.history.store import merge_earlier_names
from ci_bench.history.sums import CostTotals, DailySums, JobKey, Period, SumKey, SumsQuery, month_containing, sum_runs
from ci_bench.spend.changes import CostChange, find_cost_changes, search_start
from ci_bench.spend.page.outliers import JudgedRun, judge_possible_outliers, metric_columns
from ci_bench.spend.sums import find_current_names, group_sums, rename_jobs
from ci_bench.spend.totals import SpendReport, summarize_spend
from ci_bench.spend.window import LoadedWindow, ReportWindow

# To draw the limit as a line, it is also computed at evenly spaced ordinary runs.
_LIMIT_POINTS_PER_PAGE = 1000
_MIN_LIMIT_POINTS, _MAX_LIMIT_POINTS = 6, 150  # for one job


class MonthTotals(NamedTuple):
    """A job's or a repository's spend in the month, beside the month before."""

    job: JobKey  # with an empty series, the whole repository
    month: CostTotals
    compared: CostTotals  # the same days of the month before
    previous: CostTotals  # the whole month before


class Timeline(Struct, kw_only=True):
    """One job over the window."""

    job: JobKey
    runs: list[Run]  # oldest first
    values: dict[str, FloatArray]  # the cost and each judged metric, for each run. NaN where it is unknown
    judged: list[JudgedRun]  # some of the runs, by position in `runs`, including every outlier
    changes: list[CostChange]
    unpriced_runs: int
    total_usd: float | None  # includes any known part of the unpriced runs, as `spend` does

    @property
    def outliers(self) -> list[JudgedRun]:
        return [each for each in self.judged if each.over_limit]


class PageContent(Struct, kw_only=True):
    loaded: LoadedWindow
    runs: list[Run]  # the loaded runs, under their jobs' current names
    spend: SpendReport  # of the month in which the window ends
    by_repository: list[MonthTotals]  # most expensive first, as are `by_job` and `timelines`
    by_job: list[MonthTotals]
    by_day: dict[date, CostTotals]  # covers both months and the window
    timelines: list[Timeline]


def build_content(
    loaded: LoadedWindow, thresholds: Thresholds, default_branch: str | None, now: datetime, progress: Progress
) -> PageContent:
    window = loaded.window
    month = month_containing(window.as_of)
    days = Period(min(window.period.first_day, month.previous().first_day), window.as_of)
    sums = sum_runs(loaded.runs, SumsQuery(days=days))
    sums = rename_jobs(sums, find_current_names(sums, thresholds))
    spend = summarize_spend(sums, month, [], thresholds, _effective_time(window.as_of, now))
    runs = mark_default_branch(merge_earlier_names(loaded.runs, thresholds.earlier_names), default_branch)
    return PageContent(
        loaded=loaded,
        runs=runs,
        spend=spend,
        by_repository=_month_totals(sums, spend, lambda key: JobKey(key.job.repository, "")),
        by_job=_month_totals(sums, spend, lambda key: key.job),
        by_day=group_sums(sums, days, lambda key: key.day),
        timelines=_build_timelines(runs, thresholds, window, progress),
    )


def _effective_time(as_of: date, now: datetime) -> datetime:
    """A page for another day shows the month as it stood at the end of that day."""
    month = month_containing(as_of)
    if month.first_day <= now.date() <= as_of:
        return now
    if as_of == month.last_day:
        return month.end
    return Period(as_of, as_of).end - timedelta(microseconds=1)


def _month_totals(sums: DailySums, spend: SpendReport, group_key: Callable[[SumKey], JobKey]) -> list[MonthTotals]:
    periods = (spend.period, spend.compared.period, spend.previous.period)
    columns = [group_sums(sums, period, group_key) for period in periods]
    jobs = {job for column in columns for job in column}
    rows = [MonthTotals(job, *(column.get(job, CostTotals()) for column in columns)) for job in jobs]
    return sorted(rows, key=lambda row: (-row.month.nanos, row.job))


def _build_timelines(
    runs: list[Run], thresholds: Thresholds, window: ReportWindow, progress: Progress
) -> list[Timeline]:
    jobs = by_series(runs, DEFAULT_SERIES)
    limit_points = min(max(_LIMIT_POINTS_PER_PAGE // (len(jobs) or 1), _MIN_LIMIT_POINTS), _MAX_LIMIT_POINTS)
    timelines = []
    for (series, repository), job_runs in progress(jobs.items(), len(jobs), "Judging jobs"):
        job = JobKey(repository, series or DEFAULT_SERIES)
        if timeline := _build_timeline(job, job_runs, build_context(thresholds, series), window, limit_points):
            timelines.append(timeline)
    return sorted(timelines, key=lambda timeline: (-(timeline.total_usd or 0), timeline.job))


def _build_timeline(
    job: JobKey, runs: list[Run], context: JudgingContext, window: ReportWindow, limit_points: int
) -> Timeline | None:
    """Returns None if the job has no run in the window. Earlier runs serve only as the baseline."""
    is_shown = list(map(window.includes, runs))
    if True not in is_shown:
        return None
    first = max(0, is_shown.index(True) - 2 * context.rules.baseline.last)
    replayed, positions = runs[first:], np.flatnonzero(is_shown[first:]).tolist()
    shown = [replayed[position] for position in positions]
    shown_index = dict(zip(positions, range(len(shown)), strict=True))
    evenly_spaced = [*positions[:: math.ceil(len(positions) / limit_points)], positions[-1]]
    columns = metric_columns(replayed, dict.fromkeys(("cost_usd", *context.rules.metrics)))
    judged = judge_possible_outliers(replayed, columns, context, also=evenly_spaced)

    values = {name: column[positions] for name, column in columns.items()}
    lacks_cost = np.isnan(values["cost_usd"])
    costs = values["cost_usd"][~lacks_cost].tolist()
    without_cost = [shown[position] for position in np.flatnonzero(lacks_cost)]
    return Timeline(
        job=job,
        runs=shown,
        values=values,
        judged=[JudgedRun(shown_index[each.position], each.metrics) for each in judged if each.position in shown_index],
        changes=_find_changes(runs, context, window.period),
        unpriced_runs=sum(run.is_unpriced for run in without_cost),
        total_usd=math.fsum(costs + [run.known_part("cost_usd") or 0 for run in without_cost]) or None,
    )


def _find_changes(runs: list[Run], context: JudgingContext, days: Period) -> list[CostChange]:
    since = search_start(days)
    searched = list(dropwhile(lambda run: run.date is None or run.date < since, runs))
    return [change for change in find_cost_changes(searched, context) if change.date.date() in days]
