"""Aider: `--analytics-log`. Each launch appends to it. Its input figure counts cache writes twice, so is not used."""

from ci_bench.core import parse
from ci_bench.core.run import Outcome
from ci_bench.core.session import Session, Spend, Usage
from ci_bench.parsing import values
from ci_bench.parsing.reader import Damage, Source
from ci_bench.parsing.totals import reconcile_cost
from ci_bench.parsing.usage import stated_cost
from ci_bench.parsing.values import Digest, Record, count


class AnalyticsReader:
    def __init__(self, source: Source) -> None:
        self._launches: list[_Launch] = []

    def add(self, record: Record, line: int) -> None:
        if record.get("event") == "launched" or not self._launches:
            self._launches.append(_Launch(record.get("time")))
        self._launches[-1].add(record)

    def contents(self, damage: Damage) -> list[Session]:
        """A launch that asks no model, as with `--lint`, is no run."""
        return damage.noted_in_last([launch.session() for launch in self._launches if launch.has_asked])


class _Launch:
    def __init__(self, time: object) -> None:
        self.has_asked = False
        self._first_time = self._last_time = time
        self._digest = Digest()
        self._requests: list[Spend] = []
        self._total_cost: float | None = None
        self._awaits_a_reply = False
        self._outcome: Outcome = "incomplete"

    def add(self, record: Record) -> None:
        event, properties = record.get("event"), values.record(record.get("properties"))
        self._digest.add(record)
        self._last_time = record.get("time")
        if event == "message_send_starting":
            self.has_asked = self._awaits_a_reply = True
        elif event == "message_send":
            self.has_asked, self._awaits_a_reply = True, False
            usage = Usage(output=count(properties.get("completion_tokens")))
            self._requests.append(Spend(_model(properties), usage, cost=stated_cost(properties.get("cost"))))
            self._total_cost = stated_cost(properties.get("total_cost"))
        elif event == "exit" and properties.get("reason") != "Control-C":
            self._outcome = "error" if self._awaits_a_reply else "ok"

    def session(self) -> Session:
        spend, notes = reconcile_cost(list(self._requests), self._total_cost)
        return Session(
            id=str(self._digest),
            agent="aider",
            started_at=parse.time_or_none(self._first_time),
            duration_ms=parse.elapsed_ms(self._first_time, self._last_time),
            outcome=self._outcome,
            spend=spend,
            model_calls=len(self._requests),
            notes=notes | {"only_output"},
        )


def _model(properties: Record) -> str | None:
    """Aider hides the name of a model that is not in its own list."""
    model = values.name(properties.get("main_model"))
    if model and model.endswith("REDACTED"):
        return None
    return model
