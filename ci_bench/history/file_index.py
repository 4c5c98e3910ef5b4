"""Finds a query's runs in a large history file, so that the file is read through once and only those runs are held."""

from array import array
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import groupby, islice
from typing import BinaryIO

import numpy as np

from ci_bench.core.errors import HistoryError
from ci_bench.core.run import UNIX_EPOCH, Run
from ci_bench.history.ledger import tidy
from ci_bench.history.run_lines import StoredLine, decode
from ci_bench.history.store import Query

_UNDATED = -1
_MICROSECOND = timedelta(microseconds=1)


class FileIndex:
    """Each line's position, job, id and date, as numbers. A row is a line's number among those that hold a run."""

    def __init__(self, file: BinaryIO, name: str, lines: Iterable[StoredLine]) -> None:
        self._name = name
        self._job_numbers: dict[tuple[str | None, str | None], int] = {}  # by job name and repository
        numbers = array("q")
        for start, end, run in lines:
            numbers.extend((start, end, hash(run.id), *self._describe(run)))
        self._table = np.frombuffer(numbers, np.int64).reshape(-1, 6)
        self._starts, self._ends, self._id_hashes, self._jobs, self._dates, self._last_dates = self._table.T

        self._is_replaced = np.zeros(len(self._starts), bool)
        self._edited: dict[int, Run] = {}  # by row, the runs that take something from a line that they replace
        self._apply_ledger(file)

    def _describe(self, run: Run) -> tuple[int, int, int]:
        job = self._job_numbers.setdefault((run.series, run.repository), len(self._job_numbers))
        date = _microseconds(run.date)
        return job, date, _microseconds(run.last_date) if run.cost_by_day else date

    def _apply_ledger(self, file: BinaryIO) -> None:
        _, id_numbers, counts = np.unique(self._id_hashes, return_inverse=True, return_counts=True)
        repeated = np.flatnonzero(counts[id_numbers] > 1)
        by_hash = repeated[np.argsort(self._id_hashes[repeated], kind="stable")]
        for _, group in groupby(map(int, by_hash), key=self._id_hashes.item):
            rows = list(group)
            for index, run in tidy([self._run_at(file, row) for row in rows]).items():
                if run is None:
                    self._is_replaced[rows[index]] = True
                else:
                    self._edited[rows[index]], self._table[rows[index], 3:] = run, self._describe(run)

    def read(self, file: BinaryIO, query: Query) -> list[Run]:
        """Returns what `query.answer(unique_runs(...))` would for all of the file's records."""
        is_wanted_job = np.array([query.matches_job(*job) for job in self._job_numbers], bool)
        matches = is_wanted_job[self._jobs] & ~self._is_replaced
        if query.id is not None:
            matches &= self._id_hashes == hash(query.id)
        if query.since is not None:
            matches &= np.maximum(self._last_dates, 0) >= _microseconds(query.since)
        rows = np.flatnonzero(matches)

        dates = self._dates[rows]
        # An undated run sorts right after the one before it.
        last_dated = np.maximum.accumulate(np.where(dates == _UNDATED, 0, np.arange(len(dates))))
        rows = rows[np.argsort(np.maximum(dates[last_dated], 0), kind="stable")]
        newest_first = (self._run_at(file, int(row)) for row in rows[::-1])
        return list(islice(filter(query.matches_fields, newest_first), query.last or None))[::-1]

    def lines_with_ids(self, file: BinaryIO, id_hashes: Iterable[int]) -> Iterator[StoredLine]:
        for row in np.flatnonzero(np.isin(self._id_hashes, list(id_hashes))):
            yield self._line_at(file, int(row))

    def _run_at(self, file: BinaryIO, row: int) -> Run:
        return self._edited.get(row) or self._line_at(file, row)[2]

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
