"""The case of runs: their history, and their pull request's diff."""

from contextlib import suppress

from ci_bench.config.thresholds import Thresholds
from ci_bench.errors import HistoryError
from ci_bench.history.protocol import History
from ci_bench.judging.acceptance import Acceptance
from ci_bench.model.report import Report
from ci_bench.model.run import Run
from ci_bench.workflows.case import Case
from ci_bench.workflows.check_request import CheckRequest
from ci_bench.workflows.diffs import with_their_diffs
from ci_bench.workflows.judge import judge
from ci_bench.workflows.run_sources import StoredRuns
from ci_bench.workflows.stored_runs import Earlier
from ci_bench.workflows.suggestions import about_options, about_the_series


def with_runs(request: CheckRequest, history: History, thresholds: Thresholds, runs: list[Run]) -> Case:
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
