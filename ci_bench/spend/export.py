"""`export`: the median and p90 cost of a run, for each model and job, over a trailing window of days."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

from msgspec import Struct, field
from rich.console import RenderableType

from ci_bench.check.pace import total_on
from ci_bench.check.scores import SampleStats
from ci_bench.core.console import table
from ci_bench.core.figures import format_cost, format_value
from ci_bench.core.run import Run, metric_values, oldest_first
from ci_bench.core.text import clean_name, counted
from ci_bench.history.sums import UNKNOWN_MODEL, CostTotals, JobKey, job_key, sum_totals, total_of
from ci_bench.spend.window import LoadedWindow, PullRequestKey, ReportWindow, group_by_pull_request
from ci_bench.spend.wording import empty_history_notes, format_day, unnamed_run_notes

_STATS_COLUMNS = ("Runs", "Median", "p90", "p90 ÷ median", "Streak", "Total", "Input", "Output", "Duration")


class Median(Struct):
    median: float | None


class MedianAndP90(Median):
    p90: float | None


class RunStats(Struct, kw_only=True):
    runs: int
    cost_usd: MedianAndP90
    input_tokens: Median
    output_tokens: Median
    duration_ms: Median
    total_cost_usd: float | None
    p90_to_median: float | None = None
    longest_streak_above_p90: int | None = None


class ModelSummary(Struct):
    runs: int  # in the whole history, not only in the window
    roles: dict[str, RunStats | None]  # by job, over all repositories. None where there are too few runs


class JobSummary(Struct):
    """One model in one job of one repository."""

    model: str
    series: str
    repository: str | None
    runs: int  # in the window
    figures: RunStats | None  # None where there are too few runs


class CostPerMerge(Struct):
    median: float | None
    n: int


class Snapshot(Struct, kw_only=True):
    """`export --json` is this struct, field for field."""

    schema: int = 1
    as_of: date
    window_days: int
    min_pair_runs: int
    min_model_runs: int
    models: dict[str, ModelSummary]
    jobs: list[JobSummary]
    cost_per_merged_pr: CostPerMerge
    runs_in_window: int
    total_cost_usd: float | None  # in the window, including the models that are left out
    notes: list[str] = field(default_factory=list)


class JobRuns(NamedTuple):
    """One model's runs in one job."""

    job: JobKey
    all_runs: int  # in the whole history
    runs: list[Run]  # in the window, oldest first
    total: CostTotals  # in the window


RunsByModel = dict[str, list[JobRuns]]


def take_snapshot(loaded: LoadedWindow) -> Snapshot:
    runs, window = loaded.runs, loaded.window
    by_model = group_by_model(runs, window)
    shown = select_models(by_model, window)
    models = {name: _summarize_model(jobs, window) for name, jobs in shown.items()}
    models_left_out = len(by_model) - len(shown)
    total = sum_totals(job.total for jobs in by_model.values() for job in jobs)
    per_merge, unpriced_merges = cost_per_merge(runs, window, loaded.merged)

    notes = []
    if not runs:
        notes.append(f"The history holds no runs up to {format_day(window.as_of)}.")
    if models_left_out:
        rare = f"{counted(models_left_out, 'model')} with fewer than {counted(window.min_model_runs, 'run')}"
        notes.append(f"There is no row for {rare} in the whole history. To see more, lower `--min-model-runs`.")
    if total.unpriced_runs:
        notes.append(f"The cost of {counted(total.unpriced_runs, 'run')} is unknown, so the totals may be too low.")
    if undated := loaded.omissions.undated_runs:
        notes.append(f"These figures include {counted(undated, 'undated run')}, which `spend` leaves out.")
    if unpriced_merges:
        notes.append(f"The cost of {counted(unpriced_merges, 'merged pull request')} is unknown.")
    return Snapshot(
        as_of=window.as_of,
        window_days=window.days,
        min_pair_runs=window.min_pair_runs,
        min_model_runs=window.min_model_runs,
        models=models,
        jobs=summarize_jobs(shown, window),
        cost_per_merged_pr=per_merge,
        runs_in_window=total.runs,
        total_cost_usd=total.usd or None,
        notes=notes
        + unnamed_run_notes(loaded.omissions.unnamed_runs)
        + loaded.merge_notes
        + empty_history_notes(loaded.omissions),
    )


def group_by_model(runs: list[Run], window: ReportWindow) -> RunsByModel:
    """Models and their jobs are sorted by name."""
    groups: dict[tuple[str, JobKey], list[Run]] = defaultdict(list)
    for run in runs:
        groups[run.model or UNKNOWN_MODEL, job_key(run)].append(run)
    by_model: RunsByModel = defaultdict(list)
    for (model, job), group in sorted(groups.items()):
        recent = list(filter(window.includes, group))
        continuing = [run for run in group if run.cost_by_day and not window.includes(run)]
        by_model[model].append(JobRuns(job, len(group), recent, total_on(window.period, continuing + recent)))
    return by_model


def select_models(by_model: RunsByModel, window: ReportWindow) -> RunsByModel:
    """Returns the models that have enough runs to be shown."""
    return {name: jobs for name, jobs in by_model.items() if sum(job.all_runs for job in jobs) >= window.min_model_runs}


def summarize_jobs(by_model: RunsByModel, window: ReportWindow) -> list[JobSummary]:
    jobs = [
        JobSummary(model, job.series, job.repository or None, len(runs), _compute_stats(runs, total, window))
        for model, model_jobs in by_model.items()
        for job, _, runs, total in model_jobs
        if runs or total.nanos
    ]
    return sorted(jobs, key=lambda job: (job.model, job.series, job.repository or ""))


def cost_per_merge(runs: list[Run], window: ReportWindow, merged: set[PullRequestKey]) -> tuple[CostPerMerge, int]:
    """Returns the median total cost of a merged pull request, and the number left out for an unpriced run."""
    totals = [
        total_of(group)
        for key, group in group_by_pull_request(runs, window).items()
        if key in merged or any(run.merged for run in group)
    ]
    priced = [total.usd for total in totals if total.usd and not total.unpriced_runs]
    return CostPerMerge(_median(priced), len(priced)), len(totals) - len(priced)


def _summarize_model(jobs: list[JobRuns], window: ReportWindow) -> ModelSummary:
    by_series: dict[str, list[JobRuns]] = defaultdict(list)
    for each in jobs:
        by_series[each.job.series].append(each)
    stats = {}
    for series, pooled in sorted(by_series.items()):
        runs = oldest_first(run for job in pooled for run in job.runs)
        stats[series] = _compute_stats(runs, sum_totals(job.total for job in pooled), window)
    return ModelSummary(sum(job.all_runs for job in jobs), stats)


def _compute_stats(runs: list[Run], total: CostTotals, window: ReportWindow) -> RunStats | None:
    if not runs or len(runs) < window.min_pair_runs:
        return None
    stats = RunStats(
        runs=len(runs),
        cost_usd=MedianAndP90(None, None),
        input_tokens=Median(_median(metric_values(runs, "input_tokens"))),
        output_tokens=Median(_median(metric_values(runs, "output_tokens"))),
        duration_ms=Median(_median(metric_values(runs, "duration_ms"))),
        total_cost_usd=total.usd or None,
    )
    costs = metric_values(runs, "cost_usd")
    if costs:
        sample = SampleStats(costs)
        stats.cost_usd = MedianAndP90(sample.median, sample.p90)
        stats.p90_to_median = sample.p90 / sample.median
        stats.longest_streak_above_p90 = _longest_streak_above(sample.p90, costs)
    return stats


def _median(values: list[float]) -> float | None:
    return SampleStats(values).median if values else None


def _longest_streak_above(threshold: float, costs: list[float]) -> int:
    longest = streak = 0
    for cost in costs:
        streak = streak + 1 if cost > threshold else 0
        longest = max(longest, streak)
    return longest


def render_snapshot(snapshot: Snapshot) -> Iterator[RenderableType]:
    days = f"the {counted(snapshot.window_days, 'day')} to {format_day(snapshot.as_of)}"
    if snapshot.runs_in_window or snapshot.total_cost_usd:
        total = format_cost(snapshot.total_cost_usd, "an unknown amount")
        yield f"In {days}, agents spent {total} on {counted(snapshot.runs_in_window, 'run')}."
    else:
        yield f"No runs are recorded in {days}."
    per_merge = snapshot.cost_per_merged_pr
    if per_merge.median is not None:
        yield f"A merged pull request cost {format_cost(per_merge.median)} (the median of {per_merge.n:,})."
    if snapshot.models:
        yield from ("", _build_table(snapshot), "")
        yield "Half of the runs cost less than the median, and 9 in 10 cost less than p90."
        yield "Streak is the most runs in a row over p90. Input (uncached), Output and Duration are medians."
        yield f'A row with fewer than {counted(snapshot.min_pair_runs, "run")} says "thin" (see `--min-pair-runs`).'
        yield "The rows may not add up to the total. For rows that do, run `ci-bench spend`."
    yield from (f"Note: {note}" for note in snapshot.notes)


def _build_table(snapshot: Snapshot) -> RenderableType:
    """With several repositories, jobs that share a name also get a pooled row, since each may have too few runs."""
    has_several_repositories = len({job.repository for job in snapshot.jobs}) > 1
    jobs: dict[tuple[str, str], list[JobSummary]] = defaultdict(list)
    for job in snapshot.jobs:
        jobs[job.model, job.series].append(job)

    rows = []
    for model, summary in snapshot.models.items():
        for series, pooled in summary.roles.items():
            names = [clean_name(model), clean_name(series)]
            if not has_several_repositories:
                rows.append([*names, *_stats_cells(pooled)])
                continue
            if len(jobs[model, series]) != 1:
                rows.append([*names, "(all)", *_stats_cells(pooled)])
            for job in jobs[model, series]:
                rows.append([*names, clean_name(job.repository or "(none)"), *_stats_cells(job.figures)])
    name_columns = ("Model", "Job", "Repository") if has_several_repositories else ("Model", "Job")
    return table((*name_columns, *_STATS_COLUMNS), rows, left=range(len(name_columns)))


def _stats_cells(stats: RunStats | None) -> list[str]:
    if stats is None:
        return ["thin", *["—"] * (len(_STATS_COLUMNS) - 1)]
    return [
        f"{stats.runs:,}",
        format_cost(stats.cost_usd.median),
        format_cost(stats.cost_usd.p90),
        "—" if stats.p90_to_median is None else f"{stats.p90_to_median:.1f}×",
        "—" if stats.longest_streak_above_p90 is None else f"{stats.longest_streak_above_p90:,}",
        format_cost(stats.total_cost_usd),
        *median_cells(stats),
    ]


def median_cells(stats: RunStats, unknown: str = "—") -> list[str]:
    return [
        format_value("input_tokens", stats.input_tokens.median, unknown),
        format_value("output_tokens", stats.output_tokens.median, unknown),
        format_value("duration_ms", stats.duration_ms.median, unknown),
    ]
