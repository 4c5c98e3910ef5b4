"""Copilot CLI: its JSON output, its usage file and its saved events.

Their `cost` counts premium requests and their nano-AIU are GitHub's credits. Neither is used as a cost.
"""

from pathlib import Path

from ci_bench.agents.agent import Home, Owner, is_within
from ci_bench.core.parse import lookup
from ci_bench.parsing.reader import Source
from ci_bench.parsing.values import Record, has_field, starts_with

_COPILOT_TOPICS = ("session.", "assistant.", "user.", "tool.", "model.", "subagent.")


def _is_copilot_event(record: Record) -> bool:
    return "parentId" in record and isinstance(record.get("data"), dict) and isinstance(record.get("type"), str)


def is_copilot_stdout(record: Record, source: Source) -> bool:
    """An ephemeral event is one that is printed, but not saved with the session."""
    if record.get("type") == "result":
        return "sessionId" in record and has_field(record.get("usage"), "premiumRequests")
    return "ephemeral" in record and _is_copilot_event(record) and starts_with(record["type"], _COPILOT_TOPICS)


def may_be_copilot_stdout(record: Record, source: Source) -> bool:
    return is_copilot_stdout(record, source) or (_is_copilot_event(record) and record["type"] != "session.start")


def is_copilot_session(record: Record, source: Source) -> bool:
    kinds = ("session.start", "session.resume", "session.usage_record", "session.shutdown")
    return record.get("type") in kinds and _is_copilot_event(record)


def may_be_copilot_session(record: Record, source: Source) -> bool:
    return _is_copilot_event(record) and not record.get("ephemeral")


def is_copilot_usage(record: Record, source: Source) -> bool:
    return "modelMetrics" in record and ("totalPremiumRequestCost" in record or "totalNanoAiu" in record)


def _copilot_owner(record: Record, path: Path, workspace: Path) -> Owner | None:
    if record.get("type") != "session.start":
        return None
    return Owner(str(lookup(record, "data.sessionId")), is_within(lookup(record, "data.context.cwd"), workspace))


COPILOT = Home("COPILOT_HOME", ".copilot", "session-state", r"[^/]+/events\.jsonl", _copilot_owner)
