"""A history that could not be opened. It says so only when it is used, since a cap can be judged without it."""

from collections.abc import Sequence

from ci_bench.errors import HistoryError
from ci_bench.history.protocol import History, Query
from ci_bench.model.run import Run


class Unopened(History):
    name = "the history"

    def __init__(self, error: HistoryError) -> None:
        self._error = error

    def read(self, query: Query) -> list[Run]:
        raise self._error

    def add(self, runs: Sequence[Run]) -> int:
        raise self._error
