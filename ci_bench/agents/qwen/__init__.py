"""Qwen Code: its json and stream-json output, and its chat files. None holds a cost."""

from ci_bench.agents.agent import Home, owner_by_cwd
from ci_bench.parsing.reader import Source
from ci_bench.parsing.values import Record, has_field


def is_qwen_event(record: Record, source: Source) -> bool:
    return record.get("type") == "system" and "qwen_code_version" in record


def is_qwen_event_in_an_array(record: Record, source: Source) -> bool:
    return source.is_array and is_qwen_event(record, source)


def may_be_qwen_event(record: Record, source: Source) -> bool:
    """The stream has the form of Claude Code's, which alone has costs and cache writes."""
    kind, message = record.get("type"), record.get("message")
    if "session_id" not in record or "total_cost_usd" in record:
        return False
    if isinstance(message, dict) and has_field(message.get("usage"), "cache_creation_input_tokens"):
        return False
    if kind == "result":
        return "subtype" in record
    if record.get("subtype") == "init":
        return is_qwen_event(record, source)
    return kind in ("system", "assistant", "user", "stream_event")


def is_qwen_chat(record: Record, source: Source) -> bool:
    if "sessionId" not in record or "parentUuid" not in record:
        return False
    return "systemPayload" in record or has_field(record.get("message"), "parts")


def may_be_qwen_chat(record: Record, source: Source) -> bool:
    return is_qwen_chat(record, source) or ("sessionId" in record and "usageMetadata" in record)


QWEN = Home("QWEN_HOME", ".qwen", "projects", r"[^/]+/chats/.+\.jsonl", owner_by_cwd)
