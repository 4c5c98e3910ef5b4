"""`record`: adds runs to a history, without judging them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

from msgspec import Struct, field

from ci_bench.config.files import ThresholdsSource
from ci_bench.history.codec.later_fields import RunWithLaterFields
from ci_bench.history.long_names import WithLongNames
from ci_bench.history.protocol import History
from ci_bench.model.place import Place, names_another_repository, place_copies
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


class Recorded(Struct):
    read: int = 0
    added: int = 0
    still_running: int = 0  # Agent Monitor's sessions, which are left out
    later_fields: set[str] = field(default_factory=set)  # the names of those that were copied without being understood
    other_repositories: Counter[str] = field(default_factory=Counter)  # the runs that kept theirs, against the place's


def record(request: RecordRequest, history: History) -> Recorded:
    """Everything is read before anything is stored, so one wrong input stores nothing."""
    thresholds = thresholds_from(request.thresholds).thresholds
    result, place = Recorded(), request.place
    from_files: Iterable[list[Run]] = request.files.read_to_copy(thresholds) if request.files else []
    from_histories = []
    for other in request.other_histories:
        copied = other.read_whole()
        finished = [run for run in copied if other.keeps_places or not run.is_running]
        from_histories.append(finished)
        result.still_running += len(copied) - len(finished)

    def count_and_place(runs: list[Run]) -> list[Run]:
        result.read += len(runs)
        result.later_fields.update(*(run.later_fields for run in runs if isinstance(run, RunWithLaterFields)))
        result.other_repositories.update(run.scope for run in runs if names_another_repository(run, place))
        return place_copies(runs, place)

    batches = chain(map(request.guards.with_stops_alone().applied_to, from_files), from_histories)
    result.added = WithLongNames(history, place.series).add_batches(map(count_and_place, batches))
    return result
