"""Reads whole files, folders and globs, with the subagent files that belong to them."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ci_bench import size_limits
from ci_bench.errors import NoSession, NotASession
from ci_bench.history.codec.lines import not_a_record, warn_of_skipped_lines
from ci_bench.progress import Progress, silent
from ci_bench.readers.feed import FileContent
from ci_bench.readers.format import Part, ReadOptions, Source
from ci_bench.readers.joining import Item, join_files
from ci_bench.readers.one_file import Declined, read_or_decline
from ci_bench.readers.paths import Listing, expand
from ci_bench.readers.unread import advice_on_unread, named
from ci_bench.text.escape import clean, code
from ci_bench.text.phrases import counted

log = logging.getLogger(__name__)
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
