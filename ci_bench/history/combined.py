"""Several histories, read as one. A session that is in two of them comes twice."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack

from ci_bench.core.progress import Progress, silent
from ci_bench.core.run import Run, oldest_first
from ci_bench.history.store import History, Query, Skipped
from ci_bench.history.sums import Breakdown, Sample, Sums


class CombinedHistory(History):
    """If one cannot be read, none is: a total without it would look complete."""

    def __init__(self, histories: Sequence[History], progress: Progress = silent) -> None:
        self.name = histories[0].name if len(histories) == 1 else f"{len(histories)} histories"
        self._histories, self._progress = histories, progress
        self._with_runs: set[History] = set()

    def __exit__(self, *exception: object) -> None:
        with ExitStack() as stack:
            for history in self._histories:
                stack.push(history.__exit__)

    def read(self, query: Query) -> list[Run]:
        runs: list[Run] = []
        for history in self._in_turn():
            found = history.read(query)
            if found:
                self._with_runs.add(history)
            runs += found
        return runs if len(self._histories) == 1 else oldest_first(runs)[-(query.last or 0) :]

    def scan(self) -> Iterator[Run]:
        for history in self._in_turn():
            for run in history.scan():
                self._with_runs.add(history)
                yield run

    def sums(self, breakdown: Breakdown) -> Sums | None:
        """A store cannot tell which of its sessions another holds too."""
        if len(self._histories) > 1:
            return None
        sums = self._histories[0].sums(breakdown)
        if sums and sums.cells:
            self._with_runs.add(self._histories[0])
        return sums

    def sample(self, wanted: Sample) -> list[Run]:
        return [run for history in self._histories for run in history.sample(wanted)]

    def skipped(self) -> Skipped:
        each = [history.skipped() for history in self._histories]
        return Skipped(sum(one.lines for one in each), sum(one.files for one in each))

    def empty_ones(self) -> list[str]:
        """The names of those that hold no run at all, as a mistyped one does. Ask after reading."""
        unsure = [history for history in self._histories if history not in self._with_runs]
        return [history.name for history in unsure if not history.read(Query(last=1))]

    def _in_turn(self) -> Iterable[History]:
        return self._progress(self._histories, len(self._histories), "Reading histories")
