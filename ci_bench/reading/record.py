"""`record`: adds runs to a history, without judging them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from msgspec import Struct, field

from ci_bench.config.files import ThresholdsSource
from ci_bench.config.finding import resolve_thresholds
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.place import Place, names_another_repository, place_copies
from ci_bench.core.run import Run
from ci_bench.core.text import counted, first_names
from ci_bench.history.aliases import WithLongNames
from ci_bench.history.store import History, Query
from ci_bench.parsing import paths
from ci_bench.parsing.reader import ReadOptions, Source
from ci_bench.reading.files import read_listing, require_a_session
from ci_bench.reading.guard_records import NO_GUARDS, Guards
from ci_bench.reading.run_batches import batches_in, is_a_large_file_of_runs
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
    other_repositories: Counter[str] = field(default_factory=Counter)  # the runs that kept theirs, against the place's


def record(request: RecordRequest, history: History) -> Recorded:
    """Everything is read before anything is stored, so one wrong input stores nothing."""
    thresholds = resolve_thresholds(request.thresholds).thresholds
    result, place = Recorded(), request.place
    from_files: Iterable[list[Run]] = _read_to_copy(request.files, thresholds) if request.files else []
    from_histories = []
    for other in request.other_histories:
        copied = other.read(Query())
        finished = [run for run in copied if other.keeps_places or not run.is_running]
        from_histories.append(finished)
        result.still_running += len(copied) - len(finished)

    def count_and_place(runs: list[Run]) -> list[Run]:
        result.read += len(runs)
        result.other_repositories.update(run.scope for run in runs if names_another_repository(run, place))
        return place_copies(runs, place)

    batches = chain(map(request.guards.with_stops_alone().applied_to, from_files), from_histories)
    result.added = WithLongNames(history, place.series).add_batches(map(count_and_place, batches))
    return result


def _read_to_copy(files: SessionFiles, thresholds: Thresholds) -> Iterator[list[Run]]:
    """A copy of a Run line gains no notes.

    Large files of Run lines come last, and are read as their batches are taken. All else is read at once.
    """
    options = ReadOptions(files.format, thresholds.fields)
    listing = paths.expand(files.paths)
    sources = (Source(path, options, is_named) for path, is_named in listing.files.items())
    large = list(filter(is_a_large_file_of_runs, sources))
    for source in large:
        del listing.files[source.path]
    read = read_listing(listing, options, files.workers, files.progress)
    if not large:
        require_a_session(read, files.paths)
    return (files.runs_from(items, thresholds) for items in chain([read.items], *map(batches_in, large)))


def recorded(read: int, added: int, history_name: str) -> str:
    sentence = f"Recorded {counted(added, 'new run')} in {history_name}"
    if added < read:
        return f"{sentence} ({read - added:,} already there)"
    return sentence


def kept_their_repositories(counts: Mapping[str, int]) -> str:
    """`counts` are of runs, by repository."""
    runs = counted(sum(counts.values()), "run")
    return f"Kept the repository of {runs} ({first_names(counts)}): `--repository` is only for runs that name none"


def left_out_as_running(count: int) -> str:
    return f"Left out: {counted(count, 'session')} still running"
