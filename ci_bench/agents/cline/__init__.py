"""Cline: its JSON output."""

from ci_bench.agents.agent import Agent
from ci_bench.parsing.reader import Format, Source
from ci_bench.parsing.values import Record, has_field


def _is_event(record: Record, source: Source) -> bool:
    if record.get("type") == "run_result":
        return "finishReason" in record and "iterations" in record
    event = record.get("event")
    return record.get("type") == "agent_event" and (
        has_field(event, "conversationId") or has_field(event, "totalInputTokens")
    )


def _may_be_event(record: Record, source: Source) -> bool:
    return "ts" in record and record.get("type") in ("agent_event", "run_start", "run_result")


AGENT = Agent(
    name="cline",
    title="Cline",
    formats=(Format("cline-json", "agents.cline.reader.ClineReader", _is_event, _may_be_event),),
    command="cline",
)
