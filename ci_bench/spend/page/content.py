"""Computes the figures on the report page: the month's spend, from the same sums as `spend`, and each job's runs."""

import math
from collections import defaultdict
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from ci_bench.check.baseline import JudgingContext, build_context
from ci_bench.check.forecast import days_by_job
from ci_bench.check.gaps import with_lookback
from ci_bench.check.scores import FloatArray
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.place import mark_default_branch
from ci_bench.core.progress import Progress
from ci_bench.core.run import Run, oldest_first
from ci_bench.history.sums import (
    CostTotals,
    DailySums,
    JobKey,
    Period,
    SumsQuery,
    job_key,
    month_containing,
    sum_runs,
    sum_totals,
    total_of,
)
from ci_bench.spend.changes import CostChange
from ci_bench.spend.comparison import Fall, NotComparable, compare_jobs, mark_groups
from ci_bench.spend.export import RunsByModel, group_by_model
from ci_bench.spend.falls import find_falls
from ci_bench.spend.jobs import ExaminedJob, examine_jobs
from ci_bench.spend.page.outliers import JudgedRun, judge_possible_outliers, metric_columns
from ci_bench.spend.savings.command import Savings, find_savings, last_30_days
from ci_bench.spend.sums import group_sums
from ci_bench.spend.totals import SpendReport, Successes, count_successes, summarize_spend
from ci_bench.spend.window import LoadedWindow, ReportWindow

# To draw the limit as a line, it is also computed at evenly spaced ordinary runs.
_LIMIT_POINTS_PER_PAGE = 1000
_MIN_LIMIT_POINTS, _MAX_LIMIT_POINTS = 6, 150  # for one job


class MonthTotals(NamedTuple):
    """A job's or a repository's spend in the month, beside the month before."""

    job: JobKey  # with an empty `series`, the whole repository
    month: CostTotals
    compared: CostTotals  # the same days of the month before
    previous: CostTotals  # the whole month before
    not_comparable: NotComparable | None


class Timeline(Struct, kw_only=True):
    """One job over the window."""

    job: JobKey
    runs: list[Run]  # oldest first
    values: dict[str, FloatArray]  # the cost and each judged metric, for each run. NaN where it is unknown
    judged: list[JudgedRun]  # some of the runs, by position in `runs`, including every outlier
    changes: list[CostChange] = field(default_factory=list)
    successes: Successes | None = None
    total: CostTotals = field(default_factory=CostTotals)

    @property
    def outliers(self) -> list[JudgedRun]:
        return [each for each in self.judged if each.over_limit]


class PageContent(Struct, kw_only=True):
    loaded: LoadedWindow
    runs: list[Run]
    spend: SpendReport  # of the month in which the window ends
    by_repository: list[MonthTotals]  # most expensive first, as are `by_job` and `timelines`
    by_job: list[MonthTotals]
    by_day: dict[date, CostTotals]  # covers both months and the window
    by_model: RunsByModel
    window_total: CostTotals
    timelines: list[Timeline]
    runaways: list[Run]  # of the window and the month, most expensive first
    jobs_with_few_runs: list[JobKey]
    savings: Savings
    falls: list[Fall]  # that began in the window, the largest saving first


def build_content(
    loaded: LoadedWindow,
    thresholds: Thresholds,
    default_branch: str | None,
    budget_usd: float | None,
    now: datetime,
    progress: Progress,
) -> PageContent:
    window = loaded.window
    month = month_containing(window.as_of)
    judged = with_lookback(month)
    days = Period(min(window.period.first_day, judged.first_day), window.as_of)
    all_sums = sum_runs(loaded.runs, SumsQuery(days=days, by_result=True))
    sums = DailySums({key: totals for key, totals in all_sums.cells.items() if key.day in judged})
    last_seen = next((run.last_date.date() for run in reversed(loaded.runs) if run.last_date), None)
    spend = summarize_spend(sums, month, [], thresholds, _effective_time(window.as_of, now), last_seen, budget_usd)
    runs, unnamed = (mark_default_branch(each, default_branch) for each in (loaded.runs, loaded.unnamed_runs))
    by_model = group_by_model(runs, window)
    timelines = _build_timelines(runs, unnamed, thresholds, window, progress)
    recent = last_30_days(window.as_of)
    examined_days = Period(min(window.period.first_day, month.first_day, recent.first_day), window.as_of)
    jobs = examine_jobs(runs, examined_days, thresholds, progress)
    successes = count_successes(all_sums, window.period, lambda key: key.job)
    for job in jobs:
        if job.key in timelines:
            timelines[job.key].changes = [change for change in job.changes if change.date.date() in window.period]
            timelines[job.key].successes = successes.get(job.key)
    falls = [fall for job in jobs for fall in find_falls(job.key, job.runs, job.changes, window.period)]
    parts = [part for jobs in by_model.values() for part in jobs]
    for part in parts:
        if part.job in timelines:
            timelines[part.job].total.add(part.total)
    return PageContent(
        loaded=loaded,
        runs=runs,
        spend=spend,
        by_repository=_month_totals(sums, spend, lambda job: JobKey(job.repository, "")),
        by_job=_month_totals(sums, spend, lambda job: job),
        by_day=group_sums(all_sums, days, lambda key: key.day),
        by_model=by_model,
        window_total=sum_totals(part.total for part in parts),
        timelines=sorted(timelines.values(), key=lambda timeline: (-timeline.total.nanos, timeline.job)),
        runaways=_list_runaways(jobs, spend, min(window.period.start, month.start)),
        jobs_with_few_runs=[job.key for job in jobs if job.has_few_runs],
        savings=find_savings(jobs, recent, runs),
        falls=sorted(falls, key=lambda fall: -fall.monthly_usd),
    )


def _list_runaways(jobs: list[ExaminedJob], spend: SpendReport, since: datetime) -> list[Run]:
    """Returns the runs beyond their stop limit, and those that the month's figures treat as runaways."""
    runs = {id(each.run): each.run for job in jobs for each in job.runaways if (each.run.date or since) >= since}
    runs_by_job = {job.key: job.runs for job in jobs}
    for each in spend.runaways:
        day = Period(each.date, each.date)
        own = runs_by_job.get(JobKey(each.repository or "", each.series), [])
        if largest := max(own, key=lambda run: total_of([run], day).nanos, default=None):
            runs[id(largest)] = largest
    return sorted(runs.values(), key=lambda run: -(run.known_part("cost_usd") or 0))


def _effective_time(as_of: date, now: datetime) -> datetime:
    """A page for another day shows the month as it stood at the end of that day."""
    month = month_containing(as_of)
    if month.first_day <= now.date() <= as_of:
        return now
    if as_of == month.last_day:
        return month.end
    return Period(as_of, as_of).end - timedelta(microseconds=1)


def _month_totals(sums: DailySums, spend: SpendReport, group_key: Callable[[JobKey], JobKey]) -> list[MonthTotals]:
    periods = (spend.period, spend.compared.period, spend.previous.period)
    columns = [group_sums(sums, period, lambda key: group_key(key.job)) for period in periods]
    jobs = {job for column in columns for job in column}
    comparisons = compare_jobs(days_by_job(sums), spend.period, spend.compared.period, spend.gaps)
    marks = mark_groups(comparisons, ((group_key(job), job) for job in comparisons))
    rows = []
    for job in jobs:
        month, compared, previous = (column.get(job, CostTotals()) for column in columns)
        rows.append(MonthTotals(job, month, compared, previous, marks.get(job)))
    return sorted(rows, key=lambda row: (-row.month.nanos, row.job))


def _build_timelines(
    runs: list[Run], unnamed: list[Run], thresholds: Thresholds, window: ReportWindow, progress: Progress
) -> dict[JobKey, Timeline]:
    """As in the check, runs without a repository are in the baseline of each job of their name."""
    jobs: dict[JobKey, list[Run]] = defaultdict(list)
    for run in runs:
        jobs[job_key(run)].append(run)
    without_repository: dict[str, list[Run]] = defaultdict(list)
    for run in unnamed or (run for run in runs if not run.repository):
        without_repository[job_key(run).series].append(run)
    limit_points = min(max(_LIMIT_POINTS_PER_PAGE // (len(jobs) or 1), _MIN_LIMIT_POINTS), _MAX_LIMIT_POINTS)
    timelines = {}
    for job, own_runs in progress(jobs.items(), len(jobs), "Judging jobs"):
        shared = without_repository[job.series] if job.repository else []
        job_runs = oldest_first(shared + own_runs) if shared else own_runs
        if timeline := _build_timeline(job, job_runs, build_context(thresholds, job.series), window, limit_points):
            timelines[job] = timeline
    return timelines


def _build_timeline(
    job: JobKey, runs: list[Run], context: JudgingContext, window: ReportWindow, limit_points: int
) -> Timeline | None:
    """Returns None if the job has no run in the window. Earlier runs serve only as the baseline."""
    is_shown = [run.scope == job.repository and window.includes(run) for run in runs]
    if True not in is_shown:
        return None
    first = max(0, is_shown.index(True) - 2 * context.rules.baseline.last)
    replayed, positions = runs[first:], np.flatnonzero(is_shown[first:]).tolist()
    shown = [replayed[position] for position in positions]
    shown_index = dict(zip(positions, range(len(shown)), strict=True))
    evenly_spaced = [*positions[:: math.ceil(len(positions) / limit_points)], positions[-1]]
    columns = metric_columns(replayed, dict.fromkeys(("cost_usd", *context.rules.metrics)))
    judged = judge_possible_outliers(replayed, columns, context, also=evenly_spaced)
    return Timeline(
        job=job,
        runs=shown,
        values={name: column[positions] for name, column in columns.items()},
        judged=[JudgedRun(shown_index[each.position], each.metrics) for each in judged if each.position in shown_index],
    )
