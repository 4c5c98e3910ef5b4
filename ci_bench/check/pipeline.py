"""The check, from top to bottom. The command line and the Action both call it, so they cannot disagree.

1. `gather` reads the inputs. It returns any problems as data.
2. `decide` sets the status and the exit status, and applies `on-error`. It uses no I/O and no clock.
3. `publish` writes the verdict to the files, the log, the history and GitHub.

An error can also arise before or after a check, as from a wrong option. So the caller passes any exception to
`decide_error`, and any decision that has an error to `publish_error`.
"""

import logging
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from msgspec import Struct, field, structs

from ci_bench.check import budgets, notes
from ci_bench.check.inputs import (
    CheckInputs,
    CheckRequest,
    JudgeInputs,
    add_common_notes,
    drop_harmless_error,
    read_diff_without_session,
    read_label,
    read_last_month,
    read_sessions,
    read_variants,
)
from ci_bench.check.judge import judge, judge_diff
from ci_bench.check.label import Acceptance
from ci_bench.check.output import message
from ci_bench.check.output.files import OutputFiles
from ci_bench.check.output.run_notes import describe_unapplied_cap, why_unknown
from ci_bench.check.output.verdict import mark_incomplete, verdict_with_other_jobs
from ci_bench.check.report import (
    MOST_SEVERE_FIRST,
    BudgetFinding,
    BudgetUse,
    Report,
    has_failed_rise,
    has_hard_failure,
    has_stopped_run,
    is_over_budget,
    most_severe,
    worst_status,
)
from ci_bench.check.saving import save_judged
from ci_bench.config.lookup import find_thresholds
from ci_bench.core.errors import EXIT_ERROR, CiBenchError, NoSession, UnappliedLimit, as_ci_bench_error
from ci_bench.history.store import History
from ci_bench.reading.resumed import subtract_stored_runs

if TYPE_CHECKING:  # they load httpx, which the command line seldom needs
    from ci_bench.check.alert import AlertIssue
    from ci_bench.check.comment import PullRequest

log = logging.getLogger(__name__)


class Decision(Struct, kw_only=True):
    """The result of a check: a report, or the error that kept it from judging."""

    exit_status: int
    report: Report | None = None  # it is not shown if there is an error
    saves_runs: bool = False
    error: CiBenchError | None = None
    estimates: list[str] = field(default_factory=list)  # what the diff will cost, where the session is missing
    overruled_error: CiBenchError | None = None  # a cap or a stop failed the run in spite of it
    suspends_on_error: bool = False  # a run failed under `on-error: warn`, so no later error may be tolerated

    @property
    def is_tolerated(self) -> bool:
        return self.error is not None and self.exit_status == 0


def check(
    request: CheckRequest,
    history: History,
    pull_request: "PullRequest | None" = None,
    save_to: History | None = None,
    alert: "AlertIssue | None" = None,
) -> Decision:
    inputs = gather(request, history)

    try:
        decision = decide(inputs)
        # The last month's runs and the label are slow to read and seldom matter, so they are read on demand.
        if _shows_monthly_cost(decision.report) and read_last_month(inputs, request, history):
            decision = decide(inputs)
        if _label_could_help(decision.report) and read_label(inputs, request, history, pull_request):
            decision = decide(inputs)
    except Exception as error:  # the caps apply even after a bug of ours
        inputs.read_error = as_ci_bench_error(error)
        decision = decide(inputs)

    try:
        publish(decision, inputs, request, pull_request, save_to, alert)
    except Exception as error:
        if decision.suspends_on_error:
            return decide_error(error, tolerates_errors=False)
        raise
    return decision


def _shows_monthly_cost(report: Report | None) -> bool:
    return report is not None and any(each.setup or each.pace for each in report.runs)


def _label_could_help(report: Report | None) -> bool:
    if report is None:
        return False
    return has_failed_rise(report) or is_over_budget(report) or any(each.may_be_exceeded for each in report.budgets)


def gather(request: CheckRequest, history: History) -> CheckInputs:
    """Reads the thresholds, the runs, and what they are judged against."""
    inputs = CheckInputs(
        tolerates_errors=request.tolerates_errors, is_enforced=request.is_enforced, label=request.label
    )
    # An error ends the reading. But if `decide` may let it pass, it must see every run that could still fail.
    reads_on = request.tolerates_errors
    history.register_series(request.place.series)
    try:
        inputs.found = find_thresholds(request.thresholds)
        if inputs.found.error and inputs.found.is_incomplete and not reads_on:
            raise inputs.found.error
        read_sessions(inputs, request, history, skips_missing_files=reads_on)
        if not request.runs_are_stored:
            inputs.runs = [subtract_stored_runs(run, history, inputs.found.thresholds.prices) for run in inputs.runs]
        if inputs.no_session_error:
            read_diff_without_session(inputs, request, history)
        elif inputs.found.is_incomplete:
            inputs.read_error = inputs.found.error
        else:
            read_variants(inputs, request, history)
    except Exception as error:
        inputs.read_error = as_ci_bench_error(error)

    drop_harmless_error(inputs, request)
    add_common_notes(inputs, request)
    inputs.skipped, inputs.now = history.skipped(), datetime.now(UTC)
    return inputs


def decide(inputs: CheckInputs) -> Decision:
    """Sets the status and applies `on-error`. What could not be read never turns a failure into a pass."""
    if inputs.read_error:
        return _decide_after_read_error(inputs, inputs.read_error)

    reports = [_judge(variant, inputs.now) for variant in inputs.variants]
    report = _apply_label(inputs, most_severe(*reports))
    report.notes += inputs.all_notes()
    if inputs.all_warnings() and report.status != "fail":
        report.status, report.verdict = "warn", mark_incomplete(report.verdict)
    has_failed = report.status == "fail"
    fails_build = has_failed and inputs.is_enforced

    # A missing session is an error, since the agent may have run and left no file. But `on-error: warn` must not let
    # a failing diff pass with it.
    no_session = _unexplained_missing_session(inputs, reports[0])
    if no_session and not (inputs.tolerates_errors and reports[0].status == "fail"):
        return _cannot_judge(inputs, no_session, reports[0])

    if inputs.broken_thresholds and not fails_build:
        # Without warnings, the base's thresholds have judged the runs in full, so they are saved.
        decision = _cannot_judge(inputs, inputs.broken_thresholds)
        return structs.replace(decision, report=report, saves_runs=not inputs.all_warnings())

    # With any of these errors, a run can fail, but it cannot pass.
    error = inputs.missing_file_error or no_session or _decisive_diff_error(inputs, reports)
    if error and not has_failed:
        return _cannot_judge(inputs, error, reports[0])

    # The runs were paid for and their figures are right, so they are saved.
    if not has_failed and (unapplied := _find_unapplied_limit(inputs, reports[0])):
        return structs.replace(_cannot_judge(inputs, unapplied), report=report, saves_runs=True)

    return Decision(
        exit_status=1 if fails_build else 0,
        report=report,
        saves_runs=True,
        suspends_on_error=has_failed and inputs.tolerates_errors,
    )


def decide_error(error: Exception, *, tolerates_errors: bool) -> Decision:
    """Applies `on-error` to an error from outside the check."""
    return decide(CheckInputs(read_error=as_ci_bench_error(error), tolerates_errors=tolerates_errors))


def _decide_after_read_error(inputs: CheckInputs, error: CiBenchError) -> Decision:
    """A cap or a stop needs no history, no diff and no parent's rules, so a tolerated error does not hide it."""
    only_caps = JudgeInputs(thresholds=inputs.found.thresholds, runs=inputs.runs, notes=[notes.only_caps(error)])
    with suppress(Exception):  # the error may be a bug that judging hits again
        if inputs.tolerates_errors and inputs.runs and has_hard_failure(_judge(only_caps, inputs.now)):
            decision = decide(structs.replace(inputs, read_error=None, variants=[only_caps]))
            return structs.replace(decision, overruled_error=error)
    return _cannot_judge(inputs, error)


def _cannot_judge(inputs: CheckInputs, error: CiBenchError, report: Report | None = None) -> Decision:
    error = inputs.broken_thresholds or error  # a tolerated error must not hide that one
    is_tolerated = inputs.tolerates_errors and error.is_tolerable
    estimates = [each.text for each in report.setup] if report and error is inputs.no_session_error else []
    return Decision(exit_status=0 if is_tolerated else EXIT_ERROR, error=error, estimates=estimates)


def _judge(variant: JudgeInputs, now: datetime, acceptance: Acceptance | None = None) -> Report:
    """Judges the diff for the jobs without runs, then the runs, and then the budgets."""
    thresholds, diffs = variant.thresholds, variant.diffs
    report = judge_diff(
        variant.stored_by_series,
        variant.example_run,
        thresholds,
        diffs=diffs,
        acceptance=acceptance,
        no_agent_ran=variant.no_agent_ran,
        counts_unnamed_runs=variant.counts_unnamed_runs,
        now=now,
    )
    if variant.runs:
        other_jobs = report.setup
        report = judge(
            variant.runs,
            variant.stored,
            thresholds,
            suite=variant.suite,
            acceptance=acceptance,
            diffs=diffs,
            counts_unnamed_runs=variant.counts_unnamed_runs,
            now=now,
        )
        report.setup = other_jobs
        report.verdict = verdict_with_other_jobs(report)
        report.status = worst_status([report.status, *(each.status for each in other_jobs if each.status != "pass")])

    is_lifted = acceptance is not None and acceptance.lifts_limits
    findings = [_judge_budget(use, is_lifted, variant.was_refused) for use in variant.budget_uses]
    report.budgets = sorted(findings, key=lambda each: MOST_SEVERE_FIRST.index(each.status))
    report.verdict = budgets.verdict_with_budgets(report, was_refused=variant.was_refused)
    report.status = worst_status([report.status, *(each.status for each in findings if each.status != "pass")])
    return report


def _judge_budget(use: BudgetUse, is_lifted: bool, was_refused: bool) -> BudgetFinding:
    if use.kind != "pull_request":  # no single pull request is the cause, so it only warns
        is_heading_over = (use.forecast_usd or 0) > use.budget_usd
        return budgets.make_finding(use, "warn" if use.is_spent or use.may_be_exceeded or is_heading_over else "pass")
    is_exceeded = use.spent_usd > use.budget_usd or (was_refused and use.is_spent)
    if is_lifted and (is_exceeded or use.may_be_exceeded):
        return budgets.make_finding(use, "warn", accepted=True)
    if use.may_be_exceeded:
        return budgets.make_finding(use, "warn")
    return budgets.make_finding(use, "fail" if is_exceeded else "pass")


def _apply_label(inputs: CheckInputs, without_label: Report) -> Report:
    """Judges again if the label is on, and notes what it did."""
    if inputs.label.state == "unknown":
        without_label.notes.append(notes.LABEL_UNKNOWN)
    if not inputs.acceptance:
        return without_label
    report = most_severe(*(_judge(variant, inputs.now, inputs.acceptance) for variant in inputs.variants))
    is_covered = not has_failed_rise(report)
    if has_failed_rise(without_label) and not has_hard_failure(report) and (is_covered or inputs.is_enforced):
        report.notes.append(notes.label_effect(inputs.label, covers_this_run=is_covered))
    return report


def _unexplained_missing_session(inputs: CheckInputs, report: Report) -> NoSession | None:
    """If a real change to the workflow kept the agent from starting, the diff is judged, so the label can accept it."""
    switches_model = any(diff.model for diff in inputs.variants[0].diffs.values())
    if inputs.workflow_blocks_agent and (switches_model or any(each.status != "pass" for each in report.setup)):
        return None
    return inputs.no_session_error


def _find_unapplied_limit(inputs: CheckInputs, report: Report) -> UnappliedLimit | None:
    """Returns the error for the first cap or budget that the runs may have exceeded."""
    for each in report.runs:
        for metric in each.unapplied_caps:
            problem = describe_unapplied_cap(metric, each.metrics[metric].max)
            why = why_unknown(each.run, metric)
            return UnappliedLimit(f"{problem}. {why.happened}", why.to_do)
    is_lifted = inputs.acceptance is not None and inputs.acceptance.lifts_limits
    for budget in report.budgets:
        if budget.may_be_exceeded and not (is_lifted and budget.kind == "pull_request"):
            run = max(inputs.runs, key=lambda run: (run.may_hide_spend, run.is_unpriced))
            why = why_unknown(run, "cost_usd")
            return UnappliedLimit(f"{budgets.describe_unapplied(budget)}. {why.happened}", why.to_do)
    return inputs.variants[0].budgets_error


def _decisive_diff_error(inputs: CheckInputs, reports: list[Report]) -> CiBenchError | None:
    """Returns the error of an unread diff, if reading it could have failed the pull request."""
    for variant, report in zip(inputs.variants, reports, strict=True):
        if not variant.diff_error:
            continue
        if not report.runs:
            return variant.diff_error
        for each in report.runs:
            rules = variant.thresholds.rules(each.run.series)
            ratio = max((finding.ratio or 0 for finding in each.setup if finding.blame == "unknown"), default=0)
            if rules.setup_can_fail and rules.setup.fail_ratio and ratio >= rules.setup.fail_ratio:
                return variant.diff_error
    return None


def publish(
    decision: Decision,
    inputs: CheckInputs,
    request: CheckRequest,
    pull_request: "PullRequest | None",
    save_to: History | None,
    alert: "AlertIssue | None",
) -> None:
    """Writes the verdict, if there is one to show, and saves the runs."""
    report, files, place = decision.report, request.files, request.place
    if decision.overruled_error:
        log.warning("%s", decision.overruled_error)
    if report is None or decision.error:
        if report and save_to and decision.saves_runs:
            save_judged(report, inputs, save_to, place)
        return

    # Only a saved run counts towards a budget. Otherwise the verdict goes first, as a server may hold up the rest.
    if save_to and report.budgets and report.status != "fail" and not request.runs_are_stored:
        report.notes += save_judged(report, inputs, save_to, place, is_required=True)
        save_to = None
    how_to_accept = _how_to_accept(request, pull_request, report, inputs)
    files.write_report(report, how_to_accept)
    request.show(report, how_to_accept)
    if save_to:
        files.add_notes(report, save_judged(report, inputs, save_to, place))
    if pull_request:
        files.add_notes(report, pull_request.comment(report, inputs.label, inputs.acceptance, how_to_accept))
    if alert and not place.may_be_fork:
        alert.update(report)


def publish_error(decision: Decision, files: OutputFiles, pull_request: "PullRequest | None" = None) -> None:
    """Replaces an earlier check's verdict in the comment and in the files. The caller logs the error."""
    assert decision.error
    if pull_request:
        pull_request.withdraw_verdict(decision.error, decision.estimates, is_tolerated=decision.is_tolerated)
    files.write_error(decision.error, decision.estimates, is_tolerated=decision.is_tolerated)


def _how_to_accept(
    request: CheckRequest, pull_request: "PullRequest | None", report: Report, inputs: CheckInputs
) -> str | None:
    must_rerun_agent = has_stopped_run(report) or (request.was_refused and not report.runs)
    if not (request.is_enforced or must_rerun_agent):
        return message.NOT_ENFORCED
    if inputs.acceptance and has_failed_rise(report):
        return notes.label_effect(inputs.label, covers_this_run=False)
    if pull_request:
        add_label = message.accept_by_label_with_guard if must_rerun_agent else message.accept_by_label
        caveat = notes.LABEL_UNKNOWN if inputs.label.state == "unknown" else ""
        return message.sentences([add_label(pull_request.accept_label), caveat])
    if request.place.pull_request or request.change:
        return message.ACCEPT_IN_GUARD_AND_CHECK if must_rerun_agent else message.ACCEPT_IN_CHECK
    return None
