"""Reads whole files, folders and globs, with the subagent files that belong to them."""

import logging
import os
from collections.abc import Iterator, Sequence
from functools import partial

from ci_bench import size_limits
from ci_bench.errors import CutOff, NoSession, NotASession, bugs_as_errors
from ci_bench.history.codec.lines import not_a_record, warn_of_skipped_lines
from ci_bench.progress import Progress, silent
from ci_bench.readers.feed import Feed, FileContent
from ci_bench.readers.format import Part, ReadOptions, Source
from ci_bench.readers.joining import Item, join_files
from ci_bench.readers.paths import expand
from ci_bench.text.escape import code
from ci_bench.text.files import open_bytes
from ci_bench.text.phrases import counted

log = logging.getLogger(__name__)
_PIECE_BYTES = 64 * 1024
_WORTH_PROCESSES = 16 * size_limits.MIB
_MOST_PROCESSES = 61  # Windows allows no more


def read_files(
    arguments: Sequence[str], options: ReadOptions, workers: int = 1, progress: Progress = silent
) -> list[Item]:
    sources = [Source(path, options, is_named) for path, is_named in expand(arguments).items()]
    files = list(_read_with_subagents(sources, workers, progress))
    for file in files:
        name = file.source.name
        warn_of_skipped_lines(name, [not_a_record(name, line) for line in file.skipped_lines])
    items = join_files(files)
    if not items:
        given = ", ".join(arguments[:3]) or "no path was given"
        raise NoSession(f"{given}: no session: no file there is in a recognised format")
    return items


def read_file(source: Source) -> FileContent:
    feed = Feed(source)
    with open_bytes(source.path) as file:
        for piece in iter(partial(file.read, _PIECE_BYTES), b""):
            feed.add(piece)
    return feed.finish()


def _read_with_subagents(sources: list[Source], workers: int, progress: Progress) -> Iterator[FileContent]:
    """A file that holds no session is an error if it was named, and is skipped if it only lay in a folder."""
    seen = {os.path.realpath(source.path) for source in sources if source.path}
    skipped: list[str] = []
    while sources:
        subagents: list[Source] = []
        results = progress(_read_each(sources, workers), len(sources), "Reading")
        for result, source in zip(results, sources, strict=True):
            if isinstance(result, FileContent):
                yield result
                subagents += _unseen_subagents(result, seen)
                continue
            if source.is_named:
                raise result
            if isinstance(result, CutOff):
                log.warning("%s", result)
            skipped.append(code(source.path.name if source.path else source.name))
        sources = subagents
    if skipped:
        more = ", …" if len(skipped) > 5 else ""
        log.info("Skipped %s with no session: %s%s", counted(len(skipped), "file"), ", ".join(skipped[:5]), more)


def _unseen_subagents(file: FileContent, seen: set[str]) -> Iterator[Source]:
    part = file.contents[0]
    if not isinstance(part, Part) or file.source.path is None:
        return
    for path in part.subagent_files(file.source.path):
        if os.path.realpath(path) not in seen:
            seen.add(os.path.realpath(path))
            yield Source(path, file.source.options, is_named=False)


def _read_each(sources: list[Source], workers: int) -> Iterator[FileContent | NotASession]:
    if workers == 1 or not _is_worth_processes(sources):
        yield from map(_read_or_decline, sources)
        return
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    spawning = get_context("spawn")  # forking is unsafe while the progress bar runs its thread
    with ProcessPoolExecutor(min(workers, len(sources), _MOST_PROCESSES), spawning) as pool:
        yield from pool.map(_read_or_decline, sources, chunksize=max(1, len(sources) // (workers * 16)))


def _is_worth_processes(sources: list[Source]) -> bool:
    sizes = [source.path.stat().st_size for source in sources if source.path and source.path.is_file()]
    are_all_files = len(sizes) == len(sources)  # another process cannot read our standard input or a pipe
    return are_all_files and sum(sizes) - max(sizes) >= _WORTH_PROCESSES


def _read_or_decline(source: Source) -> FileContent | NotASession:
    try:
        with bugs_as_errors():  # here, where a worker process still has the traceback
            return read_file(source)
    except NotASession as error:
        return error
