"""A history in one file: JSON lines, or CSV to read only."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, BinaryIO

from ci_bench.core import size_limits
from ci_bench.core.errors import HistoryError, InputError
from ci_bench.core.files import (
    CannotReplace,
    append_or_undo,
    line_too_long,
    open_bytes,
    open_text,
    read_whole_text,
    write_atomically,
)
from ci_bench.core.run import Run, Status, deduplicate
from ci_bench.history.csv_runs import read_table
from ci_bench.history.run_lines import LineDecoder, StoredLine, decode, encode, updated_line
from ci_bench.history.store import History, Query, describe_os_error

if TYPE_CHECKING:
    from ci_bench.history.file_index import FileIndex

_LOCK_SECONDS = 300
_BLOCK_BYTES = 2**18
_MAX_BYTES_HELD = 8 * size_limits.MIB  # of lines; their runs take several times as much
_MAX_IDS_HELD = 100_000


class CsvHistory(History):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.path = path

    @cached_property
    def _runs(self) -> list[Run]:
        with _read_errors(self.name), open_text(self.path, errors="strict") as file:
            return deduplicate(read_table(read_whole_text(file, self.name), self.name))

    def _read(self, query: Query) -> list[Run]:
        return query.answer(self._runs)


class JsonlHistory(History):
    """Between reads it keeps a small file's runs, or a large file's index, for as long as the file is unchanged."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.path = path
        self._version: tuple[int, ...] | None = None  # of the file that the next two were read from
        self._held: list[StoredLine] | None = None
        self._index: FileIndex | None = None

    def __exit__(self, *exception: object) -> None:
        self._forget()

    def _read(self, query: Query) -> list[Run]:
        """Deduplicates the runs, since files that were joined by hand can hold one twice."""
        with _read_errors(self.name):
            if not self._is_large():
                return query.answer(deduplicate([run for _, _, run in self._held_lines()]))
            if query == Query(query.series, query.repository):  # an index would only read these lines twice
                wanted = [run for run in self.scan() if query.matches_job(run.series, run.repository)]
                return query.answer(deduplicate(wanted))

            from ci_bench.history.file_index import FileIndex  # it loads numpy

            with open_bytes(self.path) as file:
                self._forget_if_changed(os.fstat(file.fileno()))
                self._index = self._index or FileIndex(file, self.name, self._decode_lines(file))
                return self._index.read(file, query)

    def scan(self) -> Iterator[Run]:
        with _read_errors(self.name):
            can_be_read_again = self.path.is_file()  # unlike a pipe
            for _, _, run in self._stream_lines() if can_be_read_again else self._held_lines():
                yield run

    def _add(self, runs: Iterable[Run]) -> int:
        """Takes the lock only after the last of the runs has arrived, so that a slow input holds up no other writer."""
        from tempfile import SpooledTemporaryFile

        from filelock import FileLock

        with _write_errors(self.name):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            target = self.path.resolve()
            with SpooledTemporaryFile(_MAX_BYTES_HELD, dir=str(target.parent)) as spool:  # /tmp may be memory
                pending = _PendingRuns(runs, spool)
                with FileLock(f"{target}.lock", timeout=_LOCK_SECONDS):
                    updates = pending.drop_stored(self._lines_with_ids(pending.ids))
                    self._forget()
                    _write(self.path, pending, updates)
                    return len(pending.keys)

    def _is_large(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size > _MAX_BYTES_HELD

    def _lines_with_ids(self, ids: set[str]) -> Iterator[StoredLine]:
        """Yields the stored lines with one of the ids. If `ids` is over its limit, and so incomplete, yields all."""
        with _read_errors(self.name):
            lines: Iterable[StoredLine] = self._stream_lines() if self._is_large() else self._held_lines()
            if len(ids) > _MAX_IDS_HELD:
                yield from lines
            elif self._index and self._version == _file_version(self.path.stat()):
                with open_bytes(self.path) as file:
                    yield from self._index.lines_with_ids(file, ids)
            else:
                yield from ((start, end, run) for start, end, run in lines if run.id in ids)

    def _held_lines(self) -> list[StoredLine]:
        try:
            self._forget_if_changed(self.path.stat())
        except FileNotFoundError:
            self._forget()
            return []
        if self._held is None:
            self._held = list(self._stream_lines())
        return self._held

    def _forget_if_changed(self, status: os.stat_result) -> None:
        version = _file_version(status)
        if version != self._version:
            self._forget()
            self._version = version

    def _forget(self) -> None:
        self._version = self._held = self._index = None

    def _stream_lines(self) -> Iterator[StoredLine]:
        with open_bytes(self.path) as file:
            yield from self._decode_lines(file)

    def _decode_lines(self, file: BinaryIO) -> Iterator[StoredLine]:
        """Yields the lines that hold a run, and at the end warns of the damaged ones."""
        decoder, end = LineDecoder(self.name, may_be_foreign=True), 0
        for index, line in enumerate(_split_lines(file, self.name)):
            start, end = end, end + len(line)
            run = decoder.decode_line(line, index)
            if run is not None:
                yield start, end, run
        decoder.raise_if_foreign()
        problems = decoder.problems.items()
        self._skip_lines({index: f"{self.name}, line {index + 1}: {text}" for index, text in problems})


def _file_version(status: os.stat_result) -> tuple[int, ...]:
    """Returns a value that changes when the file does. A pipe's time is left out, since every write changes it."""
    return status.st_ino, status.st_size, status.st_mtime_ns if stat.S_ISREG(status.st_mode) else 0


def _split_lines(file: BinaryIO, name: str) -> Iterator[bytes]:
    """Yields the lines. Unlike the file's own iterator, it ends one at a lone CR too, and limits its length."""
    count, unfinished = 0, b""
    while block := file.read(max(_BLOCK_BYTES, len(unfinished) // 4)):
        *finished, unfinished = (unfinished + block).splitlines(keepends=True)
        if finished and len(finished[0]) > size_limits.LINE_CHARS:
            raise line_too_long(name, count + 1)
        yield from finished
        count += len(finished)
        if len(unfinished) > size_limits.LINE_CHARS:
            raise line_too_long(name, count + 1)
    if unfinished:
        yield unfinished


class _PendingRuns:
    """The runs to add, each once. Their lines wait in a temporary file, so that a million fit in memory."""

    def __init__(self, runs: Iterable[Run], spool: IO[bytes]) -> None:
        self.keys: set[int] = set()  # a key is smaller as a number
        self.ids: set[str] = set()  # keys are slow to compute, so only stored runs with these ids get one
        self._updates: dict[int, Run] = {}  # by key, for the runs that any record calls accepted or merged
        self._spool = spool
        for run in runs:
            key = int(run.key(), 16)
            if key not in self.keys:
                self.keys.add(key)
                spool.write(f"{key} {encode(run)}\n".encode())
            if len(self.ids) <= _MAX_IDS_HELD:
                self.ids.add(run.id)
            if run.accepted or run.merged:
                update = self._updates.get(key, run).updated_by(run)
                self._updates[key] = _shared_update(update.status, update.accepted, update.merged)

    def drop_stored(self, stored: Iterable[StoredLine]) -> dict[int, Run]:
        """Drops the runs that are stored already. Returns the updates to their lines, by where each line starts."""
        changes: dict[int, tuple[int, Run]] = {}
        for start, _, run in stored:
            key = int(run.key(), 16)
            self.keys.discard(key)
            changes.pop(key, None)  # only a run's last line is updated
            if key in self._updates and (updated := run.updated_by(self._updates[key])) != run:
                changes[key] = start, _shared_update(updated.status, updated.accepted, updated.merged)
        return dict(changes.values())

    def lines(self) -> Iterator[bytes]:
        self._spool.seek(0)
        for spooled in self._spool:
            digits, _, line = spooled.partition(b" ")
            key = int(digits)
            if key not in self.keys:
                continue
            if key in self._updates:
                first = decode(line)
                updated = first.updated_by(self._updates[key])
                if updated != first:
                    line = f"{encode(updated)}\n".encode()
            yield line


@cache
def _shared_update(status: Status | None, accepted: bool | None, merged: bool | None) -> Run:
    """Returns a Run with only the fields that `Run.updated_by` reads, so that many runs can share one object."""
    return Run(id="update", status=status, accepted=accepted, merged=merged)


def _write(path: Path, pending: _PendingRuns, updates: dict[int, Run]) -> None:
    """Adds the pending runs, and applies the updates, which are by line start. The caller holds the lock."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.draft")
    with suppress(OSError):
        draft.unlink()  # left by a writer that was killed

    # A kill can cut an append short. That stores nothing of a single run, but would store some of several.
    if updates or len(pending.keys) > 1:
        try:
            write_atomically(path, chain(_updated_content(path, updates), pending.lines()), draft.name)
            return
        except CannotReplace:
            if updates:
                raise
    if pending.keys:
        with path.open("a+b") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
            line_break = _missing_line_break(file.read(1))
        append_or_undo(path, chain([line_break], pending.lines()))


def _updated_content(path: Path, updates: dict[int, Run]) -> Iterator[bytes]:
    """Yields the file's content, with the updates applied and a final line break."""
    if not path.exists():
        return
    end, piece = 0, b""
    with path.open("rb") as file:
        for piece in _split_lines(file, str(path)) if updates else iter(lambda: file.read(size_limits.MIB), b""):
            start, end = end, end + len(piece)
            if start in updates:
                piece = f"{updated_line(piece, updates[start])}\n".encode()
            yield piece
    yield _missing_line_break(piece)


def _missing_line_break(text: bytes) -> bytes:
    """Returns a line break if the text lacks a final one. A torn last line would otherwise damage the next too."""
    return b"" if text[-1:] in (b"", b"\n") else b"\n"


@contextmanager
def _write_errors(name: str) -> Iterator[None]:
    from filelock import Timeout

    try:
        yield
    except Timeout as error:
        cause = "another writer kept the history locked"
        raise HistoryError(f"{name}: {cause} for {_LOCK_SECONDS} seconds; try again", cause) from error
    except OSError as error:
        message = f"{name}: the history cannot be written: {error.strerror or error}"
        raise HistoryError(message, describe_os_error(error)) from error


@contextmanager
def _read_errors(name: str) -> Iterator[None]:
    """Turns a file system error into a HistoryError, even one that `open_bytes` has wrapped in an InputError."""
    try:
        yield
    except (OSError, InputError) as error:
        reason = error if isinstance(error, OSError) else error.__cause__
        if not isinstance(reason, OSError):
            raise
        raise HistoryError(
            f"{name}: the history cannot be read: {reason.strerror}", describe_os_error(reason)
        ) from error
