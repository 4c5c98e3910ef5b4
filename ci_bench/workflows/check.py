"""The check. The command line and the Action both call it, so they cannot disagree."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from ci_bench.config.finding import ThresholdsSource
from ci_bench.config.thresholds import Thresholds
from ci_bench.errors import HistoryError
from ci_bench.history.long_names import WithLongNames
from ci_bench.history.protocol import History, Query
from ci_bench.judging.acceptance import Acceptance, acceptance_of
from ci_bench.judging.baseline import may_join
from ci_bench.judging.stored import as_stored
from ci_bench.model.label import Label, Memory
from ci_bench.model.place import Place, place_runs
from ci_bench.model.report import Report, has_rise
from ci_bench.model.run import Run
from ci_bench.render import notes, remarks
from ci_bench.workflows.distrust import without_own_claims
from ci_bench.workflows.judge import judge
from ci_bench.workflows.outputs import OutputFiles
from ci_bench.workflows.run_sources import RunText, SessionFiles, StoredRuns
from ci_bench.workflows.stored_runs import find_stored, in_asked_series, load_baseline, load_own_runs
from ci_bench.workflows.thresholds import thresholds_from

if TYPE_CHECKING:  # it loads httpx, which the command line seldom needs
    from ci_bench.github.pull_request import PullRequest

log = logging.getLogger(__name__)
_NO_LABEL = Label("off")


class CheckRequest(Struct, frozen=True, kw_only=True):
    source: SessionFiles | RunText | StoredRuns
    place: Place
    thresholds: ThresholdsSource
    files: OutputFiles
    show: Callable[[Report, str | None], None]  # gets the report, and the advice on how to accept a rise
    suite: bool = False
    label: Label = _NO_LABEL  # applies where there is no pull request to ask
    suggests_options: bool = False  # explain an empty baseline in terms of the command line's options


def check(
    request: CheckRequest, history: History, pull_request: "PullRequest | None" = None, save_to: History | None = None
) -> Report:
    place = request.place
    history = WithLongNames(history, place.series)
    thresholds, thresholds_notes = thresholds_from(request.thresholds, is_judging=True)

    runs, originals = _runs_to_judge(request, history, thresholds)
    runs_are_stored = isinstance(request.source, StoredRuns)
    earlier = load_baseline(history, runs, thresholds, place.default_branch, runs_are_stored=runs_are_stored)

    report = judge(runs, earlier, thresholds, suite=request.suite)
    label, acceptance = request.label, None
    if has_rise(report):
        label, acceptance = _read_acceptance(request, pull_request, history, runs)
    if acceptance:
        report = judge(runs, earlier, thresholds, suite=request.suite, acceptance=acceptance)
        report.notes.append(notes.about_label(label, covers_this_run=not has_rise(report)))
    report.notes += map(notes.about_thresholds, thresholds_notes)
    if request.suggests_options:
        report.notes += _suggestions(history, report, earlier, thresholds, place)

    # The verdict goes out before saving and commenting, which a server may refuse or hold up.
    how_to_accept = _how_to_accept(place, pull_request)
    request.files.write_report(report, how_to_accept)
    request.show(report, how_to_accept)
    if save_to is not None:
        _save(WithLongNames(save_to, place.series), report, label, originals, place)
    if pull_request:
        pull_request.comment(report, label, acceptance)
    return report


def _runs_to_judge(request: CheckRequest, history: History, thresholds: Thresholds) -> tuple[list[Run], list[Run]]:
    """The runs as they are judged and, if they come from a store, also as they are stored there."""
    source, place = request.source, request.place
    if isinstance(source, StoredRuns):
        runs = find_stored(history, source, place)
        if history.keeps_places:
            return [in_asked_series(run, place) for run in runs], runs
    else:
        runs = source.read(thresholds)
    believed = [without_own_claims(run, keep_place=not place.replaces_own_place) for run in runs]
    return place_runs(believed, place), []


def _read_acceptance(
    request: CheckRequest, pull_request: "PullRequest | None", history: History, runs: list[Run]
) -> tuple[Label, Acceptance | None]:
    label, memory, own_runs = request.label, Memory(), []
    if pull_request:
        label, memory = pull_request.read_label()
    if label.state == "on" and not memory.covered:  # only then can the history matter
        own_runs = load_own_runs(history, runs, runs_are_stored=isinstance(request.source, StoredRuns))
    return label, acceptance_of(label, memory, own_runs, request.place)


def _how_to_accept(place: Place, pull_request: "PullRequest | None") -> str | None:
    if pull_request:
        return remarks.add_label(pull_request.accept_label)
    if place.pull_request:
        return remarks.PASS_ACCEPT
    return None


def _suggestions(
    history: History, report: Report, earlier: list[Run], thresholds: Thresholds, place: Place
) -> list[str]:
    """Why the baseline is empty, where an option would mend it."""
    first = report.runs[0]
    if not earlier:
        latest = history.read(Query(last=100))
        if not latest:
            return [notes.empty_history(history.name)]
        other_series = sorted({run.series for run in latest if run.series and run.series != first.run.series})
        return [notes.choose_a_series(other_series)] if other_series else []

    rule = thresholds.rules(first.run.series).baseline
    if (
        rule.include == "default-branch"
        and not place.default_branch
        and not any(may_join(run, rule) for run in earlier)
    ):
        return [notes.NAME_THE_DEFAULT_BRANCH]
    return []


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
