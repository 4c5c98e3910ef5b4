"""A history in one file: JSON lines, or CSV to read only.

Goes through the lines of a history file, holding one block of them at a time.

Adds any number of runs to a history file, all or none, holding little more than a key for each.

The part of a record that can update another record of its run, in a form of which a million fit in memory.
"""

import os
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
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
    whole_text,
    write_atomically,
)
from ci_bench.core.run import Run, Status, deduplicate
from ci_bench.history.run_lines import LineDecoder, decode, encode, updated_line
from ci_bench.history.run_table import read_table
from ci_bench.history.store import Damage, History, Part, Query, Skipped, cause_of

if TYPE_CHECKING:
    from ci_bench.history.file_index import FileIndex

_BLOCK_BYTES = 2**18

Entry = tuple[int, int, Run]  # where the run's line starts and ends in the file, in bytes


def entries_in(file: BinaryIO, name: str, damage: Damage) -> Iterator[Entry]:
    """The damaged lines are noted once the last line has been read."""
    decoder, end = LineDecoder(name, may_be_foreign=True), 0
    for index, line in enumerate(lines_in(file, name)):
        start, end = end, end + len(line)
        run = decoder.run_in(line, index)
        if run is not None:
            yield start, end, run
    decoder.refuse_a_foreign_file()
    damage.note_lines({index: f"{name}, line {index + 1}: {text}" for index, text in decoder.problems.items()})


def lines_in(file: BinaryIO, name: str) -> Iterator[bytes]:
    """Unlike the file's own iterator, this ends a line at a lone CR too, and limits its length."""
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


def marks_of(run: Run) -> Run:
    """It stands for the run on either side of `Run.updated_by`. Runs with equal marks share one object."""
    return _marks(run.status, run.accepted, run.merged)


def merged_marks(first: Run, again: Run) -> Run:
    return marks_of(first.updated_by(again))


@cache
def _marks(status: Status | None, accepted: bool | None, merged: bool | None) -> Run:
    return Run(id="marks", status=status, accepted=accepted, merged=merged)


_MOST_IDS = 100_000


class Additions:
    """Runs are taken, then compared with the stored ones, and then written. Each has a number, in order of arrival."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self.ids: set[str] | None = set()  # None once they are too many to hold
        self._scratch = scratch  # a line for each run
        self._numbers: dict[int, int] = {}  # by key, which is smaller as a number
        self._marks: list[Run] = []
        self._has_later_marks = bytearray()  # so that its line in `_scratch` lacks some
        self._stored_at = array("q")  # where the run's last line in the history starts, or -1
        self._new_marks: list[Run | None] = []  # for that line

    def take(self, run: Run) -> None:
        number = self._numbers.setdefault(int(run.key(), 16), len(self._numbers))
        if number < len(self._marks):
            marks = merged_marks(self._marks[number], run)
            self._has_later_marks[number] |= marks is not self._marks[number]
            self._marks[number] = marks
            return
        self._scratch.write(_line_of(run))
        self._marks.append(marks_of(run))
        self._has_later_marks.append(False)
        self._stored_at.append(-1)
        self._new_marks.append(None)
        if self.ids is not None and len(self.ids) < _MOST_IDS:
            self.ids.add(run.id)
        else:
            self.ids = None

    def compare_with(self, stored: Iterable[Entry]) -> None:
        for start, _, run in stored:
            if self.ids is not None and run.id not in self.ids:  # keys are slow to make
                continue
            number = self._numbers.get(int(run.key(), 16))
            if number is not None:
                marks = merged_marks(run, self._marks[number])
                self._stored_at[number] = start
                self._new_marks[number] = None if marks is marks_of(run) else marks
        self._numbers.clear()

    def write_to(self, path: Path) -> int:
        """Returns how many runs were new. The caller holds the lock."""
        new_count = self._stored_at.count(-1)
        updates = {start: marks for start, marks in zip(self._stored_at, self._new_marks, strict=True) if marks}
        target = path.resolve()
        draft = target.with_name(f".{target.name}.draft")
        with suppress(OSError):
            draft.unlink()  # a writer that was killed has left it

        # A kill can cut an append short. That leaves nothing of one run, but some of several.
        if updates or new_count > 1:
            try:
                content = _updated(path, updates) if updates else _blocks_of(path)
                write_atomically(path, self._followed_by_new_lines(content), draft.name)
                return new_count
            except CannotReplace:
                if updates:
                    raise
        if new_count:
            append_or_undo(path, chain([_line_break_after(_last_byte_of(path))], self._new_lines()))
        return new_count

    def _followed_by_new_lines(self, content: Iterable[bytes]) -> Iterator[bytes]:
        piece = b""
        for piece in content:
            yield piece
        yield _line_break_after(piece)
        yield from self._new_lines()

    def _new_lines(self) -> Iterator[bytes]:
        self._scratch.seek(0)
        for number, line in enumerate(self._scratch):
            if self._stored_at[number] >= 0:
                continue
            if self._has_later_marks[number]:
                run = decode(line).updated_by(self._marks[number])
                yield _line_of(run)
            else:
                yield line


def _line_of(run: Run) -> bytes:
    return f"{encode(run)}\n".encode()


def _updated(path: Path, marks_by_start: dict[int, Run]) -> Iterator[bytes]:
    with path.open("rb") as file:
        start = 0
        for line in lines_in(file, str(path)):
            marks = marks_by_start.get(start)
            yield f"{updated_line(line, marks)}\n".encode() if marks else line
            start += len(line)


def _blocks_of(path: Path) -> Iterator[bytes]:
    if path.exists():
        with path.open("rb") as file:
            yield from iter(lambda: file.read(size_limits.MIB), b"")


def _last_byte_of(path: Path) -> bytes:
    with path.open("a+b") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
        return file.read(1)


def _line_break_after(text: bytes) -> bytes:
    """A torn line must not take the next one with it."""
    return b"" if text[-1:] in (b"", b"\n") else b"\n"


_LOCK_SECONDS = 300
_MOST_BYTES_HELD = 8 * size_limits.MIB  # of lines; their runs take several times as much


class JsonlHistory(History):
    """A small file's runs are held between reads. Of a large one, only an index is."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)
        self._damage = Damage(self.name)
        self._version: tuple[int, ...] | None = None  # of the file, when the following were made
        self._held: list[Entry] | None = None
        self._index: FileIndex | None = None

    def read(self, query: Query) -> list[Run]:
        """Files that were joined by hand can hold a run twice."""
        with _reading(self.name):
            if not self._is_large():
                return query.answer(deduplicate([run for _, _, run in self._held_entries()]))
            if query == Query(query.series, query.repository):  # for so many runs, one pass is faster
                return query.answer(
                    deduplicate([run for run in self.scan() if query.covers(run.series, run.repository)])
                )
            goes_on = query.part is not None and query.part.number > 0  # so it must see what the first part saw
            index = self._index if goes_on and self._index else self._fresh_index()
            return list(index.runs_at(index.rows_of(query)))

    def newest_first(self, query: Query) -> Iterator[Run]:
        with _reading(self.name):
            if self._is_large():
                index = self._fresh_index()
                yield from index.runs_at(index.rows_of(query)[::-1])
            else:
                yield from reversed(self.read(query))

    def parts(self) -> list[Part]:
        with _reading(self.name):
            count = self.path.stat().st_size // _MOST_BYTES_HELD + 1 if self._is_large() else 0
        return [Part(number, count) for number in range(count)]

    def scan(self) -> Iterator[Run]:
        with _reading(self.name):
            can_be_read_again = self.path.is_file()  # unlike a pipe
            for _, _, run in self._entries() if can_be_read_again else self._held_entries():
                yield run

    def skipped(self) -> Skipped:
        return self._damage.skipped()

    def add(self, runs: Sequence[Run]) -> int:
        return self.add_batches([runs])

    def add_batches(self, batches: Iterable[Sequence[Run]]) -> int:
        """Other writers are held up only once the last batch has come."""
        from tempfile import SpooledTemporaryFile

        from filelock import FileLock

        with _writing(self.name):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            target = self.path.resolve()
            with SpooledTemporaryFile(_MOST_BYTES_HELD, dir=str(target.parent)) as scratch:  # /tmp may be memory
                additions = Additions(scratch)
                for batch in batches:
                    for run in batch:
                        additions.take(run)
                with FileLock(f"{target}.lock", timeout=_LOCK_SECONDS):
                    additions.compare_with(self._entries_that_may_have(additions.ids))
                    self._forget()
                    return additions.write_to(self.path)

    def __exit__(self, *exception: object) -> None:
        self._forget()

    def _is_large(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size > _MOST_BYTES_HELD

    def _entries(self) -> Iterator[Entry]:
        with open_bytes(self.path) as file:
            yield from entries_in(file, self.name, self._damage)

    def _entries_that_may_have(self, ids: set[str] | None) -> Iterator[Entry]:
        with _reading(self.name):
            self._forget_if_changed()
            if self._index and ids is not None:
                yield from self._index.entries_with(ids)
            else:
                yield from self._entries() if self._is_large() else self._held_entries()

    def _held_entries(self) -> list[Entry]:
        self._forget_if_changed()
        if self._held is None:
            self._held = list(self._entries()) if self._version else []
        return self._held

    def _fresh_index(self) -> "FileIndex":
        from ci_bench.history.file_index import FileIndex

        self._forget_if_changed()
        if self._index is None:
            with ExitStack() as stack:
                file = stack.enter_context(open_bytes(self.path))
                self._index = FileIndex(file, self.name, entries_in(file, self.name, self._damage))
                weakref.finalize(self._index, stack.pop_all().close)  # a `newest_first` may outlast `_forget`
        return self._index

    def _forget_if_changed(self) -> None:
        version = _version_of(self.path)
        if version != self._version:
            self._forget()
            self._version = version

    def _forget(self) -> None:
        self._version = self._held = self._index = None


def _version_of(path: Path) -> tuple[int, ...] | None:
    """None if there is no such file. A pipe's time changes while it is written to, so it does not count."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns if path.is_file() else 0


class CsvHistory(History):
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)

    @cached_property
    def _runs(self) -> list[Run]:
        with _reading(self.name), open_text(self.path, errors="strict") as file:
            return deduplicate(read_table(whole_text(file, self.name), self.name))

    def read(self, query: Query) -> list[Run]:
        return query.answer(self._runs)


@contextmanager
def _writing(name: str) -> Iterator[None]:
    from filelock import Timeout

    try:
        yield
    except Timeout as error:
        cause = "another writer kept the history locked"
        raise HistoryError(f"{name}: {cause} for {_LOCK_SECONDS} seconds; try again", cause) from error
    except OSError as error:
        message = f"{name}: the history cannot be written: {error.strerror or error}"
        raise HistoryError(message, cause_of(error)) from error


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """`open_text` blames the user's input for what the file system does. Here it is the history that fails."""
    try:
        yield
    except (OSError, InputError) as error:
        reason = error if isinstance(error, OSError) else error.__cause__
        if not isinstance(reason, OSError):
            raise
        raise HistoryError(f"{name}: the history cannot be read: {reason.strerror}", cause_of(reason)) from error
