"""A history in one file: JSON lines, or CSV to read only."""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ci_bench import size_limits
from ci_bench.errors import HistoryError, InputError
from ci_bench.history import disk
from ci_bench.history.codec.table import read_table
from ci_bench.history.damage import Damage
from ci_bench.history.file_lines import Entry, entries_in
from ci_bench.history.protocol import History, Part, Query, Skipped
from ci_bench.model.run import Run, once_each
from ci_bench.text.files import open_bytes, open_text, whole_text

if TYPE_CHECKING:  # it loads numpy
    from ci_bench.history.file_index import FileIndex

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
                return query.answer(once_each([run for _, _, run in self._held_entries()]))
            if query == Query(query.series, query.repository):  # for so many runs, one pass is faster
                return query.answer(once_each([run for run in self.scan() if query.covers(run.series, run.repository)]))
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

        from ci_bench.history.file_additions import Additions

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
            return once_each(read_table(whole_text(file, self.name), self.name))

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
        raise HistoryError(message, disk.cause_of(error)) from error


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """`open_text` blames the user's input for what the file system does. Here it is the history that fails."""
    try:
        yield
    except (OSError, InputError) as error:
        reason = error if isinstance(error, OSError) else error.__cause__
        if not isinstance(reason, OSError):
            raise
        raise HistoryError(f"{name}: the history cannot be read: {reason.strerror}", disk.cause_of(reason)) from error
