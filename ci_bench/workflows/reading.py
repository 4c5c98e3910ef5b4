"""Reads the runs of a step from its source, with what the guards know of them."""

from contextlib import suppress

from msgspec import structs

from ci_bench.config.finding import FoundThresholds
from ci_bench.config.thresholds import Thresholds
from ci_bench.errors import InputError, NoSession
from ci_bench.model.run import Run, known_parts
from ci_bench.readers.paths import is_absent
from ci_bench.workflows.found_sessions import FoundSessions
from ci_bench.workflows.guarded_runs import Guards
from ci_bench.workflows.run_sources import NoAgent, RunText, SessionFiles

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
