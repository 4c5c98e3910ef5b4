"""Claude Code: the execution file, stream-json, the lone result, and transcripts."""

from ci_bench.agents.agent import Home, owner_by_cwd
from ci_bench.parsing.reader import Source
from ci_bench.parsing.values import Record

CLAUDE_BALLAST = tuple(
    b'{"type":"' + kind
    for kind in (b"api-request", b"call-started", b"last-prompt", b"atis-latch", b"tools-used", b"file-history-")
)
CLAUDE_SUBAGENT_TOOLS = ("Agent", "Task")
_SDK_CLASSES = ("SystemMessage", "UserMessage", "AssistantMessage", "ResultMessage", "StreamEvent")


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
    if not isinstance(usage, dict) or "total_tokens" in usage:
        return False
    return bool(usage.get("input_tokens")) or "cache_creation_input_tokens" in usage


def is_claude_sdk_message(record: Record, source: Source) -> bool:
    kind = kind_of_sdk_message(record)
    if kind == "assistant":
        return "parent_tool_use_id" in record or "AssistantMessage" in record.values()
    return kind == "result" and record.get("type") != "result"


def may_be_claude_sdk_message(record: Record, source: Source) -> bool:
    return kind_of_sdk_message(record) is not None


def fields_of_sdk_message(record: Record) -> Record:
    """Some programs save them beside the class's name, and others below it."""
    fields = record.get("data", record.get("message"))
    if record.get("type") in _SDK_CLASSES and "subtype" not in record and isinstance(fields, dict):
        return fields
    return record


def kind_of_sdk_message(record: Record) -> str | None:
    """The Python SDK's classes are known by their fields, since each program saves their names its own way."""
    record = fields_of_sdk_message(record)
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


CLAUDE = Home("CLAUDE_CONFIG_DIR", ".claude", "projects", r".+\.jsonl", owner_by_cwd)
