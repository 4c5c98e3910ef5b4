"""Carries a renamed job's history over. The stored runs keep their name, because a run's key includes it.

Makes one series of the two spellings under which a long name can be stored.

The command line of release 1.0.0 stored names of up to 300 characters whole, while `series_name` cuts them at 200.
Those stored runs stay as they are, because a run's key includes its series.
"""

from collections.abc import Callable, Iterable, Sequence

from msgspec import structs

from ci_bench.core.place import looks_cut, series_name, series_name_of_stored
from ci_bench.core.run import Run, under_one_name
from ci_bench.core.text import clean_name
from ci_bench.history.store import History, Query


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


def merge_long_names(runs: list[Run]) -> list[Run]:
    """Where the runs have both spellings of a name, give them all the cut one."""
    names = {run.series for run in runs if run.series}
    for whole in names:
        cut = series_name_of_stored(whole)
        if cut != whole and cut in names:
            runs = [_renamed(run, whole, cut) for run in runs]
    return runs


def _renamed(run: Run, old: str, new: str) -> Run:
    return structs.replace(run, series=new) if run.series == old else run


class WithLongNames(History):
    """A history in which a series that is asked for by its cut name includes the runs under its whole name."""

    def __init__(self, history: History, typed_series: str | None) -> None:
        self.name, self.keeps_places, self._history = history.name, history.keeps_places, history
        self._whole_names: dict[str, str | None] = {}  # by cut name
        self._stored_keys: dict[str, set[str]] = {}  # by whole name
        cut, whole = series_name(typed_series or ""), clean_name(typed_series or "")
        if cut != whole:
            self._whole_names[cut] = whole

    def read(self, query: Query) -> list[Run]:
        whole = self._whole_name(query.series)
        if not query.series or not whole:
            return self._history.read(query)
        runs = self._history.read(query._replace(series=whole)) + self._history.read(query)
        return query.answer(under_one_name(runs, query.series, [whole]))

    def add(self, runs: Iterable[Run]) -> int:
        return self._history.add(each for run in runs for each in self._under_stored_names([run]))

    def _under_stored_names(self, runs: Sequence[Run]) -> Sequence[Run]:
        for cut in {run.series for run in runs if run.series}:
            whole = self._whole_name(cut)
            if whole:
                runs = self._as_already_stored(runs, cut, whole)
        return runs

    def _as_already_stored(self, runs: Sequence[Run], cut: str, whole: str) -> list[Run]:
        """A run that is stored under the whole name gets that name, so that it is not added a second time."""
        if whole not in self._stored_keys:
            self._stored_keys[whole] = {run.key() for run in self._history.read(Query(whole))}
        stored_keys = self._stored_keys[whole]
        result = []
        for run in runs:
            under_whole_name = _renamed(run, cut, whole)
            result.append(under_whole_name if under_whole_name.key() in stored_keys else run)
        return result

    def _whole_name(self, series: str | None) -> str | None:
        """If the user did not type the whole name, finding it takes reading the entire history."""
        if not series or not self.keeps_places:
            return None
        if series not in self._whole_names and looks_cut(series):
            stored_names = {run.series for run in self._history.scan() if run.series} - {series}
            matching = (name for name in stored_names if series_name_of_stored(name) == series)
            self._whole_names[series] = next(matching, None)
        return self._whole_names.get(series)
