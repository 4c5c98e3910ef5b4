"""Reads a large file of Run lines a batch at a time, for a caller that cannot hold all of its runs."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from ci_bench.core import size_limits
from ci_bench.core.errors import InputError
from ci_bench.core.files import open_bytes
from ci_bench.core.run import Run
from ci_bench.history.run_lines import not_a_record, warn_of_skipped_lines
from ci_bench.parsing.archives import unpack
from ci_bench.parsing.reader import Damage, Source
from ci_bench.parsing.records import Numbered, Splitter
from ci_bench.reading.feed import Feed, Reading
from ci_bench.reading.formats import RUNS
from ci_bench.reading.joining import Item

_LARGE_BYTES = 4 * size_limits.MIB


def is_a_large_file_of_runs(source: Source) -> bool:
    """What is wrong with a file is left for its reading to say."""
    if not (source.path and source.path.is_file() and source.path.stat().st_size > _LARGE_BYTES):
        return False
    with suppress(InputError), open_bytes(source.path) as file:
        for each in unpack(source, file):
            feed = Feed(each.source)
            feed.add(next(each.pieces, b""))
            start = feed.so_far()
            return not each.source.is_in_an_archive and start is not None and start.format == RUNS.name
    return False


def batches_in(source: Source) -> Iterator[list[Item]]:
    """The runs, warnings and errors are those of reading the file whole."""
    splitter = Splitter(source.name)
    damage = splitter.scanner.damage
    with open_bytes(source.path) as file:
        for each in unpack(source, file):
            for piece in each.pieces:
                yield _items_of(splitter.add(piece), source)
    yield _items_of(splitter.add(b"", is_last=True), source)
    damage.refuse_typos(source)
    skipped_lines = sorted(damage.broken_lines + damage.text_lines)
    warn_of_skipped_lines(source.name, [not_a_record(source.name, line) for line in skipped_lines])


def _items_of(records: Iterable[Numbered], source: Source) -> list[Item]:
    reading = Reading(RUNS, source)
    for line, record in records:
        reading.add(line, record)
    return [Item(run, None) for run in reading.contents(Damage()) if isinstance(run, Run)]
