"""Adds runs to the history: with their verdict after a check, and without one in a cancelled job."""

import logging

from msgspec import structs

from ci_bench.check import notes
from ci_bench.check.inputs import CheckInputs
from ci_bench.check.label import runs_to_store
from ci_bench.check.report import Report
from ci_bench.config.files import ThresholdsSource
from ci_bench.config.lookup import find_thresholds
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.errors import HistoryError, UnappliedLimit
from ci_bench.core.place import Place, place_runs
from ci_bench.core.run import Run
from ci_bench.core.text import counted
from ci_bench.history.store import History, Query
from ci_bench.reading.recorded_before import reconcile
from ci_bench.reading.resumed import subtract_stored_runs

log = logging.getLogger(__name__)


def save_judged(
    report: Report, inputs: CheckInputs, history: History, place: Place, *, is_required: bool = False
) -> list[str]:
    """Adds the runs and the accepted diffs to the history. Returns notes for the report."""
    on_diffs = _save_accepted_diffs(report, inputs, history, place)
    return on_diffs + _save_runs(report, inputs, history, place, is_required)


def _save_accepted_diffs(report: Report, inputs: CheckInputs, history: History, place: Place) -> list[str]:
    """Marks each job's latest stored run, so that an acceptance counts as no run and no spend."""
    findings = [(run.run.series, each) for run in report.runs for each in reversed(run.setup)]  # so a diff wins
    findings += [(each.series, each) for each in report.setup]
    effects = {series: each.per_run for series, each in findings if each.accepted and each.per_run}
    if not effects:
        return []
    if place.may_be_fork:
        return [notes.acceptance_not_saved(" because it may come from a fork")]
    where, earlier_names = report.runs[0].run if report.runs else place, inputs.found.thresholds.earlier_names
    try:
        marked = [
            run.with_accepted_diffs([structs.replace(effect, pull_request=where.pull_request)])
            for series, effect in effects.items()
            for run in history.read(Query(series, where.repository, last=1, aliases=earlier_names(series)))
        ]
        history.add(marked, earlier_names=earlier_names)
    except HistoryError as error:
        note = f"{notes.acceptance_not_saved(notes.because(error))} {notes.GRANT_WRITE}"
        log.warning("%s %s", note, error)
        return [note]
    log.info("Saved the acceptance for %s in %s", counted(len(marked), "job"), history.name)
    return []


def _save_runs(report: Report, inputs: CheckInputs, history: History, place: Place, is_required: bool) -> list[str]:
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
    try:
        _add_runs(runs, history, place, inputs.found.thresholds)
    except HistoryError as error:
        log.warning("The run was not saved. %s", error)
        if is_required:
            raise UnappliedLimit(notes.budgets_not_applied(f"this run was not saved{notes.because(error)}")) from error
        return [notes.not_saved(error)]
    return []


def save_unjudged(runs: list[Run], history: History, place: Place, source: ThresholdsSource) -> None:
    """Takes the place of a check in a cancelled job."""
    if place.may_be_fork:
        log.info(notes.FORK_NOT_SAVED)
        return
    thresholds = find_thresholds(source, checks_own_copy=False).thresholds
    history.register_series(place.series)
    runs = [subtract_stored_runs(run, history, thresholds.prices) for run in place_runs(runs, place)]
    _add_runs(runs, history, place, thresholds)


def _add_runs(runs: list[Run], history: History, place: Place, thresholds: Thresholds) -> None:
    history.register_series(place.series)
    runs, replaced = reconcile([run for run in runs if not run.is_running], history, place)
    added = history.add(runs, replaced, thresholds.earlier_names)
    log.info("Saved %s in %s", counted(added.new, "new run"), history.name)
