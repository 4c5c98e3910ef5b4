"""`record`: adds runs to a history, without judging them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from itertools import chain

from msgspec import Struct, field

from ci_bench.config.thresholds import Thresholds
from ci_bench.core import size_limits
from ci_bench.core.errors import InputError
from ci_bench.core.files import open_bytes
from ci_bench.core.place import Place, names_another_repository, place_copies
from ci_bench.core.run import Run, future_dates
from ci_bench.core.text import code
from ci_bench.history.run_lines import describe_torn_line, warn_of_skipped_lines
from ci_bench.history.store import History, Query
from ci_bench.parsing.archives import limit_weight
from ci_bench.parsing.paths import UnpackedFile, expand, unpack
from ci_bench.parsing.reader import FileDamage, ReadOptions, Source
from ci_bench.parsing.records import NumberedRecord, RecordSplitter
from ci_bench.parsing.values import Record
from ci_bench.reading.file_parser import RUNS, CheckedReader, FileParser
from ci_bench.reading.files import read_listing, require_session
from ci_bench.reading.guard_records import GuardRecords
from ci_bench.reading.joining import JoinedItem
from ci_bench.reading.recorded_before import reconcile
from ci_bench.reading.resumed import subtract_stored_runs
from ci_bench.reading.sources import SessionFiles

_MAX_BYTES_HELD = 4 * size_limits.MIB  # a larger file of Run lines is streamed


class RecordResult(Struct):
    read: int = 0
    added: int = 0
    replaced: int = 0
    still_running: int = 0  # Agent Monitor's sessions, which are left out
    other_repositories: Counter[str] = field(default_factory=Counter)  # runs that name another than `--repository`


def record(
    history: History,
    files: SessionFiles | None,
    other_histories: Sequence[History],
    *,
    place: Place,
    thresholds: Thresholds,
    guards: GuardRecords,
    replace: bool | None = None,
) -> RecordResult:
    """Everything is read before anything is stored, so one wrong input stores nothing."""
    result = RecordResult()
    from_files = map(guards.with_only_stops().applied_to, _read_batches(files, thresholds) if files else [])
    from_histories = []
    for other in other_histories:
        copied = other.read(Query())
        finished = [run for run in copied if other.has_places or not run.is_running]
        from_histories.append(finished)
        result.still_running += len(copied) - len(finished)

    now, prices = datetime.now(UTC), thresholds.prices

    def placed(runs: list[Run]) -> list[Run]:
        result.read += len(runs)
        result.other_repositories.update(run.scope for run in runs if names_another_repository(run, place))
        new_spend = [run if run.recorded_at else subtract_stored_runs(run, history, prices) for run in runs]
        return place_copies(new_spend, place, now)

    history.register_series(place.series)
    first = next(from_files, [])
    first, replaced = reconcile(
        placed(first),
        history,
        place,
        replace=replace,
        copies={index for index, run in enumerate(first) if run.recorded_at},
        log_ids=cache(lambda: _find_log_ids(files, thresholds) if files else ()),
    )
    runs = chain(first, chain.from_iterable(map(placed, chain(from_files, from_histories))))
    result.added, result.replaced = history.add(runs, replaced, thresholds.earlier_names)
    return result


def _read_batches(files: SessionFiles, thresholds: Thresholds) -> Iterator[list[Run]]:
    """Reads most files now, as the first batch. Large files of Run lines follow lazily.

    Unlike a check, this adds no notes about skipped files, so a copied Run line stays as it was.
    """
    options = ReadOptions(files.format, thresholds.fields)
    listing = expand(files.paths)
    sources = (Source(path, options, is_named) for path, is_named in listing.files.items())
    large = list(filter(_is_large_file_of_runs, sources))
    for source in large:
        del listing.files[source.path]
    read = read_listing(listing, options, files.workers, files.progress)
    if not large:
        require_session(read, files.paths)
    batches = chain([read.items], *map(_stream_runs, large))
    return (_refuse_future_dates(files.to_runs(items, thresholds)) for items in batches)


def _find_log_ids(files: SessionFiles, thresholds: Thresholds) -> set[str]:
    """Reads the files once more, which a pipe does not allow."""
    from ci_bench.reading.log_runs import earlier_ids

    ids: set[str] = set()
    for path in expand(files.paths).files:
        if path and path.is_file():
            with suppress(InputError), open_bytes(path) as file:  # the first reading has reported any error
                for each in unpack(Source(path, ReadOptions(None, thresholds.fields)), file):
                    with suppress(InputError):
                        ids.update(earlier_ids(_split_records(each), each.source))
    return ids


def _split_records(file: UnpackedFile) -> Iterator[Record]:
    splitter, pieces, count = RecordSplitter(file.source.name), file.pieces, 0
    if file.max_record_weight is not None:
        pieces = limit_weight(pieces, file.max_record_weight, file.source.name, lambda: count)
    for piece in pieces:
        for _, record in splitter.add(piece):
            count += 1
            yield record
    yield from (record for _, record in splitter.add(b"", is_last=True))


def _refuse_future_dates(runs: list[Run]) -> list[Run]:
    for run in runs:
        for name in future_dates(run):
            when = f"{getattr(run, name):%Y-%m-%d}"
            raise InputError(f"run {code(run.id)}: `{name}` is {when}, which is in the future; correct the date")
    return runs


def _is_large_file_of_runs(source: Source) -> bool:
    """False for a file that cannot be read, since the usual reading reports that."""
    if not (source.path and source.path.is_file() and source.path.stat().st_size > _MAX_BYTES_HELD):
        return False
    with suppress(InputError), open_bytes(source.path) as file:
        for each in unpack(source, file):
            parser = FileParser(each.source)
            parser.add(next(each.pieces, b""))
            start = parser.so_far()
            return not each.source.is_in_archive and start is not None and start.format == RUNS.name
    return False


def _stream_runs(source: Source) -> Iterator[list[JoinedItem]]:
    """Yields a file's runs in batches, with the same warnings and errors as if it were read whole."""
    splitter = RecordSplitter(source.name)
    damage = splitter.scanner.damage
    with open_bytes(source.path) as file:
        for each in unpack(source, file):
            for piece in each.pieces:
                yield _parse_runs(splitter.add(piece), source)
    yield _parse_runs(splitter.add(b"", is_last=True), source)
    damage.raise_on_typo(source)
    warn_of_skipped_lines(source.name, [describe_torn_line(source.name, line) for line in damage.skipped_lines])


def _parse_runs(records: Iterable[NumberedRecord], source: Source) -> list[JoinedItem]:
    reader = CheckedReader(RUNS, source)
    for line, fields in records:
        reader.add(line, fields)
    return [JoinedItem(run, None) for run in reader.contents(FileDamage()) if isinstance(run, Run)]
