"""Reads whole files, folders and globs, with the subagent files that belong to them."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ci_bench import size_limits
from ci_bench.errors import NoSession, NotASession, bugs_as_errors
from ci_bench.history.codec.lines import not_a_record, warn_of_skipped_lines
from ci_bench.progress import Progress, silent
from ci_bench.readers.feed import Feed, FileContent
from ci_bench.readers.format import Part, ReadOptions, Source
from ci_bench.readers.joining import Item, join_files
from ci_bench.readers.paths import Listing, expand
from ci_bench.readers.skipping import Skip, kind_of_skip
from ci_bench.text.escape import clean, code
from ci_bench.text.files import open_bytes
from ci_bench.text.phrases import counted

log = logging.getLogger(__name__)
_PIECE_BYTES = 64 * 1024
_WORTH_PROCESSES = 16 * size_limits.MIB
_MOST_PROCESSES = 61  # Windows allows no more


class Read(NamedTuple):
    items: list[Item]
    has_skipped: bool  # files that hold no session
    has_unread: bool  # files, folders or lines that may hold spend


def read_files(arguments: Sequence[str], options: ReadOptions, workers: int = 1, progress: Progress = silent) -> Read:
    read = read_listing(expand(arguments), options, workers, progress)
    if not read.items:
        given = ", ".join(arguments[:3]) or "no path was given"
        kind = NotASession if read.has_unread else NoSession
        raise kind(f"{given}: no session: no file there is in a recognised format")
    return read


def read_listing(listing: Listing, options: ReadOptions, workers: int = 1, progress: Progress = silent) -> Read:
    sources = [Source(path, options, is_named) for path, is_named in listing.files.items()]
    files, declined = _read_with_subagents(sources, workers, progress)
    for file in files:
        name = file.source.name
        warn_of_skipped_lines(name, [not_a_record(name, line) for line in file.skipped_lines])
    for name in listing.unreadable:
        log.warning("%s cannot be read, so any session there is left out", clean(name, 300))
    skips = _report_skips(declined, files)
    has_unread = bool(listing.unreadable) or "may hold spend" in skips or any(file.has_lost_runs for file in files)
    return Read(join_files(files), "no session" in skips, has_unread)


def read_file(source: Source) -> FileContent:
    feed = Feed(source)
    left = source.options.lengths.get(source.path, sys.maxsize)
    with open_bytes(source.path) as file:
        while piece := file.read(min(_PIECE_BYTES, left)):
            feed.add(piece)
            left -= len(piece)
    return feed.finish()


def _read_with_subagents(
    sources: list[Source], workers: int, progress: Progress
) -> tuple[list[FileContent], dict[Path, NotASession]]:
    """A file that holds no session is an error if it was named, and is declined if it only lay in a folder."""
    seen = {os.path.realpath(source.path) for source in sources if source.path}
    files, declined = [], {}
    while sources:
        subagents: list[Source] = []
        results = progress(_read_each(sources, workers), len(sources), "Reading")
        for result, source in zip(results, sources, strict=True):
            if isinstance(result, FileContent):
                files.append(result)
                subagents += _unseen_subagents(result, seen)
            elif source.is_named or source.path is None:
                raise result
            elif source.path not in source.options.lengths:
                declined[source.path] = result
        sources = subagents
    return files, declined


def _report_skips(declined: dict[Path, NotASession], files: list[FileContent]) -> set[Skip]:
    session_files = {file.source.path for file in files if file.source.path}
    kinds = {path: kind_of_skip(path, error, session_files) for path, error in declined.items()}
    for path, kind in kinds.items():
        if kind == "may hold spend":
            log.warning("%s", declined[path])
    if declined:
        names = [code(path.name) for path in declined]
        more = ", …" if len(names) > 5 else ""
        log.info("Skipped %s with no session: %s%s", counted(len(names), "file"), ", ".join(names[:5]), more)
    return set(kinds.values())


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
