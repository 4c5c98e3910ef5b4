"""Reads files, folders, globs and archives, together with related files, such as those of subagents."""

import logging
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from ci_bench.agents import AGENTS
from ci_bench.core import size_limits
from ci_bench.core.errors import ArchiveTooLarge, NoSession, NotASession, TruncatedFile, bugs_as_errors
from ci_bench.core.files import open_bytes
from ci_bench.core.progress import Progress, no_progress
from ci_bench.core.session import Session
from ci_bench.core.text import clean, code, counted
from ci_bench.history.run_lines import describe_torn_line, warn_of_skipped_lines
from ci_bench.parsing.archives import limit_weight
from ci_bench.parsing.paths import FileListing, UnpackedFile, expand, read_all, unpack
from ci_bench.parsing.reader import ReadOptions, SessionPart, Source
from ci_bench.parsing.records import NumberedRecord, mentions_spend
from ci_bench.parsing.values import format_field_names
from ci_bench.reading.file_parser import FileContent, FileParser
from ci_bench.reading.joining import JoinedItem, join_files
from ci_bench.reading.otel import is_protobuf

log = logging.getLogger(__name__)

_RECOGNISED = "in a recognised format; see the formats in docs/sources.md"
_SQLITE_MAGIC = b"SQLite format 3\0"
_MIN_PARALLEL_BYTES = 16 * size_limits.MIB  # in all files but the largest; one process reads less than this faster
_MAX_PROCESSES = 61  # Windows allows no more


class ReadResult(NamedTuple):
    items: list[JoinedItem]
    has_skipped_files: bool  # they hold no session
    may_lack_spend: bool  # some files, folders or lines could not be read, and may hold spend


class SkippedFile(NamedTuple):
    """A file that gave no session, and why."""

    source: Source
    error: NotASession
    may_hold_spend: bool


def read_files(
    arguments: Sequence[str], options: ReadOptions, workers: int = 1, progress: Progress = no_progress
) -> ReadResult:
    """Reads what the user typed. Raises NoSession if it holds none."""
    result = read_listing(expand(arguments), options, workers, progress)
    require_session(result, arguments)
    return result


def require_session(result: ReadResult, arguments: Sequence[str]) -> None:
    if not result.items:
        given = ", ".join(arguments[:3]) or "no path was given"
        kind = NotASession if result.may_lack_spend else NoSession
        raise kind(f"{given}: no session: none of the files is {_RECOGNISED}")


def read_listing(
    listing: FileListing, options: ReadOptions, workers: int = 1, progress: Progress = no_progress
) -> ReadResult:
    """Reads the listed files and then their related files, and logs whatever was left out."""
    sources = [Source(path, options, is_named) for path, is_named in listing.files.items()]
    seen = {os.path.realpath(path) for path in listing.files if path}
    files: list[FileContent] = []
    skipped: list[SkippedFile] = []
    while sources:
        new_files: list[FileContent] = []
        all_results = progress(_read_sources(sources, workers), len(sources), "Reading")
        for results, source in zip(all_results, sources, strict=True):
            parsed = [each for each in results if isinstance(each, FileContent)]
            unparsed = [each for each in results if isinstance(each, SkippedFile)]
            if source.is_named and not parsed:
                raise _named_file_error(source, unparsed)
            new_files += parsed
            if source.path not in options.lengths:
                skipped += unparsed
        files += new_files
        sources = [Source(path, options, is_named=False) for path in _find_related_files(new_files, seen)]

    for file in files:
        _warn_about_unread_parts(file)
    for name in listing.unreadable:
        log.warning("%s cannot be read, so any session there is left out; check its permissions", clean(name, 300))
    _log_skipped_files(skipped)
    skipped = _drop_attachments(skipped, files)
    with_spend = [each for each in skipped if each.may_hold_spend]
    for each in with_spend:
        log.warning("%s", each.error)
    may_lack_spend = bool(listing.unreadable or with_spend) or any(file.has_lost_runs for file in files)
    return ReadResult(join_files(files), len(skipped) > len(with_spend), may_lack_spend)


def _read_sources(sources: list[Source], workers: int) -> Iterator[list[FileContent | SkippedFile]]:
    if workers == 1 or not _should_parallelize(sources):
        yield from map(read_source, sources)
        return
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    context = get_context("spawn")  # forking is unsafe while the progress bar runs its thread
    with ProcessPoolExecutor(min(workers, len(sources), _MAX_PROCESSES), context) as pool:
        yield from pool.map(read_source, sources, chunksize=max(1, len(sources) // (workers * 16)))


def _should_parallelize(sources: list[Source]) -> bool:
    sizes = [source.path.stat().st_size for source in sources if source.path and source.path.is_file()]
    are_all_files = len(sizes) == len(sources)  # another process cannot read our standard input or a pipe
    return are_all_files and sum(sizes) - max(sizes) >= _MIN_PARALLEL_BYTES


def read_source(source: Source) -> list[FileContent | SkippedFile]:
    """Reads one file from disk. An archive gives a result for each member."""
    results: list[FileContent | SkippedFile] = []
    with bugs_as_errors(), open_bytes(source.path) as file:  # here, where a worker process still has the traceback
        try:
            for each in unpack(source, file):
                results.append(read_unpacked(each))
        except TruncatedFile as error:
            results.append(SkippedFile(source, error, may_hold_spend=True))
        except ArchiveTooLarge as error:
            return [SkippedFile(source, error, may_hold_spend=True)]
    return results


class _PackedFileParser(FileParser):
    """Limits what is held in memory at one time."""

    _records_released = 0

    def limit(self, pieces: Iterator[bytes], max_weight: int) -> Iterator[bytes]:
        name = self._source.name
        return limit_weight(
            pieces, max_weight, name, lambda: self._records_released, lambda: self._csv_buffer is not None
        )

    def add_records(self, records: Iterable[NumberedRecord]) -> None:
        for record in records:
            super().add_records([record])
            if self._readers or self._fallback.count % 200 == 0:  # records of no agent's format are kept for a while
                self._records_released += 1


def read_unpacked(file: UnpackedFile) -> FileContent | SkippedFile:
    source, start = file.source, next(file.pieces, b"")
    pieces: Iterator[bytes] = chain([start], file.pieces)
    try:
        parser = FileParser(source)
        if file.max_record_weight is not None:
            parser = _PackedFileParser(source)
            pieces = parser.limit(pieces, file.max_record_weight)
        if is_protobuf(start):
            from ci_bench.reading.otel.signals import protobuf_records

            parser.add_records(enumerate(protobuf_records(read_all(pieces, source.name), source.name), 1))
            return parser.finish()

        _reject_binary(start, source.name)
        remaining = source.options.lengths.get(source.path, sys.maxsize)
        for piece in pieces:
            parser.add(piece[:remaining])
            remaining -= len(piece)
            if remaining <= 0:
                break
        return parser.finish()
    except ArchiveTooLarge:
        raise
    except NotASession as error:
        text = start.replace(b"\0", b"").decode("latin-1")  # it may be UTF-16
        return SkippedFile(
            source, error, error.may_hold_spend or start.startswith(_SQLITE_MAGIC) or mentions_spend(text)
        )


def _reject_binary(start: bytes, name: str) -> None:
    if start.startswith(_SQLITE_MAGIC):
        advice = "; ".join(
            f"if it is {agent.title}'s, run `{agent.export_command}` and give that file"
            for agent in AGENTS
            if agent.export_command
        )
        raise NotASession(f"{name}: no session: it is an SQLite database; {advice}")
    if b"\0" in start.partition(b'{"')[0]:  # a crash can leave zeros in a log too, but not before its first record
        raise NotASession(f"{name}: no session: the file is binary or UTF-16; give a text file, saved as UTF-8")


def _named_file_error(source: Source, skipped: list[SkippedFile]) -> NotASession:
    """Returns the error for a file or archive that the user named, and that holds no session."""
    for each in skipped:
        if each.source.is_named or each.may_hold_spend:
            return each.error
    return NotASession(f"{source.name}: no session: no file in the archive is {_RECOGNISED}")


def _find_related_files(files: list[FileContent], seen: set[str]) -> Iterator[Path]:
    """Yields the related files whose real paths are not in `seen`, and adds them to it."""
    parts_by_kind: dict[type[SessionPart], dict[Path, SessionPart]] = defaultdict(dict)
    for file in files:
        path, first = file.source.path, file.contents[0]
        if path and isinstance(first, SessionPart) and not file.source.is_in_archive:  # an archive is read whole anyway
            parts_by_kind[type(first)][path] = first

    def is_read(path: Path) -> bool:
        return os.path.realpath(path) in seen

    for kind, parts in parts_by_kind.items():
        for path in kind.find_all_related_files(parts, is_read):
            if not is_read(path):
                seen.add(os.path.realpath(path))
                yield path


def _warn_about_unread_parts(file: FileContent) -> None:
    name = file.source.name
    warn_of_skipped_lines(name, [describe_torn_line(name, line) for line in file.skipped_lines])
    sessions = (each.session if isinstance(each, SessionPart) else each for each in file.contents)
    fields = {field for each in sessions if isinstance(each, Session) for field in each.unread_fields}
    if not fields:
        return
    advice = "If they are extra spend, write them to a separate log, as docs/own-agent.md describes"
    if file.format == "steps":
        advice = "To count a field, map it under `fields` in thresholds.yaml, as in `fields: {tokens_in: usage.prompt}`"
    log.warning("%s has figures that were not read: %s. %s", clean(name, 300), format_field_names(fields), advice)


def _log_skipped_files(skipped: list[SkippedFile]) -> None:
    if skipped:
        names = [code(Path(each.source.name).name) for each in skipped]
        more = ", …" if len(names) > 5 else ""
        log.info("Skipped %s with no session: %s%s", counted(len(names), "file"), ", ".join(names[:5]), more)


def _drop_attachments(skipped: list[SkippedFile], files: list[FileContent]) -> list[SkippedFile]:
    """Drops the files, such as saved tool outputs, that lie beside a session in a folder of the same name."""
    session_files = {file.source.name for file in files}

    def is_attachment(path: Path) -> bool:
        return path.suffix != ".jsonl" and any(f"{folder}.jsonl" in session_files for folder in path.parents)

    return [each for each in skipped if not is_attachment(Path(each.source.name))]
