"""`record`: adds runs to a history, without judging them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from msgspec import Struct, field

from ci_bench.config.finding import resolve_thresholds
from ci_bench.config.loading import ThresholdsSource
from ci_bench.core.place import Place, names_another_repository, place_copies
from ci_bench.core.run import Run
from ci_bench.core.text import code, counted, first_names
from ci_bench.history.aliases import WithLongNames
from ci_bench.history.run_lines import RunWithLaterFields
from ci_bench.history.store import History
from ci_bench.reading.guard_records import NO_GUARDS, Guards
from ci_bench.reading.sources import SessionFiles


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
    thresholds = resolve_thresholds(request.thresholds).thresholds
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


def recorded(read: int, added: int, history_name: str) -> str:
    sentence = f"Recorded {counted(added, 'new run')} in {history_name}"
    if added < read:
        return f"{sentence} ({read - added:,} already there)"
    return sentence


def copied_unknown_fields(names: list[str]) -> str:
    return f"Copied as they are, since this release does not know them: {', '.join(map(code, names[:20]))}"


def kept_their_repositories(counts: Mapping[str, int]) -> str:
    """`counts` are of runs, by repository."""
    runs = counted(sum(counts.values()), "run")
    return f"Kept the repository of {runs} ({first_names(counts)}): `--repository` is only for runs that name none"


def left_out_as_running(count: int) -> str:
    return f"Left out: {counted(count, 'session')} still running"
