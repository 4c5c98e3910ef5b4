"""Gathers a check's case, as far as it can be read. What cannot be read never turns a failure into a pass."""

import logging

from msgspec import structs

from ci_bench.config.finding import FoundThresholds
from ci_bench.config.thresholds import Thresholds
from ci_bench.errors import (
    BrokenThresholds,
    HistoryError,
    NoSession,
    ThresholdsError,
    as_ci_bench_error,
)
from ci_bench.history.earlier_names import WithEarlierNames
from ci_bench.history.protocol import History, Query
from ci_bench.judging.acceptance import Acceptance
from ci_bench.model.place import place_runs
from ci_bench.model.report import Report, fails_regardless, gravest
from ci_bench.model.run import DATED_EARLIER, PRICES_UNREAD, Run
from ci_bench.render import notes, stops
from ci_bench.workflows.budgets import held_against_the_budgets
from ci_bench.workflows.case import Case
from ci_bench.workflows.case_with_runs import with_runs
from ci_bench.workflows.case_without_runs import (
    has_nothing_to_judge,
    with_nothing_to_judge,
    without_a_session,
    without_runs,
)
from ci_bench.workflows.check_request import CheckRequest
from ci_bench.workflows.distrust import without_own_claims
from ci_bench.workflows.found_sessions import FoundSessions
from ci_bench.workflows.judge import judge
from ci_bench.workflows.reading import read_runs, without_absent_files
from ci_bench.workflows.run_sources import StoredRuns
from ci_bench.workflows.stored_runs import find_stored, in_asked_series
from ci_bench.workflows.thresholds import thresholds_from

log = logging.getLogger(__name__)


def gather(request: CheckRequest, history: History) -> Case:
    try:
        found = thresholds_from(request.thresholds, "judge, excusing errors" if request.excuses_errors else "judge")
        case = _unless_the_thresholds_are_broken(request, history, found)
    except (ThresholdsError, HistoryError) as error:
        # Forks and Dependabot run no agent, and lack the secrets for a shared history or policy.
        if not (error.is_excusable and has_nothing_to_judge(request)):
            raise
        log.warning("%s", error)
        case = with_nothing_to_judge(history)
        case.notes.append(notes.diff_left_out(error))
    else:
        _add_what_the_thresholds_leave_open(case, found, request)
    if request.place.pull_request_unknown:
        case.doubts.append(notes.PULL_REQUEST_UNKNOWN)
    if isinstance(request.source, FoundSessions):
        case.notes += notes.about_the_search(request.source.found, has_runs=bool(case.report.runs))
    for guards, ours in dict.fromkeys((each.run.guard_series, each.run.series) for each in case.report.runs):
        if guards and ours and guards != ours:
            case.notes.append(stops.other_series(guards, ours))
    return case


def _unless_the_thresholds_are_broken(request: CheckRequest, history: History, found: FoundThresholds) -> Case:
    """Of two errors, the one that nothing excuses is raised."""
    try:
        return _case_of(request, history, found)
    except Exception:
        if isinstance(found.error, BrokenThresholds):
            raise found.error from None
        raise


def _add_what_the_thresholds_leave_open(case: Case, found: FoundThresholds, request: CheckRequest) -> None:
    remarks = list(map(notes.about_thresholds, found.notes))
    if found.are_a_fallback:
        case.doubts += remarks
    else:
        case.notes = remarks + case.notes
    if isinstance(found.error, BrokenThresholds):
        case.notes.append(notes.broken_thresholds(found.error))
        case.error = found.error
    elif found.error and not has_nothing_to_judge(request):
        case.error = found.error


def _case_of(request: CheckRequest, history: History, found: FoundThresholds) -> Case:
    try:
        runs, originals = _runs_to_judge(request, history, found)
    except NoSession as error:
        rest = without_absent_files(request.source)
        if not (request.excuses_errors and error.is_excusable and rest):
            return without_a_session(error, request, history, found)
        case = _case_of(structs.replace(request, source=rest), history, found)  # a missing file excuses no other
        return structs.replace(case, error=error, doubts=[*case.doubts, notes.A_SESSION_IS_MISSING])

    try:
        if found.error and found.are_incomplete:
            raise found.error
        case = _under(found.thresholds, request, history, runs)
        if found.are_proposed:
            case = _graver(case, _under(Thresholds(), request, history, runs))
    except Exception as error:
        report = judge(runs, [], found.thresholds) if runs and request.excuses_errors else None
        if report is None or not fails_regardless(report):
            raise
        # A cap or a stop needs no history, no diff and no parent's rules, so no excuse lifts it.
        log.warning("%s", as_ci_bench_error(error))
        case = Case(report, lambda acceptance: report, history, [notes.only_caps(error)])
    return structs.replace(case, originals=originals)


def _runs_to_judge(request: CheckRequest, history: History, found: FoundThresholds) -> tuple[list[Run], list[Run]]:
    """The runs as they are judged and, if they come from a store, also as they are stored there."""
    source, place, thresholds = request.source, request.place, found.thresholds
    if isinstance(source, StoredRuns):
        runs = find_stored(history, source, place)
        if history.keeps_places:
            return [in_asked_series(run, place) for run in runs], runs
    else:
        runs = read_runs(source, found, request.guards)
    if not (thresholds.prices or thresholds.fields):  # so the job that measured them has missed nothing
        runs = [run.without_note(PRICES_UNREAD) for run in runs]
    believed = [without_own_claims(run, keep_place=not place.replaces_own_place) for run in runs]
    return place_runs(believed, place), []


def _under(thresholds: Thresholds, request: CheckRequest, history: History, runs: list[Run]) -> Case:
    history = WithEarlierNames(history, thresholds.earlier_names)
    runs = [run for run in runs if not _is_a_copy_of_a_stored_run(run, history)]
    case = with_runs(request, history, thresholds, runs) if runs else without_runs(request, history, thresholds)
    return held_against_the_budgets(case, thresholds, request.place, was_refused=request.was_refused and not runs)


def _is_a_copy_of_a_stored_run(run: Run, history: History) -> bool:
    """Whether `session: auto` has found a session of which another job stored the original."""
    if DATED_EARLIER not in (run.notes or ()):
        return False
    stored = history.read(Query(repository=run.repository, id=run.id))
    return any(other.run_url != run.run_url and DATED_EARLIER not in (other.notes or ()) for other in stored)


def _graver(own: Case, built_in: Case) -> Case:
    """Under a pull request's own thresholds there are two cases, and the graver verdict stands."""

    def judge_again(acceptance: Acceptance) -> Report:
        return gravest(own.judge_again(acceptance), built_in.judge_again(acceptance))

    report = gravest(own.report, built_in.report)
    return structs.replace(own, report=report, judge_again=judge_again, error=own.error or built_in.error)
