"""OpenHands: a conversation's saved state and its events."""

from ci_bench.agents.agent import Agent
from ci_bench.agents.agent import Home as Home
from ci_bench.agents.agent import SessionHeader as SessionHeader
from ci_bench.agents.agent import SetupFiles as SetupFiles
from ci_bench.agents.agent import is_within as is_within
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
    formats=(Format("openhands-state", "agents.openhands.reader.ConversationReader", is_openhands, is_openhands),),
    command="openhands",
)
