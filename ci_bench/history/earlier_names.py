"""Carries a renamed job's history over. The stored runs keep their name, because a run's key includes it."""

from collections.abc import Callable, Iterator, Sequence

from ci_bench.history.protocol import History, Part, Query
from ci_bench.model.run import Run, under_one_name


def merge_earlier_names(runs: list[Run], earlier_names: Callable[[str], Sequence[str]]) -> list[Run]:
    """For a read of all series. A run is listed under one name only, so that totals stay right."""
    merged: set[str] = set()
    for series in dict.fromkeys(run.series for run in reversed(runs) if run.series):
        if series not in merged:
            names = earlier_names(series)
            runs = under_one_name(runs, series, names)
            merged.update(names)
    return runs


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
        if query.series and self._earlier_names(query.series):
            return super().newest_first(query)
        return self._history.newest_first(query)
