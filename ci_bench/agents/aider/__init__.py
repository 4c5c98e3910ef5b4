"""Aider: its analytics log."""

from ci_bench.agents.agent import Agent
from ci_bench.parsing.reader import Format, Source
from ci_bench.parsing.values import Record

_AIDER_FIELDS = frozenset(("event", "properties", "user_id", "time"))


def is_aider_event(record: Record, source: Source) -> bool:
    return record.get("event") in ("message_send_starting", "message_send") and may_be_aider_event(record, source)


def may_be_aider_event(record: Record, source: Source) -> bool:
    return record.keys() >= _AIDER_FIELDS


AGENT = Agent(
    name="aider",
    title="Aider",
    formats=(Format("aider-analytics", "agents.aider.reader.AiderReader", is_aider_event, may_be_aider_event),),
    command="aider",
)
