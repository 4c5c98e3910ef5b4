"""Run lines: what `measure --json` prints and a history file holds."""

from ci_bench.history.codec.fields import BadField, field_name, to_run
from ci_bench.history.codec.later_fields import with_later_fields
from ci_bench.model.metrics import METRICS
from ci_bench.model.run import Run
from ci_bench.readers.format import Damage, Source
from ci_bench.readers.values import BadValue, Record


def recognises(record: Record, source: Source) -> bool:
    """A Run has an `id`, and either a `schema` or none but a Run's fields."""
    names = set(map(field_name, record))
    if "id" not in names or ("schema" not in names and None in names):
        return False
    return source.is_meant or any(name in METRICS for name in names)


class RunLinesReader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._runs: list[Run] = []

    def add(self, record: Record, line: int) -> None:
        try:
            run = to_run(record)
        except BadField as error:
            raise BadValue(str(error)) from None
        if self._source.options.keep_later_fields:
            run = with_later_fields(run, record)
        self._runs.append(run)

    def contents(self, damage: Damage) -> list[Run]:
        damage.refuse_typos(self._source)
        return list(self._runs)
