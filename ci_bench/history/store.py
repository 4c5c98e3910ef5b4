"""What every store does.

A history that could not be opened. It says so only when it is used, since a cap can be judged without it.

What a store had to skip. A job reads its history several times, and says each thing once.

Why a file or a folder could not be used, in words that name no path.
"""

import errno
import logging
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from datetime import datetime
from typing import NamedTuple, Self

from ci_bench.core.errors import HistoryError
from ci_bench.core.run import LONG_AGO, Run, deduplicate, oldest_first
from ci_bench.core.text import clean
from ci_bench.history.run_lines import warn_of_skipped_lines
from ci_bench.history.sums import Breakdown, Sample, Sums

log = logging.getLogger(__name__)


class Query(NamedTuple):
    """Which runs to read. A field that is None matches every run.

    A run without a series matches every series, and a run without a repository every repository.
    """

    series: str | None = None
    repository: str | None = None
    id: str | None = None
    last: int | None = None
    since: datetime | None = None  # this leaves out the undated runs too
    fields: tuple[tuple[str, object], ...] = ()  # other Run fields, each with the value that it must have

    def covers(self, series: str | None, repository: str | None) -> bool:
        if self.series is not None and series not in (None, self.series):
            return False
        return not (self.repository and repository) or repository.lower() == self.repository.lower()

    def matches_fields(self, run: Run) -> bool:
        return all(getattr(run, name) == value for name, value in self.fields)

    def answer(self, runs: Iterable[Run]) -> list[Run]:
        """Returns the last of the runs that match, oldest first."""
        matching = oldest_first(
            run
            for run in runs
            if self.covers(run.series, run.repository)
            and self.id in (None, run.id)
            and (self.since is None or (run.date or LONG_AGO) >= self.since)
        )
        if self.fields:
            matching = list(filter(self.matches_fields, matching))
        return matching[-self.last :] if self.last else matching


class Skipped(NamedTuple):
    """What reading a history had to leave out. The log names each."""

    lines: int = 0  # damaged ones
    files: int = 0  # they may hold runs, but do not lie where runs are looked for


class History(AbstractContextManager["History"]):
    name: str  # for messages: it holds no secret
    keeps_places = True  # its runs say where they happened; Agent Monitor's do not

    def read(self, query: Query) -> list[Run]:
        """Oldest first. A store that cannot be read raises HistoryError; one that does not exist yet is empty."""
        raise NotImplementedError

    def scan(self) -> Iterator[Run]:
        """Every record, in any order, for a caller that cannot hold them all. A run may come more than once."""
        return iter(self.read(Query()))

    def sums(self, breakdown: Breakdown) -> Sums | None:
        """For a store that can add runs up itself. None leaves that to the caller."""
        return None

    def sample(self, wanted: Sample) -> list[Run]:
        return list(filter(wanted.includes, self.scan()))

    def add(self, runs: Iterable[Run]) -> int:
        """Store all of the runs or none, each once. Returns how many were new."""
        message = f"{self.name} is read-only; store runs in a .jsonl file, a git branch or PostgreSQL"
        raise HistoryError(message, "this kind of history is read-only")

    def skipped(self) -> Skipped:
        """In all reads so far, each thing counted once."""
        return Skipped()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        return None


class Changes(NamedTuple):
    """What adding runs to a store comes to, by key."""

    new: dict[str, Run]
    updated: dict[str, Run]  # stored runs that became accepted or merged


def changes(runs: dict[str, Run], stored: dict[str, Run]) -> Changes:
    result = Changes({}, {})
    for key, run in runs.items():
        if key not in stored:
            result.new[key] = run
            continue
        updated = stored[key].updated_by(run)
        if updated != stored[key]:
            result.updated[key] = updated
    return result


def by_key(runs: Iterable[Run]) -> dict[str, Run]:
    """Each run once."""
    return {run.key(): run for run in deduplicate(list(runs))}


class UnopenedHistory(History):
    name = "the history"

    def __init__(self, error: HistoryError) -> None:
        self._error = error

    def read(self, query: Query) -> list[Run]:
        raise self._error

    def add(self, runs: Iterable[Run]) -> int:
        raise self._error


_MOST_NAMED_FILES = 10


class Damage:
    def __init__(self, history_name: str) -> None:
        self._name = history_name
        self._lines: set[Hashable] = set()
        self._files: set[str] = set()

    def note_lines(self, problems: Mapping[Hashable, str]) -> None:
        """Each key identifies a line, and its value says where the line is and what is wrong with it."""
        warn_of_skipped_lines(self._name, [problem for line, problem in problems.items() if line not in self._lines])
        self._lines.update(problems)

    def note_files(self, paths: list[str], problem: str) -> None:
        new = [path for path in paths if path not in self._files]
        for path in new[:_MOST_NAMED_FILES]:
            log.warning("%s: %s %s", self._name, clean(path, 300), problem)
        if len(new) > _MOST_NAMED_FILES:
            log.warning("%s: the same goes for %d more files", self._name, len(new) - _MOST_NAMED_FILES)
        self._files.update(new)

    def skipped(self) -> Skipped:
        return Skipped(lines=len(self._lines), files=len(self._files))


FULL = "the disk is full"
_CAUSES = {
    errno.ENOSPC: FULL,
    errno.EDQUOT: FULL,
    errno.EFBIG: "a file has reached the system's size limit",
    errno.EROFS: "the disk is read-only",
    errno.EACCES: "the file system denies access",
    errno.EPERM: "the file system denies access",
    errno.ENOENT: "a file or a folder is missing",
    errno.EISDIR: "a folder stands where a file should be",
    errno.ENOTDIR: "a file stands where a folder should be",
    errno.EEXIST: "a file stands where a folder should be",
}


def cause_of(error: OSError) -> str:
    return _CAUSES.get(error.errno or 0, "the file system reported an error")
