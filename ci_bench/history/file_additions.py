"""Adds any number of runs to a history file, all or none, holding little more than a key for each."""

import json
import os
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO

from ci_bench import size_limits
from ci_bench.history.codec import lines
from ci_bench.history.codec.later_fields import with_later_fields
from ci_bench.history.file_lines import Entry, lines_in
from ci_bench.history.marks import marks_of, merged_marks
from ci_bench.model.run import Run
from ci_bench.text.drafts import CannotReplace, append_whole, replace_whole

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
                replace_whole(path, self._followed_by_new_lines(content), draft.name)
                return new_count
            except CannotReplace:
                if updates:
                    raise
        if new_count:
            append_whole(path, chain([_line_break_after(_last_byte_of(path))], self._new_lines()))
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
                run = lines.decode(line).updated_by(self._marks[number])
                yield _line_of(with_later_fields(run, json.loads(line)))
            else:
                yield line


def _line_of(run: Run) -> bytes:
    return f"{lines.encode(run)}\n".encode()


def _updated(path: Path, marks_by_start: dict[int, Run]) -> Iterator[bytes]:
    with path.open("rb") as file:
        start = 0
        for line in lines_in(file, str(path)):
            marks = marks_by_start.get(start)
            yield f"{lines.updated(line, marks)}\n".encode() if marks else line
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
