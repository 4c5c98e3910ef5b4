"""Answers queries on a large history file from a few numbers for each line. Only the answer's lines are read again."""

from array import array
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from ci_bench.core.errors import HistoryError
from ci_bench.core.run import LONG_AGO, Run
from ci_bench.history.file import Entry, marks_of, merged_marks
from ci_bench.history.run_lines import decode
from ci_bench.history.store import Query

Rows = NDArray[np.intp]  # a row is a record's number in the file

_UNDATED = -1
_MICROSECOND = timedelta(microseconds=1)


class FileIndex:
    """`rows_of` does what `Query.answer(once_each(...))` does. The file must stay open while this is in use."""

    def __init__(self, file: BinaryIO, name: str, entries: Iterable[Entry]) -> None:
        self._file, self._name = file, name
        self._group_numbers: dict[tuple[str | None, str | None], int] = {}  # by series and repository
        numbers, groups = array("q"), self._group_numbers
        for start, end, run in entries:
            group = groups.setdefault((run.series, run.repository), len(groups))
            numbers.extend((start, end, group, hash(run.id), _microseconds(run.date)))
        columns = np.frombuffer(numbers, np.int64).reshape(-1, 5).T
        self._starts, self._ends, self._groups, self._id_hashes, self._dates = columns

        self._is_first = np.ones(len(self._starts), bool)  # of its run's records
        self._later_marks: dict[int, Run] = {}  # by the first record's row
        self._merge_repeated_records()

    def _merge_repeated_records(self) -> None:
        _, id_numbers, counts = np.unique(self._id_hashes, return_inverse=True, return_counts=True)
        first_rows: dict[str, int] = {}
        for row in map(int, np.flatnonzero(counts[id_numbers] > 1)):
            _, _, run = self._entry_at(row)
            first = first_rows.setdefault(run.key(), row)
            if first == row:
                continue
            self._is_first[row] = False
            if run.accepted or run.merged:
                self._later_marks[first] = merged_marks(self._later_marks.get(first, marks_of(run)), run)

    def rows_of(self, query: Query) -> Rows:
        """Oldest first."""
        groups = np.array([query.covers(series, repository) for series, repository in self._group_numbers], bool)
        matches = self._is_first & groups[self._groups]
        if query.id is not None:
            matches &= self._id_hashes == hash(query.id)
        if query.since is not None:
            matches &= np.maximum(self._dates, 0) >= _microseconds(query.since)
        if query.part is not None:
            matches &= self._id_hashes % query.part.of == query.part.number
        rows = np.flatnonzero(matches)
        rows = rows[np.argsort(_with_gaps_filled(self._dates[rows]), kind="stable")]
        return rows[-query.last :] if query.last else rows

    def runs_at(self, rows: Rows) -> Iterator[Run]:
        for row in map(int, rows):
            _, _, run = self._entry_at(row)
            yield run.updated_by(self._later_marks[row]) if row in self._later_marks else run

    def entries_with(self, ids: Iterable[str]) -> Iterator[Entry]:
        """Every record, as its line has it."""
        return map(self._entry_at, np.flatnonzero(np.isin(self._id_hashes, list(map(hash, ids)))).tolist())

    def _entry_at(self, row: int) -> Entry:
        start, end = self._starts.item(row), self._ends.item(row)
        self._file.seek(start)
        try:
            return start, end, decode(self._file.read(end - start))
        except ValueError:
            cause = "the file was overwritten while it was being read"
            raise HistoryError(f"{self._name}: {cause}; try again", cause) from None


def _microseconds(date: datetime | None) -> int:
    return _UNDATED if date is None else (date - LONG_AGO) // _MICROSECOND


def _with_gaps_filled(dates: NDArray[np.int64]) -> NDArray[np.int64]:
    """An undated run stays behind the one before it."""
    latest_dated = np.maximum.accumulate(np.where(dates == _UNDATED, 0, np.arange(len(dates))))
    return np.maximum(dates[latest_dated], 0)
