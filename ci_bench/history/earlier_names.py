"""Carries a renamed job's history over. The stored runs keep their name, because a run's key includes it."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import groupby

from ci_bench.history.protocol import History, Part, Query
from ci_bench.model.run import LONG_AGO, Run, under_one_name


def merge_earlier_names(runs: list[Run], earlier_names: Callable[[str], Sequence[str]]) -> list[Run]:
    """For a read of all series. A run is listed under one name only, so that totals stay right."""
    merged: set[str] = set()
    for series in dict.fromkeys(run.series for run in reversed(runs) if run.series):
        if series not in merged:
            names = earlier_names(series)
            runs = under_one_name(runs, series, names)
            merged.update(names)
    return runs


def newest_first_under_one_name(history: History, query: Query, names: Sequence[str]) -> Iterator[Run]:
    """For a query with no `last`. A run that is stored under two of the names has the same date in both."""
    if not query.series or not names:
        yield from history.newest_first(query)
        return

    def date_of(run: Run) -> datetime:
        return run.date or LONG_AGO

    each_names_runs = (history.newest_first(query._replace(series=name)) for name in (query.series, *reversed(names)))
    for _, of_one_date in groupby(heapq.merge(*each_names_runs, key=date_of, reverse=True), date_of):
        yield from reversed(under_one_name(list(of_one_date)[::-1], query.series, names))


class WithEarlierNames(History):
    """A history to read, in which a series includes the runs that are stored under its earlier names."""

    def __init__(self, history: History, earlier_names: Callable[[str], Sequence[str]]) -> None:
        self.name, self.keeps_places, self._history = history.name, history.keeps_places, history
        self._earlier_names = earlier_names

    def read(self, query: Query) -> list[Run]:
        names = self._earlier_names(query.series) if query.series and self.keeps_places else ()
        if not query.series or not names:
            return self._history.read(query)
        runs = [run for name in (*names, query.series) for run in self._history.read(query._replace(series=name))]
        return query.answer(under_one_name(runs, query.series, names))

    def parts(self) -> list[Part]:
        return self._history.parts()

    def newest_first(self, query: Query) -> Iterator[Run]:
        return newest_first_under_one_name(
            self._history, query, self._earlier_names(query.series) if query.series else ()
        )
