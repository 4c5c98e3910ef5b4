"""The check. The command line and the Action both call it, so they cannot disagree."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from ci_bench.config.finding import ThresholdsSource
from ci_bench.config.thresholds import Thresholds
from ci_bench.errors import GitHubError, HistoryError, NoSession
from ci_bench.history.long_names import WithLongNames
from ci_bench.history.protocol import History
from ci_bench.judging.acceptance import Acceptance, acceptance_of
from ci_bench.judging.stored import as_stored
from ci_bench.model.label import Label, Memory
from ci_bench.model.place import Place, place_runs
from ci_bench.model.report import Report, has_rise
from ci_bench.model.run import Run
from ci_bench.render import notes, story
from ci_bench.workflows.diff_alone import DiffAlone, read_diff_alone
from ci_bench.workflows.diffs import OpenChange, with_their_diffs
from ci_bench.workflows.distrust import without_own_claims
from ci_bench.workflows.judge import judge
from ci_bench.workflows.outputs import OutputFiles
from ci_bench.workflows.run_sources import NoAgent, RunText, SessionFiles, StoredRuns
from ci_bench.workflows.stored_runs import Earlier, find_stored, in_asked_series, load_own_runs
from ci_bench.workflows.suggestions import suggestions
from ci_bench.workflows.thresholds import thresholds_from

if TYPE_CHECKING:  # they load httpx, which the command line seldom needs
    from ci_bench.github.alert import Alert
    from ci_bench.github.pull_request import PullRequest

log = logging.getLogger(__name__)
_NO_LABEL = Label("off")


class CheckRequest(Struct, frozen=True, kw_only=True):
    source: SessionFiles | RunText | StoredRuns | NoAgent
    place: Place
    thresholds: ThresholdsSource
    files: OutputFiles
    show: Callable[[Report, str | None], None]  # gets the report, and the advice on how to accept a rise
    change: OpenChange | None = None  # the pull request's files
    suite: bool = False
    label: Label = _NO_LABEL  # applies where there is no pull request to ask
    is_enforced: bool = True  # a failure fails the build
    suggests_options: bool = False  # explain an empty baseline in terms of the command line's options


class _Case(NamedTuple):
    """What is to be judged. It is judged again if the label turns out to be on."""

    report: Report
    judge_again: Callable[[Acceptance], Report]
    notes: list[str]
    originals: list[Run]  # the runs as they are stored, if they come from the history


def check(
    request: CheckRequest,
    history: History,
    pull_request: "PullRequest | None" = None,
    save_to: History | None = None,
    alert: "Alert | None" = None,
) -> Report:
    place = request.place
    history = WithLongNames(history, place.series)
    thresholds, thresholds_notes = thresholds_from(request.thresholds, is_judging=True)
    case = _case(request, history, thresholds)

    report, label, acceptance = case.report, request.label, None
    if has_rise(report):
        label, acceptance = _read_acceptance(request, pull_request, history, [each.run for each in report.runs])
    if acceptance:
        report = case.judge_again(acceptance)
        if request.is_enforced or not has_rise(report):
            report.notes.append(notes.about_label(label, covers_this_run=not has_rise(report)))
    report.notes += [*map(notes.about_thresholds, thresholds_notes), *case.notes]

    # The verdict goes out before saving and commenting, which a server may refuse or hold up.
    how_to_accept = _how_to_accept(request, pull_request)
    request.files.write_report(report, how_to_accept)
    request.show(report, how_to_accept)
    if save_to is not None and report.runs:
        _save(WithLongNames(save_to, place.series), report, label, case.originals, place)
    if pull_request:
        pull_request.comment(report, label, acceptance, how_to_accept)
    if alert and not place.may_be_fork:
        alert.update(report)
    return report


def _case(request: CheckRequest, history: History, thresholds: Thresholds) -> _Case:
    source = request.source
    if isinstance(source, NoAgent) and source.missing_session is None:
        diff = read_diff_alone(request.change, history, request.place, thresholds, any_series=source.any_series)
        return _Case(diff.judge(), diff.judge, diff.notes, [])
    try:
        runs, originals = _runs_to_judge(request, history, thresholds)
    except NoSession as error:
        diff = _diff_without_a_session(error, request, history, thresholds)
        return _Case(diff.judge(), diff.judge, [notes.WORKFLOW_CHANGED], [])
    return _case_of_runs(request, history, thresholds, runs, originals)


def _case_of_runs(
    request: CheckRequest, history: History, thresholds: Thresholds, runs: list[Run], originals: list[Run]
) -> _Case:
    earlier = Earlier(history, runs, thresholds, request.place, runs_are_stored=isinstance(request.source, StoredRuns))
    baseline = earlier.for_the_verdict()
    runs, diffs, case_notes = with_their_diffs(runs, baseline, request.change, thresholds)

    def judged(acceptance: Acceptance | None = None) -> Report:
        return judge(runs, baseline, thresholds, suite=request.suite, acceptance=acceptance, diffs=diffs)

    report = judged()
    shows_a_month = any(each.setup or each.pace for each in report.runs)
    if shows_a_month and not earlier.verdict_needs_the_month:
        with_the_month = earlier.with_the_last_month()
        if len(with_the_month) > len(baseline):
            baseline = with_the_month
            report = judged()
    if request.suggests_options:
        case_notes += suggestions(history, report, baseline, thresholds, request.place)
    return _Case(report, judged, case_notes, originals)


def _runs_to_judge(request: CheckRequest, history: History, thresholds: Thresholds) -> tuple[list[Run], list[Run]]:
    """The runs as they are judged and, if they come from a store, also as they are stored there."""
    source, place = request.source, request.place
    if isinstance(source, NoAgent):
        raise NoSession(source.missing_session)
    if isinstance(source, StoredRuns):
        runs = find_stored(history, source, place)
        if history.keeps_places:
            return [in_asked_series(run, place) for run in runs], runs
    else:
        runs = source.read(thresholds)
    believed = [without_own_claims(run, keep_place=not place.replaces_own_place) for run in runs]
    return place_runs(believed, place), []


def _diff_without_a_session(
    error: NoSession, request: CheckRequest, history: History, thresholds: Thresholds
) -> DiffAlone:
    """The agent may have run and left no file, so this stays an error, which carries the diff's estimate.

    There is one exception. claude-code-action does not start on a pull request that changes its workflow. If such a
    pull request switches the model or has a finding that warns, it is judged by that, so that the label can
    accept it.
    """
    if request.change is None:
        raise error
    try:
        diff = read_diff_alone(request.change, history, request.place, thresholds, no_agent_ran=True)
    except (GitHubError, HistoryError):
        raise error from None
    findings = diff.judge().setup
    is_strict = thresholds.rules(request.place.series).strict
    switches_the_model = any(each.model for each in diff.diffs.values())
    is_a_real_change = switches_the_model or any(each.status != "pass" for each in findings)
    if is_a_real_change and diff.changes_the_workflow and isinstance(request.source, NoAgent) and not is_strict:
        return diff
    error.estimates = [finding.text for finding in findings]
    raise error


def _read_acceptance(
    request: CheckRequest, pull_request: "PullRequest | None", history: History, runs: list[Run]
) -> tuple[Label, Acceptance | None]:
    label, memory, own_runs = request.label, Memory(), []
    if pull_request:
        label, memory = pull_request.read_label()
    if label.state == "on" and not memory.covered:  # only then can the history matter
        own_runs = load_own_runs(history, runs, runs_are_stored=isinstance(request.source, StoredRuns))
    return label, acceptance_of(label, memory, own_runs, request.place)


def _how_to_accept(request: CheckRequest, pull_request: "PullRequest | None") -> str | None:
    if not request.is_enforced:
        return story.NOT_ENFORCED
    if pull_request:
        return story.add_label(pull_request.accept_label)
    if request.place.pull_request or request.change:
        return story.PASS_ACCEPT
    return None


def _save(history: History, report: Report, label: Label, originals: list[Run], place: Place) -> None:
    if place.may_be_fork:
        log.info(notes.FORK_NOT_SAVED)
        return
    if place.pull_request_unknown and report.status == "fail":
        log.info(notes.FAILURE_NOT_SAVED)
        return
    runs = as_stored(report, label_is_on=label.state == "on")
    if originals:  # they are in the history already, and can only gain the mark `accepted`
        runs = [original.updated_by(judged) for original, judged in zip(originals, runs, strict=True)]
    try:
        added = history.add([run for run in runs if not run.is_running])
    except HistoryError as error:
        log.warning("%s", notes.not_saved(error))
    else:
        log.info("%s", notes.saved(added, history.name))
