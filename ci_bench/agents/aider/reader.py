"""Reads Aider's `--analytics-log`, to which each launch appends.

Its input token count includes cache writes twice, so only output tokens and costs are used.
"""

from ci_bench.agents.aider import AGENT
from ci_bench.core.parse import time_or_none
from ci_bench.core.session import Session, Spend, Usage
from ci_bench.parsing import values
from ci_bench.parsing.builder import SequenceReader, SessionParser
from ci_bench.parsing.totals import reconcile_cost
from ci_bench.parsing.usage import parse_cost
from ci_bench.parsing.values import Digest, Record, count


class _AiderLaunch(SessionParser):
    def __init__(self, first: Record) -> None:
        super().__init__("unknown", AGENT.name)
        self.first_time = first.get("time")
        self._digest = Digest()
        self._total_cost: float | None = None
        self._awaits_reply = False

    def add(self, record: Record, line: int) -> None:
        event, properties = record.get("event"), values.record(record.get("properties"))
        self._digest.add(record)
        self.last_time = record.get("time")
        if event == "message_send_starting":
            self._awaits_reply = True
        elif event == "message_send":
            self._awaits_reply = False
            self.requests[str(len(self.requests))] = _parse_request(properties, self.last_time)
            self._total_cost = parse_cost(properties.get("total_cost"))
        elif event == "exit" and properties.get("reason") != "Control-C":
            self.outcome = "error" if self._awaits_reply else "ok"

    def is_empty(self) -> bool:
        """A launch that calls no model, as with `--lint`, is not a run."""
        return not (self.requests or self._awaits_reply)

    def build(self) -> Session:
        session = super().build()
        session.id = str(self._digest)
        session.tools = session.subagents = session.depth = None
        session.spend, session.notes = reconcile_cost(session.spend or [], self._total_cost, may_lack_requests=True)
        session.notes.add("only_output")
        return session


class AiderReader(SequenceReader[_AiderLaunch]):
    def start_session(self, record: Record) -> _AiderLaunch | None:
        return _AiderLaunch(record) if record.get("event") == "launched" or not self.parsers else None


def _parse_request(properties: Record, time: object) -> Spend:
    model = values.name(properties.get("main_model"))
    if model and model.endswith("REDACTED"):  # Aider hides the name of a model that it does not know
        model = None
    usage = Usage(output=count(properties.get("completion_tokens")))
    return Spend(model, usage, cost=parse_cost(properties.get("cost")), time=time_or_none(time))
