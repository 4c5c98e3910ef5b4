"""Codex: `exec --json` and rollouts."""

from pathlib import Path

from ci_bench.agents.agent import Home, Owner, is_within
from ci_bench.core.parse import lookup
from ci_bench.parsing.reader import Source
from ci_bench.parsing.values import Record

_CODEX_EVENTS = ("thread.started", "turn.started", "turn.completed", "turn.failed")
_CODEX_ITEMS = ("item.started", "item.updated", "item.completed")


def is_codex_event(record: Record, source: Source) -> bool:
    return record.get("type") == "thread.started"


def may_be_codex_event(record: Record, source: Source) -> bool:
    return record.get("type") in _CODEX_EVENTS + _CODEX_ITEMS


def is_codex_rollout(record: Record, source: Source) -> bool:
    return record.get("type") == "session_meta" and "payload" in record


def may_be_codex_rollout(record: Record, source: Source) -> bool:
    return "type" in record and isinstance(record.get("payload"), dict)


def _codex_owner(record: Record, path: Path, workspace: Path) -> Owner | None:
    if record.get("type") != "session_meta":
        return None
    ids = (lookup(record, f"payload.{name}") for name in ("session_id", "parent_thread_id", "id"))
    return Owner(str(next(filter(None, ids), "")), is_within(lookup(record, "payload.cwd"), workspace))


CODEX = Home("CODEX_HOME", ".codex", "sessions", r"(.+/)?rollout-[^/]+\.jsonl", _codex_owner)
