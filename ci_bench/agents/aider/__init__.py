"""Aider: its analytics log."""

from ci_bench.agents.agent import Agent
from ci_bench.parsing.reader import Format, Source
from ci_bench.parsing.values import Record

_FIELDS = frozenset(("event", "properties", "user_id", "time"))


def _is_event(record: Record, source: Source) -> bool:
    return record.get("event") in ("message_send_starting", "message_send") and _may_be_event(record, source)


def _may_be_event(record: Record, source: Source) -> bool:
    return record.keys() >= _FIELDS


AGENT = Agent(
    name="aider",
    title="Aider",
    formats=(Format("aider-analytics", "agents.aider.reader.AiderReader", _is_event, _may_be_event),),
    command="aider",
)
