"""The check. The command line and the Action both call it, so they cannot disagree."""

import logging
from contextlib import nullcontext
from typing import TYPE_CHECKING

from ci_bench.check import notes
from ci_bench.check.gather import Case, gather, with_doubts
from ci_bench.check.label import Acceptance, Label, Memory, acceptance_of, as_stored
from ci_bench.check.output import story
from ci_bench.check.report import Report, has_a_stopped_run, has_rise, is_over_budget
from ci_bench.check.request import CheckRequest
from ci_bench.check.stored_runs import load_own_runs
from ci_bench.core.errors import BrokenThresholds, HistoryError, errors_are_fatal
from ci_bench.core.place import Place
from ci_bench.core.run import Run
from ci_bench.history.aliases import WithLongNames
from ci_bench.history.store import History
from ci_bench.reading.sources import StoredRuns

if TYPE_CHECKING:  # they load httpx, which the command line seldom needs
    from ci_bench.check.alert import Alert
    from ci_bench.check.comment import PullRequest

log = logging.getLogger(__name__)


def check(
    request: CheckRequest,
    history: History,
    pull_request: "PullRequest | None" = None,
    save_to: History | None = None,
    alert: "Alert | None" = None,
) -> Report:
    place = request.place
    case = gather(request, WithLongNames(history, place.series))
    report, label, acceptance = _with_the_label(case, request, pull_request)
    report.notes += case.notes + notes.about_history(history.skipped())
    report = with_doubts(report, case.doubts)

    def save() -> list[str]:
        if save_to is None or not report.runs:
            return []
        return _save(WithLongNames(save_to, place.series), report, label, case.originals, place)

    if isinstance(case.error, BrokenThresholds) and not (report.status == "fail" and request.is_enforced):
        if not case.doubts:
            save()  # the base's thresholds have judged it in full
        raise case.error
    if case.error and report.status != "fail":
        raise case.error

    # The verdict goes out before saving and commenting, which a server may refuse or hold up.
    how_to_accept = _how_to_accept(request, pull_request, report)
    with errors_are_fatal() if report.status == "fail" and request.excuses_errors else nullcontext():
        request.files.write_report(report, how_to_accept)
        request.show(report, how_to_accept)
        request.files.add_notes(report, save())
        if pull_request:
            request.files.add_notes(report, pull_request.comment(report, label, acceptance, how_to_accept))
        if alert and not place.may_be_fork:
            alert.update(report)
    return report


def _with_the_label(
    case: Case, request: CheckRequest, pull_request: "PullRequest | None"
) -> tuple[Report, Label, Acceptance | None]:
    if not (has_rise(case.report) or is_over_budget(case.report)):
        return case.report, request.label, None
    label, acceptance = _read_acceptance(request, pull_request, case.history, [each.run for each in case.report.runs])
    report = case.judge_again(acceptance) if acceptance else case.report
    if acceptance and has_rise(case.report) and (request.is_enforced or not has_rise(report)):
        report.notes.append(notes.about_label(label, covers_this_run=not has_rise(report)))
    if label.state == "unknown":
        report.notes.append(notes.LABEL_UNKNOWN)
    return report, label, acceptance


def _read_acceptance(
    request: CheckRequest, pull_request: "PullRequest | None", history: History, runs: list[Run]
) -> tuple[Label, Acceptance | None]:
    label, memory, own_runs = request.label, Memory(), []
    if pull_request:
        label, memory = pull_request.read_label()
    if label.state == "on" and not memory.covered:  # only then can the history matter
        try:
            own_runs = load_own_runs(history, runs, runs_are_stored=isinstance(request.source, StoredRuns))
        except HistoryError as error:
            log.warning("%s", error)
            return Label("unknown", label.name), None
    return label, acceptance_of(label, memory, own_runs, request.place)


def _how_to_accept(request: CheckRequest, pull_request: "PullRequest | None", report: Report) -> str | None:
    needs_the_agent_again = has_a_stopped_run(report) or (request.was_refused and not report.runs)
    if not (request.is_enforced or needs_the_agent_again):
        return story.NOT_ENFORCED
    if pull_request:
        add_label = story.add_label_for_the_guard if needs_the_agent_again else story.add_label
        return add_label(pull_request.accept_label)
    if request.place.pull_request or request.change:
        return story.PASS_ACCEPT_TO_BOTH if needs_the_agent_again else story.PASS_ACCEPT
    return None


def _save(history: History, report: Report, label: Label, originals: list[Run], place: Place) -> list[str]:
    """Returns notes for the report."""
    if place.may_be_fork:
        log.info(notes.FORK_NOT_SAVED)
        return [notes.FORK_NOT_SAVED] if report.status == "learning" else []
    if place.pull_request_unknown and report.status == "fail":
        log.info(notes.FAILURE_NOT_SAVED)
        return [notes.FAILURE_NOT_SAVED]
    runs = as_stored(report, label_is_on=label.state == "on")
    if originals:  # they are in the history already, and can only gain the mark `accepted`
        runs = [original.updated_by(judged) for original, judged in zip(originals, runs, strict=True)]
    try:
        added = history.add([run for run in runs if not run.is_running])
    except HistoryError as error:
        log.warning("%s", notes.not_saved(error))
        return [notes.not_saved_in_public(error)]
    log.info("%s", notes.saved(added, history.name))
    return []
