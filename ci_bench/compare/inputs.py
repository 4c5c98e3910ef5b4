"""Reads what a comparison needs: its two sides, from files or from a history, and the job's pace."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import structs

from ci_bench.check.pace import RecentMonth, month_before
from ci_bench.check.setup.comparison import list_names
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.errors import HistoryError, InputError, NoSession
from ci_bench.core.place import DEFAULT_SERIES, Place, place_runs, series_name
from ci_bench.core.run import Run, by_series
from ci_bench.core.text import code, counted
from ci_bench.history.ledger import unique_runs
from ci_bench.history.names import rename_runs
from ci_bench.history.store import History, Query
from ci_bench.reading.sources import SessionFiles


class ReadSides(NamedTuple):
    before: list[Run]
    after: list[Run]
    notes: list[str]  # on the runs that were left out


def read_sides(sources: Sequence[SessionFiles], place: Place, thresholds: Thresholds) -> ReadSides:
    before, before_notes = _read_side("before", sources[0], place, thresholds)
    after, after_notes = _read_side("after", sources[1], place, thresholds)
    return ReadSides(before, after, before_notes + after_notes)


def _read_side(name: str, files: SessionFiles, place: Place, thresholds: Thresholds) -> tuple[list[Run], list[str]]:
    try:
        records = place_runs(files.read(thresholds), Place())
    except NoSession as error:
        raise type(error)(f"{name}: {error}") from error
    runs, notes = unique_runs(records), []
    if copies := len(records) - len(runs):
        notes.append(f"Left out {counted(copies, 'duplicate run')} on the `{name}` side.")
    jobs = sorted({run.series or DEFAULT_SERIES for run in runs})
    if len(jobs) == 1:
        return runs, notes
    if ours := [run for run in runs if run.series == series_name(place.series or "")]:
        return ours, [*notes, f"Left out {counted(len(runs) - len(ours), 'run')} of other jobs on the `{name}` side."]
    return runs, [*notes, f"The `{name}` side mixes the jobs {list_names(jobs)}. Choose one with `series`."]


def split_job(history: History, place: Place, thresholds: Thresholds, time: datetime) -> tuple[ReadSides, RecentMonth]:
    """Returns a job's stored runs before that time and from then on, and its pace."""
    jobs = _read_jobs(history, place, thresholds)
    if len(jobs) != 1:
        raise InputError(_why_not_one_job(history, place, jobs))
    [runs] = jobs.values()
    dates = [run.date for run in runs if run.date]
    before = [run for run in runs if run.date and run.date < time]
    after = [run for run in runs if run.date and run.date >= time]
    if not (before and after):
        span = f"its runs are from {min(dates):%Y-%m-%d} to {max(dates):%Y-%m-%d}" if dates else "no run has a date"
        missing = f"{'after' if before else 'before'} {time:%Y-%m-%d %H:%M} UTC"
        raise InputError(f"the job has no run {missing} ({span}); give --split-at a date between two runs")
    undated = len(runs) - len(dates)
    notes = [f"Left out {counted(undated, 'run')} without a date."] if undated else []
    return ReadSides(before, after, notes), _latest_month(runs)


def read_month(
    history: History, place: Place, thresholds: Thresholds, runs: Sequence[Run]
) -> tuple[RecentMonth | None, list[str]]:
    """Returns the pace of the job that `place` names, or else that `runs` name, or else of the history's only job.

    A history that cannot tell loses only the dollars a month, so it gives a note and no error.
    """
    names = {run.series for run in runs}
    if not place.series and len(names) == 1 and names != {DEFAULT_SERIES}:
        place = structs.replace(place, series=names.pop())
    try:
        jobs = _read_jobs(history, place, thresholds)
    except HistoryError as error:
        return None, [f"The monthly cost is not shown, since {error.cause or 'the history could not be read'}."]
    if len(jobs) == 1:
        return _latest_month(*jobs.values()), []
    if jobs:
        return None, ["The monthly cost is not shown, since the history has several jobs. Name one with `series`."]
    if place.series:
        return None, [f"The monthly cost is not shown, since {code(place.series)} has no stored run."]
    return None, []


def _read_jobs(history: History, place: Place, thresholds: Thresholds) -> dict[tuple[str | None, str], list[Run]]:
    series = series_name(place.series or "") or None
    history.register_series(place.series)
    runs = history.read(Query(series, place.repository, aliases=thresholds.earlier_names(series)))
    return by_series(rename_runs(runs, thresholds.earlier_names), series or DEFAULT_SERIES)


def _why_not_one_job(history: History, place: Place, jobs: dict[tuple[str | None, str], list[Run]]) -> str:
    if not jobs:
        of_job = f" of {code(place.series)}" if place.series else ""
        return f"{history.name} holds no runs{of_job}; check --baseline and --series"
    names = sorted({series or DEFAULT_SERIES for series, _ in jobs})
    if len(names) > 1:
        return f"{history.name} holds the jobs {list_names(names)}; name one with --series"
    return f"{history.name} holds this job for several repositories; name one with --repository"


def _latest_month(runs: list[Run]) -> RecentMonth:
    """Returns the month that ends with the job's last run. The report gives that date, since it may lie far back."""
    now = datetime.now(UTC)
    return month_before(min(now, max((run.date for run in runs if run.date), default=now)), runs)
