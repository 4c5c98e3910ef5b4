"""The check, from top to bottom. The command line and the Action both call it, so they cannot disagree.

1. `gather` reads the inputs. It returns any problems as data.
2. `decide` turns them into a status and an exit status. It uses no I/O and no clock.
3. `publish` writes the result to the files, the log, the history and GitHub.
"""

import logging
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from msgspec import Struct, field, structs

from ci_bench.check import budgets, notes
from ci_bench.check.inputs import (
    CheckInputs,
    CheckRequest,
    JudgeInputs,
    add_notes,
    has_nothing_to_judge,
    read_diff_without_session,
    read_label,
    read_last_month,
    read_sessions,
    read_variant,
)
from ci_bench.check.judge import judge, judge_diff
from ci_bench.check.label import Acceptance, runs_to_store
from ci_bench.check.output import wording
from ci_bench.check.output.files import OutputFiles
from ci_bench.check.output.verdict import mark_incomplete
from ci_bench.check.report import (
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
from ci_bench.config.lookup import FoundThresholds, Purpose, resolve_thresholds
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.errors import (
    EXIT_ERROR,
    BrokenThresholds,
    CiBenchError,
    HistoryError,
    ThresholdsError,
    as_ci_bench_error,
)
from ci_bench.core.place import Place
from ci_bench.core.text import counted
from ci_bench.history.store import History
from ci_bench.reading.sources import NO_SESSION_FOUND

if TYPE_CHECKING:  # they load httpx, which the command line seldom needs
    from ci_bench.check.alert import AlertIssue
    from ci_bench.check.comment import PullRequest

log = logging.getLogger(__name__)


class Decision(Struct, kw_only=True):
    """The result of a check: a report, or the error that kept it from judging."""

    exit_status: int
    report: Report | None = None  # if there is also an error, the report is not shown, but its runs are saved
    error: CiBenchError | None = None
    estimates: list[str] = field(default_factory=list)  # what the diff will cost, where the session is missing
    overruled_error: CiBenchError | None = None  # a cap or a stop failed the run in spite of it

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
    """Runs a check. The caller logs the decision's error, if it has one, and exits with its exit status."""
    history.register_series(request.place.series)
    inputs = gather(request, history)
    try:
        decision = decide(inputs)
        # The last month's runs and the label are slow to read and seldom matter, so they are read on demand.
        if _shows_monthly_cost(decision.report) and read_last_month(inputs, request, history):
            inputs.skipped = history.skipped()
            decision = decide(inputs)
        if _label_could_help(decision.report):
            read_label(inputs, request, history, pull_request)
            if inputs.label.state != "off":
                inputs.skipped = history.skipped()
                decision = decide(inputs)
    except Exception as error:  # the caps apply even after a bug of ours
        inputs.read_error = as_ci_bench_error(error)
        decision = decide(inputs)

    try:
        publish(decision, inputs, request, pull_request, save_to, alert)
    except BrokenPipeError:  # the reader of standard output has left, as `head` does
        raise
    except Exception as error:
        has_failed = decision.report is not None and decision.report.status == "fail"  # no error may hide that
        return give_up(error, request.files, pull_request, tolerates_errors=request.tolerates_errors and not has_failed)
    return decision


def give_up(
    error: Exception, files: OutputFiles, pull_request: "PullRequest | None" = None, *, tolerates_errors: bool
) -> Decision:
    """Decides and publishes an error from outside the check, such as a wrong option."""
    decision = decide(CheckInputs(read_error=as_ci_bench_error(error), tolerates_errors=tolerates_errors))
    _publish_error(decision, files, pull_request)
    return decision


def _shows_monthly_cost(report: Report | None) -> bool:
    return report is not None and any(each.setup or each.pace for each in report.runs)


def _label_could_help(report: Report | None) -> bool:
    return report is not None and (has_failed_rise(report) or is_over_budget(report))


def gather(request: CheckRequest, history: History) -> CheckInputs:
    """Reads as much as can be read. Under `on-error: warn` it reads on after an error, since a run may still fail."""
    inputs = CheckInputs(
        tolerates_errors=request.tolerates_errors, is_enforced=request.is_enforced, label=request.label
    )
    purpose: Purpose = "judge, tolerating errors" if request.tolerates_errors else "judge"
    found = FoundThresholds(Thresholds())
    try:
        found = resolve_thresholds(request.thresholds, purpose)
        inputs.thresholds, inputs.thresholds_error = found.thresholds, found.error
        read_sessions(inputs, request, history, found)
        if inputs.no_session_error:
            read_diff_without_session(inputs, request, history, found)
        elif found.is_incomplete:
            inputs.read_error = found.error
        else:
            rule_sets = [found.thresholds, Thresholds()] if found.is_from_pull_request else [found.thresholds]
            inputs.variants = [read_variant(request, history, each, inputs.runs) for each in rule_sets]
    except Exception as error:
        inputs.read_error = as_ci_bench_error(error)

    is_broken = isinstance(inputs.thresholds_error, BrokenThresholds)
    if not is_broken and _is_harmless(inputs.read_error or inputs.thresholds_error, request):
        if inputs.read_error:
            log.warning("%s", inputs.read_error)
            remarks = [NO_SESSION_FOUND, notes.nothing_to_judge(inputs.read_error)]
            inputs.variants = [JudgeInputs(thresholds=Thresholds(), no_agent_ran=True, notes=remarks)]
            found.notes.clear()  # the thresholds are not used
        inputs.read_error = inputs.thresholds_error = None

    add_notes(inputs, request, found)
    inputs.skipped, inputs.now = history.skipped(), datetime.now(UTC)
    return inputs


def _is_harmless(error: CiBenchError | None, request: CheckRequest) -> bool:
    """Forks and Dependabot run no agent, and lack the secrets for a shared history or policy."""
    return isinstance(error, ThresholdsError | HistoryError) and error.is_tolerable and has_nothing_to_judge(request)


def decide(inputs: CheckInputs) -> Decision:
    """Sets the status and applies `on-error`. What could not be read never turns a failure into a pass."""
    variants, read_error = inputs.variants, inputs.read_error
    if read_error:
        if not (inputs.tolerates_errors and inputs.runs):
            return _cannot_judge(inputs, read_error)
        # A cap or a stop needs no history, no diff and no parent's rules, so it still fails the run.
        variants = [JudgeInputs(thresholds=inputs.thresholds, runs=inputs.runs, notes=[notes.only_caps(read_error)])]

    reports = [_judge(variant, inputs.now) for variant in variants]
    report = without_label = most_severe(*reports)
    if read_error and not has_hard_failure(report):
        return _cannot_judge(inputs, read_error)
    if inputs.acceptance:
        report = most_severe(*(_judge(variant, inputs.now, inputs.acceptance) for variant in variants))

    remarks = [*_label_notes(inputs, without_label, report), *inputs.thresholds_notes, *variants[0].notes]
    if inputs.no_session_error:
        # The agent may have run and left no file, so this is an error. But if a real change to the workflow kept the
        # agent from starting, the diff is judged alone, so that the label can accept it.
        if inputs.workflow_blocks_agent and _changes_cost(variants[0], report):
            remarks.append(notes.WORKFLOW_CHANGED)
        elif not (inputs.tolerates_errors and report.status == "fail"):
            return _cannot_judge(inputs, inputs.no_session_error, [each.text for each in without_label.setup])

    warnings = variants[0].warnings + inputs.warnings
    report.notes += [*remarks, *inputs.notes, *notes.damaged_history(inputs.skipped), *warnings]
    if warnings and report.status != "fail":
        report.status, report.verdict = "warn", mark_incomplete(report.verdict)

    # With any of the remaining errors, a run can fail, but it cannot pass.
    fails_the_build = report.status == "fail" and inputs.is_enforced
    if isinstance(inputs.thresholds_error, BrokenThresholds) and not fails_the_build:
        decision = _cannot_judge(inputs, inputs.thresholds_error)
        # Without warnings, the base's thresholds have judged the runs in full, so they are saved.
        return structs.replace(decision, report=None if warnings else report, overruled_error=read_error)
    error = inputs.thresholds_error or inputs.missing_file_error or _decisive_diff_error(variants, reports)
    if error and report.status != "fail":
        return _cannot_judge(inputs, error)
    return Decision(exit_status=1 if fails_the_build else 0, report=report, overruled_error=read_error)


def _cannot_judge(inputs: CheckInputs, error: CiBenchError, estimates: list[str] | None = None) -> Decision:
    if isinstance(inputs.thresholds_error, BrokenThresholds):  # a tolerated error must not hide this one
        error, estimates = inputs.thresholds_error, None
    is_tolerated = inputs.tolerates_errors and error.is_tolerable
    return Decision(exit_status=0 if is_tolerated else EXIT_ERROR, error=error, estimates=estimates or [])


def _judge(variant: JudgeInputs, now: datetime, acceptance: Acceptance | None = None) -> Report:
    """Returns a report whose status is the most severe of its runs', suites', setup findings' and budgets'."""
    thresholds, diffs = variant.thresholds, variant.diffs
    if variant.runs:
        report = judge(
            variant.runs, variant.stored, thresholds, suite=variant.suite, acceptance=acceptance, diffs=diffs, now=now
        )
        statuses: list[str] = [each.status for each in report.runs]
        statuses += [each.status for each in report.suite]
    else:
        report = judge_diff(
            variant.stored_by_series,
            variant.example_run,
            thresholds,
            diffs=diffs,
            acceptance=acceptance,
            no_agent_ran=variant.no_agent_ran,
            now=now,
        )
        statuses = ["warn" if variant.no_agent_ran else "pass", *(each.status for each in report.setup)]

    is_lifted = acceptance is not None and acceptance.lifts_limits
    findings = [_judge_budget(use, is_lifted, variant.was_refused) for use in variant.budget_uses]
    report.budgets = budgets.most_severe_first(findings)
    report.verdict = budgets.verdict_with_budgets(
        report, has_failed="fail" in statuses, was_refused=variant.was_refused
    )
    report.status = worst_status(statuses + [each.status for each in findings if each.status != "pass"])
    return report


def _judge_budget(use: BudgetUse, is_lifted: bool, was_refused: bool) -> BudgetFinding:
    if use.kind != "pull_request":  # no single pull request is the cause, so it only warns
        is_heading_over = (use.forecast_usd or 0) > use.budget_usd
        return budgets.make_finding(use, "warn" if use.is_spent or is_heading_over else "pass")
    is_exceeded = use.spent_usd > use.budget_usd or (was_refused and use.is_spent)
    if is_exceeded and is_lifted:
        return budgets.make_finding(use, "warn", accepted=True)
    return budgets.make_finding(use, "fail" if is_exceeded else "pass")


def _label_notes(inputs: CheckInputs, without_label: Report, report: Report) -> list[str]:
    if inputs.label.state == "unknown":
        return [notes.LABEL_UNKNOWN]
    if inputs.acceptance and has_failed_rise(without_label) and (inputs.is_enforced or not has_failed_rise(report)):
        return [notes.label_effect(inputs.label, covers_this_run=not has_failed_rise(report))]
    return []


def _changes_cost(variant: JudgeInputs, report: Report) -> bool:
    """Whether the diff switches the model, or has a finding that at least warns."""
    return any(diff.model for diff in variant.diffs.values()) or any(each.status != "pass" for each in report.setup)


def _decisive_diff_error(variants: list[JudgeInputs], reports: list[Report]) -> CiBenchError | None:
    """Returns the error of an unread diff, if reading it could have failed the pull request."""
    for variant, report in zip(variants, reports, strict=True):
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
    """Writes the verdict or the error, and saves the runs."""
    report, files, place = decision.report, request.files, request.place
    if decision.overruled_error:
        log.warning("%s", decision.overruled_error)
    if report is None or decision.error:
        if report and save_to:
            _save(report, inputs, save_to, place)
        _publish_error(decision, files, pull_request)
        return

    # The verdict goes out before saving and commenting, which a server may refuse or hold up.
    how_to_accept = _how_to_accept(request, pull_request, report)
    files.write_report(report, how_to_accept)
    request.show(report, how_to_accept)
    if save_to:
        files.add_notes(report, _save(report, inputs, save_to, place))
    if pull_request:
        files.add_notes(report, pull_request.comment(report, inputs.label, inputs.acceptance, how_to_accept))
    if alert and not place.may_be_fork:
        alert.update(report)


def _publish_error(decision: Decision, files: OutputFiles, pull_request: "PullRequest | None") -> None:
    """Replaces an earlier check's verdict in the comment and in the files. The caller logs the error."""
    assert decision.error
    if pull_request:
        pull_request.withdraw_verdict(decision.error, decision.estimates, is_tolerated=decision.is_tolerated)
    files.write_error(str(decision.error), decision.estimates, is_tolerated=decision.is_tolerated)


def _how_to_accept(request: CheckRequest, pull_request: "PullRequest | None", report: Report) -> str | None:
    must_rerun_agent = has_stopped_run(report) or (request.was_refused and not report.runs)
    if not (request.is_enforced or must_rerun_agent):
        return wording.NOT_ENFORCED
    if pull_request:
        add_label = wording.accept_by_label_with_guard if must_rerun_agent else wording.accept_by_label
        return add_label(pull_request.accept_label)
    if request.place.pull_request or request.change:
        return wording.ACCEPT_IN_GUARD_AND_CHECK if must_rerun_agent else wording.ACCEPT_IN_CHECK
    return None


def _save(report: Report, inputs: CheckInputs, history: History, place: Place) -> list[str]:
    """Adds the runs to the history. Returns notes for the report."""
    if not report.runs:
        return []
    if place.may_be_fork:
        log.info(notes.FORK_NOT_SAVED)
        return [notes.FORK_NOT_SAVED] if report.status == "learning" else []
    if place.pull_request_unknown and report.status == "fail":
        log.info(notes.FAILURE_NOT_SAVED)
        return [notes.FAILURE_NOT_SAVED]

    runs = runs_to_store(report, label_is_on=inputs.label.state == "on")
    if inputs.originals:  # they are in the history already, and can only gain the mark `accepted`
        runs = [original.updated_by(judged) for original, judged in zip(inputs.originals, runs, strict=True)]
    history.register_series(place.series)
    try:
        added = history.add([run for run in runs if not run.is_running])
    except HistoryError as error:
        log.warning("The run was not saved, and the verdict stands. %s", error)
        return [notes.not_saved(error)]
    log.info("Saved %s in %s", counted(added, "new run"), history.name)
    return []
