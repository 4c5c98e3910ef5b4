"""A CSV file as a read-only history. It is mapped and priced as `record` would do it."""

from functools import cached_property

from ci_bench.config.files import ThresholdsSource
from ci_bench.config.lookup import resolve_thresholds
from ci_bench.core.errors import HistoryError, ThresholdsError
from ci_bench.core.files import open_text, read_whole_text
from ci_bench.core.run import Run
from ci_bench.history import local_path
from ci_bench.history.csv_runs import read_table
from ci_bench.history.file import read_errors
from ci_bench.history.ledger import unique_runs
from ci_bench.history.store import History, Query
from ci_bench.reading.pricing import price_run


class CsvHistory(History):
    def __init__(self, location: str, thresholds: ThresholdsSource) -> None:
        self.path, self._thresholds = local_path(location), thresholds
        super().__init__(str(self.path))

    @cached_property
    def _runs(self) -> list[Run]:
        try:
            thresholds = resolve_thresholds(self._thresholds).thresholds
        except ThresholdsError as error:  # the caps still apply without a history
            message = f"{self.name} cannot be read without the thresholds file: {error}"
            raise HistoryError(message, "the thresholds file cannot be read") from error
        with read_errors(self.name), open_text(self.path, errors="strict") as file:
            runs = read_table(read_whole_text(file, self.name), self.name, thresholds.fields)
        return unique_runs(price_run(run, thresholds.prices) for run in runs)

    def _read(self, query: Query) -> list[Run]:
        return query.answer(self._runs)
