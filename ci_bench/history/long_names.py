"""Finds a series that is stored under two spellings of one long name.

The command line of release 1.0.0 stored names of up to 300 characters whole, while `series_name` shortens them from
200. Those runs stay as they are, because a run's key includes its series.
"""

from collections.abc import Sequence

from msgspec import structs

from ci_bench.history.protocol import History, Query
from ci_bench.model.run import Run
from ci_bench.model.series import series_name
from ci_bench.text.escape import clean_name


def under_either_name(history: History, typed_series: str | None) -> History:
    """The same history, in which runs under the series' unshortened name appear under its short one."""
    short, long = series_name(typed_series or ""), clean_name(typed_series or "")
    return history if short == long else _TwoNames(history, short, long)


def with_one_name_a_series(runs: list[Run]) -> list[Run]:
    """Rename the runs of any series that is also present under its shortened name."""
    names = {run.series for run in runs if run.series}
    for long in names:
        short = series_name(long)
        if short != long and short in names:
            runs = [_renamed(run, long, short) for run in runs]
    return runs


def _renamed(run: Run, old: str, new: str) -> Run:
    return structs.replace(run, series=new) if run.series == old else run


class _TwoNames(History):
    def __init__(self, history: History, short: str, long: str) -> None:
        self.name, self.keeps_places = history.name, history.keeps_places
        self._history, self._short, self._long = history, short, long

    def read(self, query: Query) -> list[Run]:
        runs = self._history.read(query)
        if query.series == self._short:
            runs = self._history.read(query._replace(series=self._long)) + runs
        renamed = (_renamed(run, self._long, self._short) for run in runs)
        once_each = {run.key(): run for run in renamed}
        return query.answer(once_each.values())

    def add(self, runs: Sequence[Run]) -> int:
        """A run that is already stored under the long name is offered under that name, so it is not added again."""
        stored_keys = {run.key() for run in self._history.read(Query(series=self._long))}
        to_add = []
        for run in runs:
            under_long_name = _renamed(run, self._short, self._long)
            to_add.append(under_long_name if under_long_name.key() in stored_keys else run)
        return self._history.add(to_add)
