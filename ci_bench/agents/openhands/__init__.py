"""OpenHands: a conversation's saved state and its events."""

from ci_bench.agents.agent import Agent
from ci_bench.parsing.reader import Format, Source
from ci_bench.parsing.values import Record, has_field

_EVENT_KINDS = ("Event", "Condensation", "CondensationRequest", "UserRejectObservation")


def _is_state_or_event(record: Record, source: Source) -> bool:
    if has_field(record.get("stats"), "usage_to_metrics"):
        return True
    kind = record.get("kind")
    if not (isinstance(kind, str) and kind.endswith(_EVENT_KINDS)):
        return False
    return "id" in record and "timestamp" in record and record.get("source") in ("agent", "user", "environment", "hook")


AGENT = Agent(
    name="openhands",
    title="OpenHands",
    formats=(Format("openhands-state", "agents.openhands.reader.OpenHandsReader", _is_state_or_event),),
    command="openhands",
)
