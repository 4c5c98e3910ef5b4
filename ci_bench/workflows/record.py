"""`record`: adds runs to a history, without judging them."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from ci_bench.config.files import ThresholdsSource
from ci_bench.history.codec.later_fields import RunWithLaterFields
from ci_bench.history.long_names import WithLongNames
from ci_bench.history.protocol import History
from ci_bench.model.place import Place, place_runs
from ci_bench.model.run import Run
from ci_bench.workflows.guarded_runs import NO_GUARDS, Guards
from ci_bench.workflows.run_sources import SessionFiles
from ci_bench.workflows.thresholds import thresholds_from


class RecordRequest(Struct, frozen=True, kw_only=True):
    files: SessionFiles | None
    other_histories: Sequence[History]
    place: Place
    thresholds: ThresholdsSource
    guards: Guards = NO_GUARDS


class Recorded(NamedTuple):
    read: int
    added: int
    still_running: int  # Agent Monitor's sessions, which are left out
    later_fields: list[str]  # the names of the fields that were copied without being understood


def record(request: RecordRequest, history: History) -> Recorded:
    """Everything is read before anything is stored, so one wrong input stores nothing."""
    thresholds = thresholds_from(request.thresholds).thresholds
    runs: list[Run] = request.files.read(thresholds, is_a_copy=True) if request.files else []
    runs = request.guards.with_stops_alone().applied_to(runs)
    still_running = 0
    for other in request.other_histories:
        copied = other.read_whole()
        finished = [run for run in copied if other.keeps_places or not run.is_running]
        runs += finished
        still_running += len(copied) - len(finished)
    added = WithLongNames(history, request.place.series).add(place_runs(runs, request.place))
    later_fields = {name for run in runs if isinstance(run, RunWithLaterFields) for name in run.later_fields}
    return Recorded(len(runs), added, still_running, sorted(later_fields))
