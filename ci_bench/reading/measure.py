"""`measure`: the runs' figures, without judging.

Reads the runs of a step from its source, with what the guards know of them.

What a run may not say about itself. Its file can come from a job that ran a stranger's code.
"""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from msgspec import Struct, structs

from ci_bench.config.files import ThresholdsSource
from ci_bench.config.finding import FoundThresholds, resolve_thresholds
from ci_bench.config.thresholds import Thresholds
from ci_bench.core import parse
from ci_bench.core.errors import CiBenchError, InputError, NoSession, ThresholdsError
from ci_bench.core.place import Place
from ci_bench.core.progress import Progress, silent
from ci_bench.core.run import PRICES_UNREAD, Run, known_parts
from ci_bench.parsing.paths import is_absent
from ci_bench.reading.guard_records import NO_GUARDS, Guards
from ci_bench.reading.sources import FoundSessions, NoAgent, RunText, SessionFiles

log = logging.getLogger(__name__)

Readable = SessionFiles | FoundSessions | RunText | NoAgent


def read_runs(source: Readable, found: FoundThresholds, guards: Guards) -> list[Run]:
    """Empty if no agent ran. An agent that a guard stopped, or did not start, may have left no session."""
    try:
        runs = _read(source, found)
    except NoSession as error:
        if not (guards.have_stopped or (guards.have_refused and error.is_excusable)):
            raise
        rest = without_absent_files(source)
        runs = _read(rest, found) if rest else []
        return guards.applied_to(runs) + guards.stopped_beside(runs)
    names_its_runs = not isinstance(source, FoundSessions)
    return guards.applied_to(runs) + guards.stopped_beside(runs, only_of_the_series=names_its_runs)


def was_refused(source: object, guards: Guards) -> bool:
    """Whether a guard has kept the agent from starting, in this job or in the one that measured."""
    return guards.have_refused or (isinstance(source, NoAgent) and source.was_refused)


def without_absent_files(source: object) -> SessionFiles | FoundSessions | None:
    """None unless some of the files are missing or empty, and some are not."""
    if isinstance(source, SessionFiles):
        paths = [path for path in source.paths if not is_absent(path)]
        return structs.replace(source, paths=paths) if 0 < len(paths) < len(source.paths) else None
    if isinstance(source, FoundSessions):
        rest = structs.replace(source, more_paths=[path for path in source.more_paths if not is_absent(path)])
        return rest if len(rest.more_paths) < len(source.more_paths) and not rest.is_empty else None
    return None


def _read(source: Readable, found: FoundThresholds) -> list[Run]:
    """A pull request's own `prices` and `fields` count only where they make its runs no cheaper."""
    if isinstance(source, NoAgent):
        if source.missing_session:
            raise NoSession(source.missing_session)
        return []
    runs = source.read(found.thresholds)
    if found.are_untrusted and (found.thresholds.prices or found.thresholds.fields):
        with suppress(InputError):  # the files may need those `fields`
            return max(runs, source.read(Thresholds()), key=_spend)
    return runs


def _spend(runs: list[Run]) -> tuple[float, float]:
    return sum(known_parts(runs, "cost_usd")), sum(known_parts(runs, "total_tokens"))


_VERDICT_FIELDS = ("status", "over_limit", "accepted", "setup_ratios")
_PLACE_FIELDS = (
    *("series", "repository", "commit", "branch", "on_default_branch", "pull_request", "run_url"),
    *("merged", "recorded_at", "changed_lines", "changes_setup"),
)


def sanitize(run: Run, *, keep_place: bool) -> Run:
    """Drop the run's verdict and any date in the future.

    Its place is kept only for a caller that does not know the whole place itself. That is how the command line
    reproduces a verdict from the Action's output `run`.
    """
    dropped = _VERDICT_FIELDS if keep_place else _VERDICT_FIELDS + _PLACE_FIELDS
    return _without_future_dates(structs.replace(run, **dict.fromkeys(dropped)))


def _without_future_dates(run: Run) -> Run:
    """Once saved, a run from the future would stay the latest one, and would never age out of a baseline."""
    tomorrow = datetime.now(UTC) + timedelta(days=1)  # clocks differ
    if run.started_at and run.started_at >= tomorrow:
        run = structs.replace(run, started_at=None)
    if run.recorded_at and run.recorded_at >= tomorrow:
        run = structs.replace(run, recorded_at=None)
    return run


def measured_without_thresholds(error: CiBenchError) -> str:
    return f"{error}. The runs are measured without your `prices` and `fields`."


PathArgument = str | os.PathLike[str]


class MeasureRequest(Struct, frozen=True, kw_only=True):
    source: Readable
    thresholds: ThresholdsSource
    guards: Guards = NO_GUARDS
    series: str | None = None
    task: str | None = None
    for_a_later_check: bool = False  # keep only the figures, and go on if the thresholds cannot be read


def measure(
    paths: PathArgument | Iterable[PathArgument],
    *,
    thresholds: Thresholds | None = None,
    format: str | None = None,
    model: str | None = None,
    date: datetime | str | None = None,
    task_from_file: bool = False,
    workers: int = 1,
    progress: Progress = silent,
) -> list[Run]:
    """The runs in files, folders and globs. `model` and `date` stand in where a file has none."""
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    files = SessionFiles(
        paths=[os.fspath(path) for path in paths],
        format=format,
        model=model,
        date=None if date is None else parse.time(date),
        task_from_file=task_from_file,
        workers=workers,
        progress=progress,
    )
    return files.read(thresholds or Thresholds())


def measure_runs(request: MeasureRequest) -> list[Run]:
    if request.for_a_later_check:
        runs = [sanitize(run, keep_place=False) for run in _whatever_the_thresholds(request)]
    else:
        runs = read_runs(request.source, resolve_thresholds(request.thresholds), request.guards)
    names = Place(series=request.series, task=request.task).run_fields()
    return [structs.replace(run, **names) for run in runs]


def _whatever_the_thresholds(request: MeasureRequest) -> list[Run]:
    """The agent's job may lack the token for a policy in another repository, and its spend must not be lost."""
    built_in = FoundThresholds(Thresholds())
    try:
        found = built_in if isinstance(request.source, NoAgent) else resolve_thresholds(request.thresholds)
    except ThresholdsError as error:
        if not error.is_excusable:
            raise
        log.warning("%s", measured_without_thresholds(error))
        return [run.with_note(PRICES_UNREAD) for run in read_runs(request.source, built_in, request.guards)]
    runs = read_runs(request.source, found, request.guards)
    return [run.with_note(PRICES_UNREAD) for run in runs] if found.are_a_fallback else runs
