"""Reads whole files, folders and globs, with the subagent files that belong to them.

Reads one file from disk. That may be an archive of several.
"""

import logging
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from ci_bench.core import size_limits
from ci_bench.core.errors import CutOff, NoSession, NotASession, TooMuchPacked, bugs_as_errors
from ci_bench.core.files import document_too_large, open_bytes
from ci_bench.core.progress import Progress, silent
from ci_bench.core.text import clean, code, counted
from ci_bench.history.run_lines import not_a_record, warn_of_skipped_lines
from ci_bench.parsing.archives import Unpacked, unpack
from ci_bench.parsing.paths import Listing, expand
from ci_bench.parsing.reader import Part, ReadOptions, Source
from ci_bench.parsing.unread import advice_on_unread, named, shows_a_figure
from ci_bench.reading.feed import Feed, FileContent
from ci_bench.reading.joining import Item, join_files
from ci_bench.reading.otel import is_protobuf

log = logging.getLogger(__name__)

_DATABASE = b"SQLite format 3\0"


class Declined(NamedTuple):
    source: Source
    error: NotASession
    may_hold_spend: bool


def read_or_decline(source: Source) -> list[FileContent | Declined]:
    results: list[FileContent | Declined] = []
    with bugs_as_errors(), open_bytes(source.path) as file:  # here, where a worker process still has the traceback
        try:
            for each in unpack(source, file):
                results.append(read_unpacked(each))
        except CutOff as error:
            results.append(Declined(source, error, may_hold_spend=True))
        except TooMuchPacked as error:
            return [Declined(source, error, may_hold_spend=True)]
    return results


def read_unpacked(file: Unpacked) -> FileContent | Declined:
    start = next(file.pieces, b"")
    try:
        return _read(file.source, start, chain([start], file.pieces))
    except TooMuchPacked:
        raise
    except NotASession as error:
        as_if_ascii = start.replace(b"\0", b"").decode("latin-1")  # it may be UTF-16
        may_hold_spend = error.may_hold_spend or start.startswith(_DATABASE) or shows_a_figure(as_if_ascii)
        return Declined(file.source, error, may_hold_spend)


def _read(source: Source, start: bytes, pieces: Iterator[bytes]) -> FileContent:
    feed = Feed(source)
    if is_protobuf(start):
        from ci_bench.reading.otel import protobuf

        feed.add_records(protobuf.records_of(_whole(pieces, source.name), source.name))
        return feed.finish()

    _refuse_binary(start, source.name)
    left = source.options.lengths.get(source.path, sys.maxsize)
    for piece in pieces:
        feed.add(piece[:left])
        left -= len(piece)
        if left <= 0:
            break
    return feed.finish()


def _refuse_binary(start: bytes, name: str) -> None:
    """A crash can leave zeros in a log too, but not before its first record."""
    if start.startswith(_DATABASE):
        advice = "for opencode's, save the session with `opencode export SESSION > session.json` and give that"
        raise NotASession(f"{name}: no session: it is an SQLite database; {advice}")
    before_any_record = start.partition(b'{"')[0]
    if b"\0" in before_any_record:
        raise NotASession(f"{name}: no session: the file is binary or UTF-16, not UTF-8 text")


def _whole(pieces: Iterator[bytes], name: str) -> bytes:
    data = bytearray()
    for piece in pieces:
        data += piece
        if len(data) > size_limits.DOCUMENT_CHARS:
            raise document_too_large(name)
    return bytes(data)


_WORTH_PROCESSES = 16 * size_limits.MIB
_MOST_PROCESSES = 61  # Windows allows no more


class Read(NamedTuple):
    items: list[Item]
    has_skipped: bool  # files that hold no session
    has_unread: bool  # files, folders or lines that may hold spend


def read_files(arguments: Sequence[str], options: ReadOptions, workers: int = 1, progress: Progress = silent) -> Read:
    read = read_listing(expand(arguments), options, workers, progress)
    require_a_session(read, arguments)
    return read


def require_a_session(read: Read, arguments: Sequence[str]) -> None:
    if not read.items:
        given = ", ".join(arguments[:3]) or "no path was given"
        kind = NotASession if read.has_unread else NoSession
        raise kind(f"{given}: no session: no file there is in a recognised format")


def read_listing(listing: Listing, options: ReadOptions, workers: int = 1, progress: Progress = silent) -> Read:
    sources = [Source(path, options, is_named) for path, is_named in listing.files.items()]
    files, declined = _read_with_subagents(sources, workers, progress)
    for file in files:
        _warn_of_what_is_unread(file)
    for name in listing.unreadable:
        log.warning("%s cannot be read, so any session there is left out", clean(name, 300))
    _log_skips(declined)

    unexpected = _without_attachments(declined, files)
    missed = [each for each in unexpected if each.may_hold_spend]
    for each in missed:
        log.warning("%s", each.error)
    has_unread = bool(listing.unreadable or missed) or any(file.has_lost_runs for file in files)
    return Read(join_files(files), len(unexpected) > len(missed), has_unread)


def _read_with_subagents(
    sources: list[Source], workers: int, progress: Progress
) -> tuple[list[FileContent], list[Declined]]:
    seen = {os.path.realpath(source.path) for source in sources if source.path}
    files: list[FileContent] = []
    declined: list[Declined] = []
    while sources:
        new_files: list[FileContent] = []
        each_sources_results = progress(_read_each(sources, workers), len(sources), "Reading")
        for results, source in zip(each_sources_results, sources, strict=True):
            _require_a_session_if_named(source, results)
            new_files += [each for each in results if isinstance(each, FileContent)]
            if source.path not in source.options.lengths:
                declined += [each for each in results if isinstance(each, Declined)]
        files += new_files
        sources = [Source(path, sources[0].options, is_named=False) for path in _unseen_subagents(new_files, seen)]
    return files, declined


def _require_a_session_if_named(source: Source, results: list[FileContent | Declined]) -> None:
    declined = [each for each in results if isinstance(each, Declined)]
    if not source.is_named or len(declined) < len(results):
        return
    for each in declined:
        if each.source.is_named or each.may_hold_spend:
            raise each.error
    raise NotASession(f"{source.name}: no session: no file in the archive is in a recognised format")


def _warn_of_what_is_unread(file: FileContent) -> None:
    name = file.source.name
    warn_of_skipped_lines(name, [not_a_record(name, line) for line in file.skipped_lines])
    fields = {field for session in file.sessions for field in session.unread_fields}
    if fields:
        log.warning("%s: not read: %s. %s", clean(name, 300), named(fields), advice_on_unread(file.format))


def _log_skips(declined: list[Declined]) -> None:
    if declined:
        names = [code(Path(each.source.name).name) for each in declined]
        more = ", …" if len(names) > 5 else ""
        log.info("Skipped %s with no session: %s%s", counted(len(names), "file"), ", ".join(names[:5]), more)


def _without_attachments(declined: list[Declined], files: list[FileContent]) -> list[Declined]:
    """Claude Code keeps notes and tool outputs beside a session, in a folder of the same name."""
    session_files = {file.source.name for file in files}

    def is_attachment(path: Path) -> bool:
        return path.suffix != ".jsonl" and any(f"{folder}.jsonl" in session_files for folder in path.parents)

    return [each for each in declined if not is_attachment(Path(each.source.name))]


def _unseen_subagents(files: list[FileContent], seen: set[str]) -> Iterator[Path]:
    parts_by_kind: dict[type[Part], dict[Path, Part]] = defaultdict(dict)
    for file in files:
        path, first = file.source.path, file.contents[0]
        if path and isinstance(first, Part) and not file.source.is_in_an_archive:  # an archive is read whole anyway
            parts_by_kind[type(first)][path] = first

    def is_read(path: Path) -> bool:
        return os.path.realpath(path) in seen

    for kind, parts in parts_by_kind.items():
        for path in kind.related_files(parts, is_read):
            if not is_read(path):
                seen.add(os.path.realpath(path))
                yield path


def _read_each(sources: list[Source], workers: int) -> Iterator[list[FileContent | Declined]]:
    if workers == 1 or not _is_worth_processes(sources):
        yield from map(read_or_decline, sources)
        return
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    spawning = get_context("spawn")  # forking is unsafe while the progress bar runs its thread
    with ProcessPoolExecutor(min(workers, len(sources), _MOST_PROCESSES), spawning) as pool:
        yield from pool.map(read_or_decline, sources, chunksize=max(1, len(sources) // (workers * 16)))


def _is_worth_processes(sources: list[Source]) -> bool:
    sizes = [source.path.stat().st_size for source in sources if source.path and source.path.is_file()]
    are_all_files = len(sizes) == len(sources)  # another process cannot read our standard input or a pipe
    return are_all_files and sum(sizes) - max(sizes) >= _WORTH_PROCESSES
