"""A history in one file of JSON lines."""

import os
import stat
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, BinaryIO

from ci_bench.core import size_limits
from ci_bench.core.errors import HistoryError, InputError
from ci_bench.core.files import (
    WRITE_ADVICE,
    CannotReplace,
    append_or_undo,
    line_too_long,
    open_bytes,
    write_atomically,
)
from ci_bench.core.run import Run
from ci_bench.history.ledger import Changes, unique_runs
from ci_bench.history.run_lines import LineDecoder, StoredLine, decode, encode, updated_line
from ci_bench.history.store import Added, History, Planner, Query, describe_os_error

if TYPE_CHECKING:
    from ci_bench.history.file_index import FileIndex

_LOCK_SECONDS = 300
_BLOCK_BYTES = 2**18
_MAX_BYTES_HELD = 8 * size_limits.MIB  # of lines; their runs take several times as much
_NO_ROW = -1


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
        with read_errors(self.name):
            if not self._is_large():
                return query.answer(unique_runs(run for _, _, run in self._held_lines()))
            if query == Query():  # an index would only read every line twice
                return query.answer(unique_runs(self.records()))

            from ci_bench.history.file_index import FileIndex  # it loads numpy

            with open_bytes(self.path) as file:
                self._forget_if_changed(os.fstat(file.fileno()))
                self._index = self._index or FileIndex(file, self.name, self._decode_lines(file))
                return self._index.read(file, query)

    def records(self) -> Iterator[Run]:
        with read_errors(self.name):
            can_be_read_again = self.path.is_file()  # unlike a pipe
            for _, _, run in self._stream_lines() if can_be_read_again else self._held_lines():
                yield run

    def _add(self, runs: Iterable[Run], planner: Planner) -> Added:
        """Takes the lock only after the last of the runs has arrived, so that a slow input holds up no other writer."""
        from tempfile import SpooledTemporaryFile

        from filelock import FileLock

        with _write_errors(self.name):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            target = self.path.resolve()
            with SpooledTemporaryFile(_MAX_BYTES_HELD, dir=str(target.parent)) as spool:  # /tmp may be memory
                pending = _PendingWrite(runs, planner, spool)
                with FileLock(f"{target}.lock", timeout=_LOCK_SECONDS):
                    added = pending.plan(self._lines_with_ids(pending.id_hashes))
                    self._forget()
                    _write(self.path, pending)
                    return added

    def _is_large(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size > _MAX_BYTES_HELD

    def _lines_with_ids(self, id_hashes: Collection[int]) -> Iterator[StoredLine]:
        with read_errors(self.name):
            if self._index and self._version == _file_version(self.path.stat()):
                with open_bytes(self.path) as file:
                    yield from self._index.lines_with_ids(file, id_hashes)
                return
            lines: Iterable[StoredLine] = self._stream_lines() if self._is_large() else self._held_lines()
            yield from ((start, end, run) for start, end, run in lines if hash(run.id) in id_hashes)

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


class _PendingWrite:
    """The runs to add, and the stored records with their ids. A million fit, as they wait in a temporary file.

    A row is a line of that file. The rows with one id are chained, from the last to the first.
    """

    def __init__(self, runs: Iterable[Run], planner: Planner, spool: IO[bytes]) -> None:
        self.edits: dict[int, Run | None] = {}  # by where the stored line starts; None removes it
        self.rows_to_add = array("q")
        self._planner, self._spool = planner, spool
        self._offsets = array("q", [0])  # of each row in the spool, and of its end
        self._previous_rows = array("q")
        self._stored_starts = array("q")  # for the stored records, which follow the incoming ones
        self._last_rows = {hash(id): _NO_ROW for id in planner.removed}  # by the id's hash, which is smaller
        for run in runs:
            self._chain(run)
        self._incoming = len(self._previous_rows)

    @property
    def id_hashes(self) -> Collection[int]:
        return self._last_rows.keys()

    @property
    def needs_rewrite(self) -> bool:
        """A line that a new one replaces can stay, since readers apply the ledger too. Other edits must be made."""
        return any(self.edits.values()) or bool(self._planner.removed)

    def plan(self, stored: Iterable[StoredLine]) -> Added:
        for start, _, run in stored:
            self._stored_starts.append(start)
            self._chain(run)
        added = Added()
        for row in self._last_rows.values():
            rows = []
            while row != _NO_ROW:
                rows.append(row)
                row = self._previous_rows[row]
            if len(rows) == 1 and rows[0] < self._incoming:  # the usual case, which needs no decoding
                self.rows_to_add.append(rows[0])
                added = Added(added.new + 1, added.replaced)
                continue
            by_id: dict[str, dict[int, Run]] = defaultdict(dict)  # two ids can share a hash
            for row in reversed(rows):
                run = decode(self._line(row))
                by_id[run.id][row] = run
            for records in by_id.values():
                added = added.plus(self._plan_id(records))
        return added

    def lines(self) -> Iterator[bytes]:
        return map(self._line, self.rows_to_add)

    def _plan_id(self, records: dict[int, Run]) -> Changes:
        stored_rows = [row for row in records if row >= self._incoming]
        incoming = [run for row, run in records.items() if row < self._incoming]
        changes = self._planner.plan([records[row] for row in stored_rows], incoming)
        for index, run in changes.edits.items():
            self.edits[self._stored_starts[stored_rows[index] - self._incoming]] = run
        self.rows_to_add.extend(map(self._append, changes.added))
        return changes

    def _chain(self, run: Run) -> None:
        self._previous_rows.append(self._last_rows.get(hash(run.id), _NO_ROW))
        self._last_rows[hash(run.id)] = self._append(run)

    def _append(self, run: Run) -> int:
        if self._spool.tell() != self._offsets[-1]:  # a needless seek would flush the buffer
            self._spool.seek(self._offsets[-1])
        self._offsets.append(self._offsets[-1] + self._spool.write(f"{encode(run)}\n".encode()))
        return len(self._offsets) - 2

    def _line(self, row: int) -> bytes:
        self._spool.seek(self._offsets[row])
        return self._spool.read(self._offsets[row + 1] - self._offsets[row])


def _write(path: Path, pending: _PendingWrite) -> None:
    """Applies a planned write. The caller holds the lock."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.draft")
    with suppress(OSError):
        draft.unlink()  # left by a writer that was killed

    # A kill can cut an append short. That stores nothing of a single run, but would store some of several.
    if pending.edits or len(pending.rows_to_add) > 1:
        try:
            write_atomically(path, chain(_edited_content(path, pending.edits), pending.lines()), draft.name)
            return
        except CannotReplace:
            if pending.needs_rewrite:
                raise
    if pending.rows_to_add:
        with path.open("a+b") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
            line_break = _missing_line_break(file.read(1))
        append_or_undo(path, chain([line_break], pending.lines()))


def _edited_content(path: Path, edits: dict[int, Run | None]) -> Iterator[bytes]:
    """Yields the file's content, with the edits applied and a final line break."""
    if not path.exists():
        return
    end, piece = 0, b""
    with path.open("rb") as file:
        for piece in _split_lines(file, str(path)) if edits else iter(lambda: file.read(size_limits.MIB), b""):
            start, end = end, end + len(piece)
            if start in edits:
                run = edits[start]
                piece = f"{updated_line(piece, run)}\n".encode() if run else b""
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
        message = f"{name}: the history cannot be written: {error.strerror or error}; {WRITE_ADVICE}"
        raise HistoryError(message, describe_os_error(error)) from error


@contextmanager
def read_errors(name: str) -> Iterator[None]:
    """Turns a file system error into a HistoryError, even one that `open_bytes` has wrapped in an InputError."""
    try:
        yield
    except (OSError, InputError) as error:
        reason = error if isinstance(error, OSError) else error.__cause__
        if not isinstance(reason, OSError):
            raise
        message = f"{name}: the history cannot be read: {reason.strerror}; check the path and its permissions"
        raise HistoryError(message, describe_os_error(reason)) from error
