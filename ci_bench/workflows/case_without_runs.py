"""The cases in which only a diff can be judged: an estimate, no agent, or a missing session."""

from ci_bench.config.finding import FoundThresholds
from ci_bench.config.thresholds import Thresholds
from ci_bench.errors import GitHubError, HistoryError, NoSession
from ci_bench.history.earlier_names import WithEarlierNames
from ci_bench.history.protocol import History
from ci_bench.model.report import Report
from ci_bench.render import notes
from ci_bench.render.report import report_of_a_diff
from ci_bench.workflows.case import Case
from ci_bench.workflows.check_request import CheckRequest
from ci_bench.workflows.diff_alone import DiffAlone, read_diff_alone
from ci_bench.workflows.diffs import changes_the_setup
from ci_bench.workflows.found_sessions import FoundSessions
from ci_bench.workflows.run_sources import NoAgent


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
        case = Case(diff.judge(), diff.judge, history, [notes.NO_SESSION_FOUND])
    if request.was_refused:
        case.notes.remove(notes.NO_SESSION_FOUND)
    return case


def with_nothing_to_judge(history: History) -> Case:
    report = report_of_a_diff({}, no_agent_ran=True)
    return Case(report, lambda acceptance: report, history, [notes.NO_SESSION_FOUND])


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
