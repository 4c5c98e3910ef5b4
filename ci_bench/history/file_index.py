"""Finds a query's runs in a large history file, so that the file is read through once and only those runs are held."""

from array import array
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import islice
from typing import BinaryIO

import numpy as np

from ci_bench.core.errors import HistoryError
from ci_bench.core.run import UNIX_EPOCH, Run
from ci_bench.history.run_lines import StoredLine, decode
from ci_bench.history.store import Query

_UNDATED = -1
_MICROSECOND = timedelta(microseconds=1)


class FileIndex:
    """Each line's position, job, id and date, as numbers. A row is a line's number among those that hold a run."""

    def __init__(self, file: BinaryIO, name: str, lines: Iterable[StoredLine]) -> None:
        self._name = name
        self._job_numbers: dict[tuple[str | None, str | None], int] = {}  # by series and repository
        numbers = array("q")
        for start, end, run in lines:
            job = self._job_numbers.setdefault((run.series, run.repository), len(self._job_numbers))
            numbers.extend((start, end, job, hash(run.id), _microseconds(run.date)))
        columns = np.frombuffer(numbers, np.int64).reshape(-1, 5).T
        self._starts, self._ends, self._jobs, self._id_hashes, self._dates = columns

        self._is_repeat = np.zeros(len(self._starts), bool)  # an earlier line holds the same run
        self._updates: dict[int, list[int]] = {}  # by a run's first row, the repeats that say accepted or merged
        self._find_repeats(file)

    def _find_repeats(self, file: BinaryIO) -> None:
        _, id_numbers, counts = np.unique(self._id_hashes, return_inverse=True, return_counts=True)
        first_rows: dict[str, int] = {}
        for row in map(int, np.flatnonzero(counts[id_numbers] > 1)):
            _, _, run = self._line_at(file, row)
            first = first_rows.setdefault(run.key(), row)
            self._is_repeat[row] = first != row
            if first != row and (run.accepted or run.merged):
                self._updates.setdefault(first, []).append(row)

    def read(self, file: BinaryIO, query: Query) -> list[Run]:
        """Returns what `query.answer(deduplicate(...))` would for all of the file's runs."""
        is_wanted_job = np.array([query.matches_job(*job) for job in self._job_numbers], bool)
        matches = is_wanted_job[self._jobs] & ~self._is_repeat
        if query.id is not None:
            matches &= self._id_hashes == hash(query.id)
        if query.since is not None:
            matches &= np.maximum(self._dates, 0) >= _microseconds(query.since)
        rows = np.flatnonzero(matches)

        dates = self._dates[rows]
        # An undated run sorts right after the one before it.
        last_dated = np.maximum.accumulate(np.where(dates == _UNDATED, 0, np.arange(len(dates))))
        rows = rows[np.argsort(np.maximum(dates[last_dated], 0), kind="stable")]
        newest_first = (self._run_at(file, int(row)) for row in rows[::-1])
        return list(islice(filter(query.matches_fields, newest_first), query.last or None))[::-1]

    def lines_with_ids(self, file: BinaryIO, ids: Iterable[str]) -> Iterator[StoredLine]:
        for row in np.flatnonzero(np.isin(self._id_hashes, list(map(hash, ids)))):
            yield self._line_at(file, int(row))

    def _run_at(self, file: BinaryIO, row: int) -> Run:
        _, _, run = self._line_at(file, row)
        for repeat in self._updates.get(row, ()):
            _, _, again = self._line_at(file, repeat)
            run = run.updated_by(again)
        return run

    def _line_at(self, file: BinaryIO, row: int) -> StoredLine:
        start, end = self._starts.item(row), self._ends.item(row)
        file.seek(start)
        try:
            return start, end, decode(file.read(end - start))
        except ValueError:
            cause = "the file was overwritten while it was being read"
            raise HistoryError(f"{self._name}: {cause}; try again", cause) from None


def _microseconds(date: datetime | None) -> int:
    return _UNDATED if date is None else (date - UNIX_EPOCH) // _MICROSECOND
