"""Reads runs without judging them: for `measure`, for the Python API, and as the first step of a check."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from msgspec import structs

from ci_bench.config.files import ThresholdsSource
from ci_bench.config.lookup import FoundThresholds, find_thresholds, resolve_thresholds
from ci_bench.config.thresholds import Thresholds
from ci_bench.core import parse
from ci_bench.core.errors import InputError, NoSession
from ci_bench.core.place import Place
from ci_bench.core.progress import Progress, no_progress
from ci_bench.core.run import PRICES_UNREAD, Run, future_dates, known_parts
from ci_bench.parsing.paths import is_absent
from ci_bench.reading.guard_records import GuardRecords
from ci_bench.reading.sources import FoundSessions, NoAgent, RunText, SessionFiles

log = logging.getLogger(__name__)

SessionSource = SessionFiles | FoundSessions | RunText | NoAgent
PathArgument = str | os.PathLike[str]

_VERDICT_FIELDS = ("status", "over_limit", "accepted", "setup_ratios", "warned_ratios", "accepted_diffs")
_PLACE_FIELDS = (
    *("series", "repository", "commit", "branch", "on_default_branch", "pull_request", "run_url"),
    *("merged", "recorded_at", "revised_at", "changed_lines", "changes_setup"),
)


def measure(
    paths: PathArgument | Iterable[PathArgument],
    *,
    thresholds: Thresholds | None = None,
    format: str | None = None,
    model: str | None = None,
    date: datetime | str | None = None,
    task_from_file: bool = False,
    workers: int = 1,
    progress: Progress = no_progress,
) -> list[Run]:
    """Returns the runs in files, folders and globs. `model` and `date` apply where a file has none."""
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


def measure_runs(source: SessionSource, thresholds: ThresholdsSource, guards: GuardRecords, place: Place) -> list[Run]:
    runs = read_runs(source, resolve_thresholds(thresholds), guards)
    names = place.run_fields()
    return [structs.replace(run, **names) for run in runs]


def measure_for_later_check(
    source: SessionSource, thresholds: ThresholdsSource, guards: GuardRecords, place: Place
) -> list[Run]:
    """Returns only the runs' figures, task and result, even if the thresholds cannot be read.

    The agent's job may lack the token for a policy in another repository, and its spend must not be lost.
    """
    found = FoundThresholds(Thresholds())
    if not isinstance(source, NoAgent):
        found = find_thresholds(thresholds, checks_own_copy=False)
    if found.error:
        log.warning("%s. The runs are measured without that file's `prices` and `fields`.", found.error)
    runs = read_runs(source, found, guards)
    if found.error:
        runs = [run.with_note(PRICES_UNREAD) for run in runs]
    names = Place(task=place.task, passed=place.passed).run_fields()
    return [structs.replace(sanitize(run, keep_place=False), **names) for run in runs]


def read_runs(source: SessionSource, found: FoundThresholds, guards: GuardRecords) -> list[Run]:
    """Returns the runs, with what the guards know about them. The list is empty if no agent ran."""
    try:
        runs = _read(source, found)
    except NoSession as error:
        # An agent that a guard stopped, or did not start, may have left no session.
        if not (guards.have_stopped or (guards.have_refused and error.is_tolerable)):
            raise
        other_files = without_absent_files(source)
        runs = _read(other_files, found) if other_files else []
        return guards.applied_to(runs) + guards.missing_stopped_runs(runs)
    names_its_runs = not isinstance(source, FoundSessions)
    runs = guards.applied_to(runs) + guards.missing_stopped_runs(runs, only_own_series=names_its_runs)
    if not runs and not names_its_runs and guards.have_seen_agent:
        raise NoSession("the guard saw an agent run, but `session: auto` finds no session; name its file in `session`")
    return runs


def _read(source: SessionSource, found: FoundThresholds) -> list[Run]:
    if isinstance(source, NoAgent):
        if source.missing_session:
            raise NoSession(source.missing_session)
        return []
    runs = source.read(found.thresholds)
    # A pull request's own `prices` and `fields` count only where they make its runs no cheaper.
    if found.is_untrusted and (found.thresholds.prices or found.thresholds.fields):
        with suppress(InputError):  # the files may need those `fields`
            return max(runs, source.read(Thresholds()), key=_cost_and_tokens)
    return runs


def _cost_and_tokens(runs: list[Run]) -> tuple[float, float]:
    return sum(known_parts(runs, "cost_usd")), sum(known_parts(runs, "total_tokens"))


def was_refused(source: object, guards: GuardRecords) -> bool:
    """Whether a guard has kept the agent from starting, in this job or in the one that measured."""
    return guards.have_refused or (isinstance(source, NoAgent) and source.was_refused)


def without_absent_files(source: object) -> SessionFiles | FoundSessions | None:
    """Returns the source without its missing or empty files, or None if that removes all of them or none."""
    if isinstance(source, SessionFiles):
        paths = [path for path in source.paths if not is_absent(path)]
        return structs.replace(source, paths=paths) if 0 < len(paths) < len(source.paths) else None
    if isinstance(source, FoundSessions):
        rest = structs.replace(source, more_paths=[path for path in source.more_paths if not is_absent(path)])
        return rest if len(rest.more_paths) < len(source.more_paths) and not rest.is_empty else None
    return None


def sanitize(run: Run, *, keep_place: bool) -> Run:
    """Drops what a run may not claim about itself, since its file can come from a job that ran a stranger's code.

    `keep_place` is for a caller that does not know the whole place itself. That is how the command line reproduces a
    verdict from the Action's output `run`.
    """
    dropped = _VERDICT_FIELDS if keep_place else _VERDICT_FIELDS + _PLACE_FIELDS
    return structs.replace(run, **dict.fromkeys([*dropped, *future_dates(run)]))
