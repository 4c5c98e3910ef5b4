"""What takes the place of a check in a cancelled job: its spend is saved, and nothing is judged."""

import logging
from contextlib import suppress

from msgspec import structs

from ci_bench.check import notes
from ci_bench.config.files import ThresholdsSource
from ci_bench.config.lookup import resolve_thresholds
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.errors import ThresholdsError
from ci_bench.core.place import Place, place_runs
from ci_bench.core.run import CUT_CALL, Run
from ci_bench.core.text import counted
from ci_bench.history.store import History
from ci_bench.reading.recorded_before import reconcile
from ci_bench.reading.resumed import subtract_stored_runs
from ci_bench.reading.sources import RunText

log = logging.getLogger(__name__)

CANCELLED = "cancelled"  # a job's status, a run's `stopped_by`, and the output `run` of such a job if it has no run


def mark_cancelled(run: Run) -> Run:
    """Marks even a run that had finished, since it is never judged, and so must stay out of baselines."""
    marked = structs.replace(run, outcome="incomplete", stopped_by=CANCELLED, guard_stop=None)
    return marked.with_note(CUT_CALL) if run.is_lower_bound and not marked.is_lower_bound else marked


def is_from_cancelled_job(source: object) -> bool:
    """Whether a cancelled job has measured all of it. The gate's own job starts later, and has a status of its own."""
    if not isinstance(source, RunText):
        return False
    return source.text == CANCELLED or {run.stopped_by for run in source.read(Thresholds())} == {CANCELLED}


def save_unjudged(runs: list[Run], history: History, place: Place, source: ThresholdsSource) -> None:
    if place.may_be_fork:
        log.info(notes.FORK_NOT_SAVED)
        return
    thresholds = Thresholds()
    with suppress(ThresholdsError):  # measuring has warned of it
        thresholds = resolve_thresholds(source).thresholds
    history.register_series(place.series)
    runs = [subtract_stored_runs(run, history, thresholds.prices) for run in place_runs(runs, place)]
    runs, replaced = reconcile(runs, history, place)
    added = history.add(runs, replaced, thresholds.earlier_names)
    log.info("Saved %s in %s", counted(added.new, "new run"), history.name)
