"""What shows that a record is a given agent's. `is_` is proof; `may_be_` holds only once there has been such proof."""

from ci_bench.readers.format import Source
from ci_bench.readers.values import Record

_CODEX_EVENTS = ("thread.started", "turn.started", "turn.completed", "turn.failed")
_CODEX_ITEMS = ("item.started", "item.updated", "item.completed")


def is_claude_result(record: Record, source: Source) -> bool:
    return record.get("type") == "result" and ("total_cost_usd" in record or "modelUsage" in record)


def is_claude_event(record: Record, source: Source) -> bool:
    if "session_id" not in record or "sessionId" in record:
        return is_claude_result(record, source)
    if record.get("type") == "system":
        return record.get("subtype") == "init" and not _names_another_agent(record)
    return is_claude_result(record, source) or _has_claudes_reply(record)


def is_claude_event_in_an_array(record: Record, source: Source) -> bool:
    return source.is_array and is_claude_event(record, source)


def may_be_claude_event(record: Record, source: Source) -> bool:
    kind = record.get("type")
    if kind == "result":
        return "subtype" in record or is_claude_result(record, source)
    if "sessionId" in record:
        return False
    if kind == "system":
        return record.get("subtype") != "init" or not _names_another_agent(record)
    is_a_message = "session_id" in record or isinstance(record.get("message"), dict)
    return kind in ("assistant", "user", "stream_event") and is_a_message


def _names_another_agent(init: Record) -> bool:
    """Other agents copy the form of Claude Code's stream, but count their tokens differently."""
    return "claude_code_version" not in init and any(name.endswith("_version") for name in init)


def _has_claudes_reply(record: Record) -> bool:
    message = record.get("message")
    if record.get("type") != "assistant" or not isinstance(message, dict):
        return False
    usage = message.get("usage")
    return isinstance(usage, dict) and "input_tokens" in usage and "total_tokens" not in usage


def is_claude_sdk_message(record: Record, source: Source) -> bool:
    kind = kind_of_sdk_message(record)
    if kind == "assistant":
        return "parent_tool_use_id" in record or "AssistantMessage" in record.values()
    return kind == "result" and record.get("type") != "result"


def may_be_claude_sdk_message(record: Record, source: Source) -> bool:
    return kind_of_sdk_message(record) is not None


def kind_of_sdk_message(record: Record) -> str | None:
    """The Python SDK's classes are known by their fields, since each program saves their names its own way."""
    if "message" in record or "modelUsage" in record or record.get("type") == "message":
        return None
    if "total_cost_usd" in record and ("ResultMessage" in record.values() or {"subtype", "num_turns"} <= record.keys()):
        return "result"
    if "subtype" in record and "data" in record:
        return "system"
    if "event" in record and "parent_tool_use_id" in record:
        return "stream_event"
    if not isinstance(record.get("content"), list | str) or record.get("type") == "gemini":
        return None
    if "model" in record:
        return "assistant"
    return "user" if "parent_tool_use_id" in record or isinstance(record["content"], list) else None


def is_claude_transcript(record: Record, source: Source) -> bool:
    kind, message = record.get("type"), record.get("message")
    if not isinstance(record.get("sessionId"), str):
        return False
    if kind in ("user", "assistant"):
        return isinstance(message, dict) and ("content" in message or "usage" in message)
    return kind in ("cost-state", "queue-operation", "attachment")


def may_be_claude_transcript(record: Record, source: Source) -> bool:
    """Qwen Code's chats have these two fields too. Its messages are made of `parts`."""
    if "sessionId" not in record or "type" not in record or "systemPayload" in record:
        return False
    message = record.get("message")
    return not (isinstance(message, dict) and "parts" in message)


def is_codex_event(record: Record, source: Source) -> bool:
    return record.get("type") == "thread.started"


def may_be_codex_event(record: Record, source: Source) -> bool:
    return record.get("type") in _CODEX_EVENTS + _CODEX_ITEMS


def is_codex_rollout(record: Record, source: Source) -> bool:
    return record.get("type") == "session_meta" and "payload" in record


def may_be_codex_rollout(record: Record, source: Source) -> bool:
    return "type" in record and isinstance(record.get("payload"), dict)


def is_gemini_summary(record: Record, source: Source) -> bool:
    stats = record.get("stats")
    has_totals = isinstance(stats, dict) and "models" in stats
    is_only_an_error = isinstance(record.get("error"), dict) and set(record) == {"session_id", "error"}
    return "type" not in record and (has_totals or is_only_an_error)


def is_gemini_event(record: Record, source: Source) -> bool:
    return record.get("type") == "init" and "session_id" in record


def may_be_gemini_event(record: Record, source: Source) -> bool:
    kind = record.get("type")
    if kind == "result":
        return "subtype" not in record and not is_claude_result(record, source)
    if kind == "message":
        return "role" in record
    return kind in ("init", "tool_use", "tool_result") and "sessionID" not in record and "sessionId" not in record


def is_gemini_chat(record: Record, source: Source) -> bool:
    return "sessionId" in record and "projectHash" in record and "type" not in record


def may_be_gemini_chat(record: Record, source: Source) -> bool:
    is_a_message = record.get("type") in ("user", "gemini", "error") and "message" not in record
    return is_a_message or is_gemini_chat(record, source) or any(name.startswith("$") for name in record)


def is_opencode_event(record: Record, source: Source) -> bool:
    return "sessionID" in record and ("part" in record or record.get("type") == "error")


def is_opencode_export(record: Record, source: Source) -> bool:
    info = record.get("info")
    return isinstance(info, dict) and "id" in info and isinstance(record.get("messages"), list)
