"""Gathers a check's case, as far as it can be read. What cannot be read never turns a failure into a pass.

The Case: what a check judges, and what it could not read.

The case of runs: their history, and their pull request's diff.

The cases in which only a diff can be judged: an estimate, no agent, or a missing session.

Judges a pull request's diff in a job that has no run.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from msgspec import Struct, field, structs

from ci_bench.check import budgets, notes
from ci_bench.check.baseline import pools_of
from ci_bench.check.budgets import after_a_run, read_uses
from ci_bench.check.context import Diffs, contexts_by_series
from ci_bench.check.diff.read import OpenChange, changes_the_setup, read_diffs, with_their_diffs
from ci_bench.check.judge import judge, report_of_a_diff
from ci_bench.check.label import Acceptance
from ci_bench.check.notes import about_options, about_the_series
from ci_bench.check.output.run_notes import other_series
from ci_bench.check.output.verdict import in_doubt
from ci_bench.check.pace import MONTH
from ci_bench.check.report import BudgetUse, Report, fails_regardless, most_severe, worst
from ci_bench.check.request import CheckRequest
from ci_bench.check.setup.findings import check_diff
from ci_bench.check.stored_runs import BaselineLoader, find_stored, in_asked_series, load_since
from ci_bench.config.finding import FoundThresholds, about_thresholds, resolve_thresholds
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.errors import (
    BrokenThresholds,
    CiBenchError,
    GitHubError,
    HistoryError,
    NoSession,
    ThresholdsError,
    as_ci_bench_error,
)
from ci_bench.core.place import Place, place_runs, run_to_come
from ci_bench.core.run import DATED_EARLIER, PRICES_UNREAD, Run, by_series
from ci_bench.history.aliases import WithEarlierNames, merge_earlier_names
from ci_bench.history.store import History, Query
from ci_bench.reading.measure import read_runs, sanitize, without_absent_files
from ci_bench.reading.sources import NO_SESSION_FOUND, FoundSessions, NoAgent, StoredRuns, about_the_search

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

    def note_the_unread_diff(self, error: GitHubError, *, could_have_failed: bool) -> None:
        """A job that lacks the permission has chosen to do without the diff."""
        note = notes.diff_not_read(error)
        if error.status in (403, 404):
            self.notes.append(note)
            return
        self.doubts.append(note)
        if could_have_failed:
            self.error = type(error)(note, error.status)


def with_runs(request: CheckRequest, history: History, thresholds: Thresholds, runs: list[Run]) -> Case:
    earlier = BaselineLoader(
        history, runs, thresholds, request.place, runs_are_stored=isinstance(request.source, StoredRuns)
    )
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
        case.note_the_unread_diff(diff_error, could_have_failed=_awaits_blame(case.report, thresholds))
    return case


def _awaits_blame(report: Report, thresholds: Thresholds) -> bool:
    """Whether a finding would fail the pull request, if that turned out to change the set-up."""
    for each in report.runs:
        rules = thresholds.rules(each.run.series)
        ratios = (finding.ratio or 0 for finding in each.setup if finding.blame == "unknown")
        if rules.setup_can_fail and rules.setup.fail_ratio and max(ratios, default=0) >= rules.setup.fail_ratio:
            return True
    return False


def with_doubts(report: Report, doubts: list[str]) -> Report:
    """A report that could not check all that it should have does not pass as normal."""
    if not doubts:
        return report
    verdict = report.verdict if report.status == "fail" else in_doubt(report.verdict)
    return structs.replace(report, status=worst([report.status, "warn"]), verdict=verdict, notes=report.notes + doubts)


_MOST_SERIES = 50


class DiffAlone(Struct, kw_only=True):
    here: Run  # stands for the run that this job would have made
    stored: dict[str | None, list[Run]]  # by series
    diffs: Diffs
    thresholds: Thresholds
    notes: list[str]
    changes_the_workflow: bool = False
    no_agent_ran: bool = False  # although one was meant to

    def judge(self, acceptance: Acceptance | None = None) -> Report:
        terms_of, findings = contexts_by_series(self.thresholds, diffs=self.diffs, acceptance=acceptance), {}
        for series, runs in self.stored.items():
            terms = terms_of(series)
            baseline = pools_of(runs, terms.rules).baseline_of(self.here, terms.now)
            findings[series] = check_diff(runs, baseline, terms)
        return report_of_a_diff(findings, no_agent_ran=self.no_agent_ran)


def read_diff_alone(
    open_change: OpenChange | None,
    history: History,
    place: Place,
    thresholds: Thresholds,
    *,
    any_series: bool = False,
    no_agent_ran: bool = False,
) -> DiffAlone:
    """With `any_series`, a series that has no runs gives way to all that have run in the last month."""
    here = run_to_come(place)
    if open_change is None:
        remarks = [notes.NO_PULL_REQUEST]
        return DiffAlone(
            here=here, stored={}, diffs={}, thresholds=thresholds, notes=remarks, no_agent_ran=no_agent_ran
        )

    def runs_of(series: str | None) -> list[Run]:
        example = place_runs([here], Place(series=series))
        return BaselineLoader(history, example, thresholds, place).with_the_last_month()

    stored, remarks = {here.series: runs_of(here.series)}, []
    if any_series and not stored[here.series]:
        names = _recent_series(history, place, thresholds)
        stored = {series: runs_of(series) for series in names[:_MOST_SERIES]} or stored
        remarks = [notes.more_series(len(names) - _MOST_SERIES)] if len(names) > _MOST_SERIES else []

    diffs = read_diffs(open_change, stored, thresholds)
    return DiffAlone(
        here=here,
        stored=stored,
        diffs=diffs,
        thresholds=thresholds,
        notes=remarks,
        changes_the_workflow=bool(diffs) and open_change().changes_the_workflow,
        no_agent_ran=no_agent_ran,
    )


def _recent_series(history: History, place: Place, thresholds: Thresholds) -> list[str]:
    """The dearest first."""
    since = datetime.now(UTC) - MONTH
    stored = merge_earlier_names(load_since(history, None, place.repository, since), thresholds.earlier_names)
    recent = [run for run in stored if run.date and run.date > since]
    spend = {
        series: sum(run.cost_usd or 0 for run in runs) for (series, _), runs in by_series(recent).items() if series
    }
    return sorted(spend, key=lambda series: -spend[series])


def without_runs(request: CheckRequest, history: History, thresholds: Thresholds) -> Case:
    source = request.source
    if isinstance(source, NoAgent) and not (source.was_looked_for or source.missing_session):  # `mode: estimate`
        diff = read_diff_alone(request.change, history, request.place, thresholds, any_series=source.any_series)
        return Case(diff.judge(), diff.judge, history, diff.notes)
    try:
        diff = read_diff_alone(request.change, history, request.place, thresholds, no_agent_ran=True)
    except GitHubError as error:
        case = with_nothing_to_judge(history)
        case.note_the_unread_diff(error, could_have_failed=True)
    else:
        case = Case(diff.judge(), diff.judge, history, [NO_SESSION_FOUND])
    if request.was_refused:
        case.notes.remove(NO_SESSION_FOUND)
    return case


def with_nothing_to_judge(history: History) -> Case:
    report = report_of_a_diff({}, no_agent_ran=True)
    return Case(report, lambda acceptance: report, history, [NO_SESSION_FOUND])


def has_nothing_to_judge(request: CheckRequest) -> bool:
    """Whether no agent ran, and there is no change to the set-up either."""
    source = request.source
    if request.guards.have_stopped:
        return False
    found_none_here = isinstance(source, FoundSessions) and source.is_empty
    found_none_earlier = isinstance(source, NoAgent) and source.was_looked_for
    return (found_none_here or found_none_earlier) and not changes_the_setup(request.change)


def without_a_session(error: NoSession, request: CheckRequest, history: History, found: FoundThresholds) -> Case:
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


def held_against_the_budgets(case: Case, thresholds: Thresholds, place: Place, *, was_refused: bool) -> Case:
    runs = [each.run for each in case.report.runs]
    if not (runs or was_refused):
        return case
    uses: list[BudgetUse] = []
    doubts = []
    try:
        uses = read_uses(case.history, runs, thresholds, place)
    except HistoryError as error:
        log.warning("%s", error)
        doubts = [budgets.not_checked(error.cause)]

    def with_budgets(report: Report, has_label: bool) -> Report:
        findings = [after_a_run(use, has_label=has_label, was_refused=was_refused) for use in uses]
        return budgets.with_budgets(report, findings, was_refused=was_refused)

    def judge_again(acceptance: Acceptance) -> Report:
        return with_budgets(case.judge_again(acceptance), acceptance.lifts_limits)

    report = with_budgets(case.report, has_label=False)
    return structs.replace(case, report=report, judge_again=judge_again, doubts=case.doubts + doubts)


def gather(request: CheckRequest, history: History) -> Case:
    try:
        found = resolve_thresholds(request.thresholds, "judge, excusing errors" if request.excuses_errors else "judge")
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
        case.notes += about_the_search(request.source.found, has_runs=bool(case.report.runs))
    for guards, ours in dict.fromkeys((each.run.guard_series, each.run.series) for each in case.report.runs):
        if guards and ours and guards != ours:
            case.notes.append(other_series(guards, ours))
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
    remarks = list(map(about_thresholds, found.notes))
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
    believed = [sanitize(run, keep_place=not place.replaces_own_place) for run in runs]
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
        return most_severe(own.judge_again(acceptance), built_in.judge_again(acceptance))

    report = most_severe(own.report, built_in.report)
    return structs.replace(own, report=report, judge_again=judge_again, error=own.error or built_in.error)
