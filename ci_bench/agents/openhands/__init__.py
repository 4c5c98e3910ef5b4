"""OpenHands: a conversation's saved state and its events."""

from ci_bench.agents.agent import Agent
from ci_bench.parsing.reader import Format, Source
from ci_bench.parsing.values import Record, has_field

_OPENHANDS_KINDS = ("Event", "Condensation", "CondensationRequest", "UserRejectObservation")


def is_openhands(record: Record, source: Source) -> bool:
    if has_field(record.get("stats"), "usage_to_metrics"):
        return True
    kind = record.get("kind")
    if not (isinstance(kind, str) and kind.endswith(_OPENHANDS_KINDS)):
        return False
    return "id" in record and "timestamp" in record and record.get("source") in ("agent", "user", "environment", "hook")


AGENT = Agent(
    name="openhands",
    title="OpenHands",
    formats=(Format("openhands-state", "agents.openhands.reader.OpenHandsReader", is_openhands, is_openhands),),
    command="openhands",
)
