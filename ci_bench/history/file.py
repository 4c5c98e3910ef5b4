"""A history in one file: JSON lines, or CSV to read only."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from ci_bench.errors import HistoryError, InputError
from ci_bench.history import disk
from ci_bench.history.codec import lines
from ci_bench.history.codec.table import read_table
from ci_bench.history.damage import Damage
from ci_bench.history.file_lines import entries_in
from ci_bench.history.protocol import History, Query, Skipped, by_key, changes
from ci_bench.model.run import Run, once_each
from ci_bench.text.files import open_bytes, open_text, whole_text

_LOCK_SECONDS = 300


class JsonlHistory(History):
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)
        self._runs: dict[int, Run] | None = None
        self._size = -1
        self._damage = Damage(self.name)

    def _by_line(self) -> dict[int, Run]:
        """The file is parsed again only if its size has changed."""
        with _reading(self.name):
            try:
                size = self.path.stat().st_size
            except FileNotFoundError:
                return {}
            if self._runs is None or size != self._size:
                self._runs, self._size = self._parse(), size
        return self._runs

    def _parse(self) -> dict[int, Run]:
        with open_bytes(self.path) as file:
            return {index: run for index, _, _, run in entries_in(file, self.name, self._damage)}

    def scan(self) -> Iterator[Run]:
        with _reading(self.name):
            if not self.path.is_file():  # a pipe can be read only once
                yield from self._by_line().values()
                return
            with open_bytes(self.path) as file:
                for _, _, _, run in entries_in(file, self.name, self._damage):
                    yield run

    def read(self, query: Query) -> list[Run]:
        """Files that were joined by hand can hold a run twice."""
        return query.answer(once_each(list(self._by_line().values())))

    def skipped(self) -> Skipped:
        return self._damage.skipped()

    def add(self, runs: Sequence[Run]) -> int:
        from filelock import FileLock, Timeout

        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{self.path.resolve()}.lock", timeout=_LOCK_SECONDS):
                added = self._add_while_locked(runs)
        except Timeout as error:
            cause = "another writer kept the history locked"
            raise HistoryError(f"{self.name}: {cause} for {_LOCK_SECONDS} seconds; try again", cause) from error
        except OSError as error:
            message = f"{self.name}: the history cannot be written: {error.strerror or error}"
            raise HistoryError(message, disk.cause_of(error)) from error
        self._runs = None
        return added

    def _add_while_locked(self, runs: Sequence[Run]) -> int:
        stored, ids = self._by_line(), {run.id for run in runs}
        line_by_key = {run.key(): line for line, run in stored.items() if run.id in ids}
        new, updated = changes(by_key(runs), {key: stored[line] for key, line in line_by_key.items()})
        if updated:
            self._rewrite({line_by_key[key]: run for key, run in updated.items()})
        if new:
            self._append("".join(f"{lines.encode(run)}\n" for run in new.values()).encode())
        return len(new)

    def _append(self, content: bytes) -> None:
        with self.path.open("a+b", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - 1))
            ends_in_a_torn_line = file.read(1) not in (b"", b"\n")
            unwritten = memoryview(b"\n" + content if ends_in_a_torn_line else content)
            try:
                while unwritten:
                    unwritten = unwritten[file.write(unwritten) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(size)  # a full disk stores nothing
                raise

    def _rewrite(self, updated: dict[int, Run]) -> None:
        """Replaces the lines with these indexes, through a draft so that a crash leaves the old file whole."""
        path = self.path.resolve()
        content = path.read_bytes().splitlines(keepends=True)
        for index, run in updated.items():
            content[index] = f"{lines.updated(content[index].decode('utf-8-sig', 'replace'), run)}\n".encode()
        draft = path.with_name(f"{path.name}.new")
        try:
            with draft.open("wb") as file:
                file.writelines(content)
                file.flush()
                os.fsync(file.fileno())
            shutil.copymode(path, draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)  # half a draft would keep a full disk full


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
def _reading(name: str) -> Iterator[None]:
    """`open_text` blames the user's input for what the file system does. Here it is the history that fails."""
    try:
        yield
    except (OSError, InputError) as error:
        reason = error if isinstance(error, OSError) else error.__cause__
        if not isinstance(reason, OSError):
            raise
        raise HistoryError(f"{name}: the history cannot be read: {reason.strerror}", disk.cause_of(reason)) from error
