# HANDOVER
from collections.abc import Callable, Sequence

from ci_bench.core.run import Run
from ci_bench.history.store import History, Query, merge_earlier_names, merge_long_names

__all__ = ["WithEarlierNames", "WithLongNames", "merge_earlier_names", "merge_long_names"]


class WithEarlierNames(History):
    def __init__(self, history: History, earlier_names: Callable[[str], Sequence[str]]) -> None:
        self.name, self.keeps_places, self._history = history.name, history.keeps_places, history
        self._earlier_names = earlier_names

    def read(self, query: Query) -> list[Run]:
        aliases = tuple(self._earlier_names(query.series)) if query.series else ()
        return self._history.read(query._replace(aliases=aliases))


def WithLongNames(history: History, typed_series: str | None) -> History:
    history.register_series(typed_series)
    return history
