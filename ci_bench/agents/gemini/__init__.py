"""Gemini CLI: json, stream-json and chat files. None holds a cost, and each counts thinking apart from output."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from ci_bench.agents.agent import Home, Owner, is_within
from ci_bench.agents.claude import is_claude_result
from ci_bench.parsing.reader import Source
from ci_bench.parsing.values import Record, has_field


def is_gemini_summary(record: Record, source: Source) -> bool:
    stats = record.get("stats")
    has_totals = isinstance(stats, dict) and "models" in stats
    is_only_an_error = isinstance(record.get("error"), dict) and set(record) == {"session_id", "error"}
    return "type" not in record and (has_totals or is_only_an_error)


def is_gemini_event(record: Record, source: Source) -> bool:
    if record.get("type") == "result":
        return "status" in record and has_field(record.get("stats"), "total_tokens")
    return record.get("type") == "init" and record.keys() >= {"session_id", "model", "timestamp"}


def may_be_gemini_event(record: Record, source: Source) -> bool:
    kind = record.get("type")
    if kind == "result":
        return "subtype" not in record and not is_claude_result(record, source)
    if kind == "message":
        return "role" in record and "content" in record
    return kind in ("init", "tool_use", "tool_result") and "sessionID" not in record and "sessionId" not in record


def is_gemini_chat(record: Record, source: Source) -> bool:
    return "sessionId" in record and "projectHash" in record and "type" not in record


def may_be_gemini_chat(record: Record, source: Source) -> bool:
    is_a_message = record.get("type") in ("user", "gemini", "error") and "message" not in record
    return is_a_message or is_gemini_chat(record, source) or any(name.startswith("$") for name in record)


def _gemini_owner(record: Record, path: Path, workspace: Path) -> Owner | None:
    """A chat has only the hash of its working directory. Later versions also name that beside the chats."""
    if "projectHash" not in record:
        return None
    spellings = (str(workspace), os.path.realpath(workspace))
    is_ours = record["projectHash"] in set(map(gemini_project_hash, spellings))
    project = next(folder.parent for folder in path.parents if folder.name == "chats")
    with suppress(OSError):
        is_ours |= is_within(os.fsdecode((project / ".project_root").read_bytes().strip()), workspace)
    return Owner(path.parent.name if record.get("kind") == "subagent" else str(record.get("sessionId")), is_ours)


def gemini_project_hash(folder: str | Path) -> str:
    return hashlib.sha256(os.fsencode(folder)).hexdigest()


GEMINI = Home("GEMINI_CLI_HOME", "", ".gemini/tmp", r"[^/]+/chats/.+\.jsonl?", _gemini_owner)
