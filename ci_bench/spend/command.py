"""`spend`: what a period has cost, on what, and why that differs from the period before."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct, structs

from ci_bench.check.context import contexts_by_series
from ci_bench.config.files import ThresholdsSource
from ci_bench.config.finding import resolve_thresholds
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.period import Period
from ci_bench.core.place import series_name_of_stored
from ci_bench.core.run import Run
from ci_bench.history.combined import CombinedHistory
from ci_bench.history.ledger import fullest_records
from ci_bench.history.sums import Breakdown, Cell, Job, Sample, Sums, Tally, job_of
from ci_bench.spend.changes import changes_in, search_from
from ci_bench.spend.sums import add_up, each_session_once
from ci_bench.spend.totals import Cause, Dimension, Rise, Spend, breakdown_for, spend_of
from ci_bench.spend.wording import HasGaps, in_words, notes

_MOST_SEARCHED, _WORTH_A_SEARCH = 10, 1.05  # jobs whose runs are read to find a cause, and by how much they are dearer
_SAMPLE_RUNS = 30_000  # of all those jobs together


class SpendRequest(Struct, frozen=True, kw_only=True):
    period: Period
    by: Sequence[Dimension]
    repository: str | None
    thresholds: ThresholdsSource
    now: datetime


def spend(request: SpendRequest, history: CombinedHistory) -> Spend:
    thresholds = resolve_thresholds(request.thresholds).thresholds
    by = _in_order(request.by)
    sums = _sums(history, breakdown_for(request.period, by, request.repository))
    present_names = present_names_of({cell.job for cell in sums.cells}, thresholds)
    result = spend_of(renamed(sums, present_names), request.period, by, thresholds, request.now)

    _find_causes(result, history, present_names, thresholds, request.now)
    largest = result.largest_rises
    result.rises = [rise for rise in result.rises if rise.causes or rise in largest]
    damaged_lines, stray_files = history.skipped()
    gaps = HasGaps(history.empty_ones(), request.repository, sums.undated_runs, damaged_lines, stray_files)
    result.notes = notes(result, gaps)
    return result


def _in_order(by: Sequence[Dimension]) -> list[Dimension]:
    """As they were asked for. A pull request's number means nothing without its repository."""
    dimensions = list(dict.fromkeys(by))
    if "pull_request" in dimensions and "repository" not in dimensions:
        dimensions.insert(dimensions.index("pull_request"), "repository")
    return dimensions


def _sums(history: CombinedHistory, breakdown: Breakdown) -> Sums:
    sums = history.sums(breakdown)
    if sums is None:
        return add_up(each_session_once(history.scan), breakdown)
    return add_up(fullest_records(sums.left_over), breakdown, sums)


def present_names_of(jobs: set[Job], thresholds: Thresholds) -> dict[Job, Job]:
    """For each job as it is stored, the job that it counts as. A renamed job is no new one."""
    names: dict[Job, Job] = {}
    for job in sorted(jobs):
        cut = job._replace(series=series_name_of_stored(job.series))
        names.setdefault(job, cut if cut in jobs else job)
        if names[job] == job:
            names |= {job._replace(series=earlier): job for earlier in thresholds.earlier_names(job.series)}
    return names


def renamed(sums: Sums, present_names: dict[Job, Job]) -> Sums:
    if all(stored == present for stored, present in present_names.items()):
        return sums
    cells: dict[Cell, Tally] = defaultdict(Tally)
    for cell, tally in sums.cells.items():
        cells[cell._replace(job=present_names[cell.job])].add(tally)
    return structs.replace(sums, cells=cells)


def _find_causes(
    result: Spend, history: CombinedHistory, present_names: dict[Job, Job], thresholds: Thresholds, now: datetime
) -> None:
    """Gives each of the jobs whose runs became dearer the changes that its runs show."""
    dearer = [rise for rise in result.rises if (rise.run_ratio or 0) >= _WORTH_A_SEARCH]
    dearer = sorted(dearer, key=lambda rise: -rise.dearer_runs_usd)[:_MOST_SEARCHED]
    rises: dict[Job, Rise] = {Job(rise.repository or "", rise.series): rise for rise in dearer}
    if not rises:
        return
    last_day = now.date() if now.date() in result.period else result.period.last_day
    both_periods = Period(result.previous.period.first_day, last_day)
    since = search_from(both_periods)
    shares = _shares_to_sample(rises, both_periods, since)
    stored_shares = {stored: shares[job] for stored, job in present_names.items() if job in shares}
    runs: dict[Job, list[Run]] = defaultdict(list)
    for run in fullest_records(history.sample(Sample(stored_shares, since, result.period.end))):
        runs[present_names.get(job_of(run), job_of(run))].append(run)

    terms_of = contexts_by_series(thresholds)
    for job, rise in rises.items():
        rise.causes = [
            Cause(date=change.date.date(), ratio=change.ratio, text=in_words(change))
            for change in changes_in(runs[job], terms_of(job.series))
            if change.date >= both_periods.start
        ]


def _shares_to_sample(rises: dict[Job, Rise], both_periods: Period, since: datetime) -> dict[Job, float]:
    """Only the runs of the two periods have been counted, so a job is taken to have been as busy before them."""
    counted_part = (both_periods.end - both_periods.start) / (both_periods.end - since)
    runs_each = _SAMPLE_RUNS / len(rises) * counted_part
    return {job: runs_each / (rise.runs + rise.previous_runs) for job, rise in rises.items()}
