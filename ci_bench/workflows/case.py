"""Gathers what a check judges, as far as it can be read: the runs, their history and the pull request's diff."""

import logging
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct, field, structs

from ci_bench.config.finding import FoundThresholds
from ci_bench.config.thresholds import Thresholds
from ci_bench.errors import CiBenchError, GitHubError, HistoryError, NoSession, as_ci_bench_error
from ci_bench.history.earlier_names import WithEarlierNames
from ci_bench.history.protocol import History, Query
from ci_bench.judging.acceptance import Acceptance
from ci_bench.model.place import place_runs
from ci_bench.model.report import Report, gravest, is_over_a_cap
from ci_bench.model.run import DATED_EARLIER, PRICES_UNREAD, Run
from ci_bench.readers.paths import is_absent
from ci_bench.render import notes
from ci_bench.render.report import report_of_a_diff
from ci_bench.workflows.check_request import CheckRequest, RunSource
from ci_bench.workflows.diff_alone import DiffAlone, read_diff_alone
from ci_bench.workflows.diffs import changes_the_setup, with_their_diffs
from ci_bench.workflows.distrust import without_own_claims
from ci_bench.workflows.found_sessions import FoundSessions
from ci_bench.workflows.judge import judge
from ci_bench.workflows.measure import read_runs
from ci_bench.workflows.run_sources import NoAgent, SessionFiles, StoredRuns
from ci_bench.workflows.stored_runs import Earlier, find_stored, in_asked_series
from ci_bench.workflows.suggestions import about_options, about_the_series

log = logging.getLogger(__name__)


class Case(Struct):
    """What is to be judged. It is judged again if the label turns out to be on."""

    report: Report
    judge_again: Callable[[Acceptance], Report]
    history: History
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # notes with which the status is at least `warn`
    error: CiBenchError | None = None  # the case can fail, but it cannot pass
    originals: list[Run] = field(default_factory=list)  # the runs as they are stored, if they come from the history


def case_of(request: CheckRequest, history: History, found: FoundThresholds) -> Case:
    try:
        runs, originals = _runs_to_judge(request, history, found)
    except NoSession as error:
        rest = _without_absent_files(request.source)
        if not (request.excuses_errors and error.is_excusable and rest):
            return _without_a_session(error, request, history, found)
        case = case_of(structs.replace(request, source=rest), history, found)  # a missing file excuses no other
        return structs.replace(case, error=error, doubts=[*case.doubts, notes.A_SESSION_IS_MISSING])

    try:
        if found.error and found.are_incomplete:
            raise found.error
        case = _under(found.thresholds, request, history, runs)
        if found.are_proposed:
            case = _graver(case, _under(Thresholds(), request, history, runs))
    except Exception as error:
        report = judge(runs, [], found.thresholds) if runs and request.excuses_errors else None
        if report is None or not is_over_a_cap(report):
            raise
        # A cap needs no history, no diff and no parent's rules, so no excuse lifts it.
        log.warning("%s", as_ci_bench_error(error))
        case = Case(report, lambda acceptance: report, history, [notes.only_caps(error)])
    return structs.replace(case, originals=originals)


def _without_absent_files(source: RunSource) -> RunSource | None:
    """None unless some of the files are missing or empty, and some are not."""
    if isinstance(source, SessionFiles):
        paths = [path for path in source.paths if not is_absent(path)]
        return structs.replace(source, paths=paths) if 0 < len(paths) < len(source.paths) else None
    if isinstance(source, FoundSessions):
        rest = structs.replace(source, more_paths=[path for path in source.more_paths if not is_absent(path)])
        return rest if len(rest.more_paths) < len(source.more_paths) and not rest.is_empty else None
    return None


def _under(thresholds: Thresholds, request: CheckRequest, history: History, runs: list[Run]) -> Case:
    history = WithEarlierNames(history, thresholds.earlier_names)
    runs = [run for run in runs if not _is_a_copy_of_a_stored_run(run, history)]
    return _with_runs(request, history, thresholds, runs) if runs else _without_runs(request, history, thresholds)


def _is_a_copy_of_a_stored_run(run: Run, history: History) -> bool:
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


def _runs_to_judge(request: CheckRequest, history: History, found: FoundThresholds) -> tuple[list[Run], list[Run]]:
    """The runs as they are judged and, if they come from a store, also as they are stored there."""
    source, place, thresholds = request.source, request.place, found.thresholds
    if isinstance(source, NoAgent):
        if source.missing_session:
            raise NoSession(source.missing_session)
        return [], []
    if isinstance(source, StoredRuns):
        runs = find_stored(history, source, place)
        if history.keeps_places:
            return [in_asked_series(run, place) for run in runs], runs
    else:
        runs = read_runs(source, found)
    if not (thresholds.prices or thresholds.fields):  # so the job that measured them has missed nothing
        runs = [run.without_note(PRICES_UNREAD) for run in runs]
    believed = [without_own_claims(run, keep_place=not place.replaces_own_place) for run in runs]
    return place_runs(believed, place), []


def _with_runs(request: CheckRequest, history: History, thresholds: Thresholds, runs: list[Run]) -> Case:
    earlier = Earlier(history, runs, thresholds, request.place, runs_are_stored=isinstance(request.source, StoredRuns))
    baseline = earlier.for_the_verdict()
    runs, diffs, diff_error = with_their_diffs(runs, baseline, request.change, thresholds)

    def judged(acceptance: Acceptance | None = None) -> Report:
        return judge(runs, baseline, thresholds, suite=request.suite, acceptance=acceptance, diffs=diffs)

    case = Case(judged(), judged, history)
    shows_a_month = any(each.setup or each.pace for each in case.report.runs)
    with suppress(HistoryError):  # what follows only adds detail, and must not undo a verdict
        if shows_a_month and not earlier.verdict_needs_the_month:
            with_the_month = earlier.with_the_last_month()
            if len(with_the_month) > len(baseline):
                baseline = with_the_month
                case.report = judged()
        case.notes += about_the_series(request, history, case.report, baseline, thresholds)
        if request.suggests_options:
            case.notes += about_options(history, case.report, baseline, thresholds, request.place)
    if diff_error:
        _note_the_unread_diff(case, diff_error, could_have_failed=_awaits_blame(case.report, thresholds))
    return case


def _awaits_blame(report: Report, thresholds: Thresholds) -> bool:
    """Whether a finding would fail the pull request, if that turned out to change the set-up."""
    for each in report.runs:
        rules = thresholds.rules(each.run.series)
        ratios = (finding.ratio or 0 for finding in each.setup if finding.blame == "unknown")
        if rules.setup_can_fail and rules.setup.fail_ratio and max(ratios, default=0) >= rules.setup.fail_ratio:
            return True
    return False


def _note_the_unread_diff(case: Case, error: GitHubError, *, could_have_failed: bool) -> None:
    """A job that lacks the permission has chosen to do without the diff."""
    note = notes.diff_not_read(error)
    if error.status in (403, 404):
        case.notes.append(note)
        return
    case.doubts.append(note)
    if could_have_failed:
        case.error = type(error)(note, error.status)


def _without_runs(request: CheckRequest, history: History, thresholds: Thresholds) -> Case:
    source = request.source
    if isinstance(source, NoAgent) and not source.was_looked_for:  # `mode: estimate`
        diff = read_diff_alone(request.change, history, request.place, thresholds, any_series=source.any_series)
        return Case(diff.judge(), diff.judge, history, diff.notes)
    try:
        diff = read_diff_alone(request.change, history, request.place, thresholds, no_agent_ran=True)
    except GitHubError as error:
        case = with_nothing_to_judge(history)
        _note_the_unread_diff(case, error, could_have_failed=True)
        return case
    return Case(diff.judge(), diff.judge, history, [notes.NO_SESSION_FOUND])


def with_nothing_to_judge(history: History) -> Case:
    report = report_of_a_diff({}, no_agent_ran=True)
    return Case(report, lambda acceptance: report, history, [notes.NO_SESSION_FOUND])


def has_nothing_to_judge(request: CheckRequest) -> bool:
    """Whether no agent ran, and there is no change to the set-up either."""
    source = request.source
    found_none_here = isinstance(source, FoundSessions) and source.is_empty
    found_none_earlier = isinstance(source, NoAgent) and source.was_looked_for
    return (found_none_here or found_none_earlier) and not changes_the_setup(request.change)


def _without_a_session(error: NoSession, request: CheckRequest, history: History, found: FoundThresholds) -> Case:
    """The agent may have run and left no file, so this stays an error, which carries the diff's estimate.

    There is one exception. claude-code-action does not start on a pull request that changes its workflow. If such a
    pull request switches the model or has a finding that warns, it is judged by that, so that the label can
    accept it.
    """
    if request.change is None or found.are_incomplete:
        raise error
    thresholds = Thresholds() if found.are_proposed else found.thresholds
    history = WithEarlierNames(history, thresholds.earlier_names)
    try:
        diff = read_diff_alone(request.change, history, request.place, thresholds, no_agent_ran=True)
    except (GitHubError, HistoryError):
        raise error from None
    report = diff.judge()
    is_strict = found.thresholds.rules(request.place.series).strict
    if isinstance(request.source, NoAgent) and _stops_the_agent(diff, report) and not is_strict:
        return Case(report, diff.judge, history, [notes.WORKFLOW_CHANGED])
    error.estimates = [finding.text for finding in report.setup]
    if request.excuses_errors and report.status == "fail":  # excusing the session does not excuse the diff
        return Case(report, diff.judge, history, error=error)
    raise error


def _stops_the_agent(diff: DiffAlone, report: Report) -> bool:
    switches_the_model = any(each.model for each in diff.diffs.values())
    is_a_real_change = switches_the_model or any(each.status != "pass" for each in report.setup)
    return is_a_real_change and diff.changes_the_workflow
