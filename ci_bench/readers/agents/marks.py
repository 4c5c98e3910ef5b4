"""What shows that a record is a given agent's. `is_` is proof; `may_be_` holds only once there has been such proof."""

from ci_bench.readers.format import Source
from ci_bench.readers.values import Record

CLAUDE_BALLAST = tuple(
    b'{"type":"' + kind
    for kind in (b"api-request", b"call-started", b"last-prompt", b"atis-latch", b"tools-used", b"file-history-")
)
CLAUDE_SUBAGENT_TOOLS = ("Agent", "Task")
_SDK_CLASSES = ("SystemMessage", "UserMessage", "AssistantMessage", "ResultMessage", "StreamEvent")
_CODEX_EVENTS = ("thread.started", "turn.started", "turn.completed", "turn.failed")
_CODEX_ITEMS = ("item.started", "item.updated", "item.completed")
_COPILOT_TOPICS = ("session.", "assistant.", "user.", "tool.", "model.", "subagent.")
_GH_AW_TOKENS = frozenset(("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"))
_GH_AW_REQUEST = _GH_AW_TOKENS | {"request_id", "provider", "path", "status", "streaming", "response_bytes"}
_GH_AW_TOTALS = _GH_AW_TOKENS | {"effective_tokens", "ai_credits", "primary_model", "provider"}
_OPENHANDS_KINDS = ("Event", "Condensation", "CondensationRequest", "UserRejectObservation")
_PI_MESSAGE_EVENTS = ("message_start", "message_update", "message_end", "turn_end")
_PI_OTHER_EVENTS = ("agent_end", "tool_execution_start", "tool_execution_update", "tool_execution_end")
_PI_ENTRIES = ("message", "model_change", "compaction", "branch_summary", "custom", "custom_message")
_AIDER_FIELDS = frozenset(("event", "properties", "user_id", "time"))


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
    if record.get("type") == "result":
        return "status" in record and _has(record.get("stats"), "total_tokens")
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


def is_opencode_event(record: Record, source: Source) -> bool:
    return "sessionID" in record and ("part" in record or record.get("type") == "error")


def is_opencode_export(record: Record, source: Source) -> bool:
    info = record.get("info")
    return isinstance(info, dict) and "id" in info and isinstance(record.get("messages"), list)


def _starts_with(value: object, prefixes: str | tuple[str, ...]) -> bool:
    return isinstance(value, str) and value.startswith(prefixes)


def _has(value: object, field: str) -> bool:
    return isinstance(value, dict) and field in value


def _is_copilot_event(record: Record) -> bool:
    return "parentId" in record and isinstance(record.get("data"), dict) and isinstance(record.get("type"), str)


def is_copilot_stdout(record: Record, source: Source) -> bool:
    """An ephemeral event is one that is printed, but not saved with the session."""
    if record.get("type") == "result":
        return "sessionId" in record and _has(record.get("usage"), "premiumRequests")
    return "ephemeral" in record and _is_copilot_event(record) and _starts_with(record["type"], _COPILOT_TOPICS)


def may_be_copilot_stdout(record: Record, source: Source) -> bool:
    return is_copilot_stdout(record, source) or (_is_copilot_event(record) and record["type"] != "session.start")


def is_copilot_session(record: Record, source: Source) -> bool:
    kinds = ("session.start", "session.resume", "session.usage_record", "session.shutdown")
    return record.get("type") in kinds and _is_copilot_event(record)


def may_be_copilot_session(record: Record, source: Source) -> bool:
    return _is_copilot_event(record) and not record.get("ephemeral")


def is_copilot_usage(record: Record, source: Source) -> bool:
    return "modelMetrics" in record and ("totalPremiumRequestCost" in record or "totalNanoAiu" in record)


def is_gh_aw_request(record: Record, source: Source) -> bool:
    """Early versions name no schema."""
    return _starts_with(record.get("_schema"), "token-usage/") or record.keys() >= _GH_AW_REQUEST


def is_gh_aw_totals(record: Record, source: Source) -> bool:
    """Any step log may have the four token fields, so with only those, the file's name must show it."""
    if "ai_credits" in record and "premium_requests" in record:
        return True
    if not record.keys() >= _GH_AW_TOKENS:
        return False
    if "ambient_context" in record or ("ai_credits" in record and "primary_model" in record):
        return True
    return record.keys() <= _GH_AW_TOTALS and source.path is not None and source.path.stem == "agent_usage"


def is_qwen_event(record: Record, source: Source) -> bool:
    return record.get("type") == "system" and "qwen_code_version" in record


def is_qwen_event_in_an_array(record: Record, source: Source) -> bool:
    return source.is_array and is_qwen_event(record, source)


def may_be_qwen_event(record: Record, source: Source) -> bool:
    """The stream has the form of Claude Code's, which alone has costs and cache writes."""
    kind, message = record.get("type"), record.get("message")
    if "session_id" not in record or "total_cost_usd" in record:
        return False
    if isinstance(message, dict) and _has(message.get("usage"), "cache_creation_input_tokens"):
        return False
    if kind == "result":
        return "subtype" in record
    if record.get("subtype") == "init":
        return is_qwen_event(record, source)
    return kind in ("system", "assistant", "user", "stream_event")


def is_qwen_chat(record: Record, source: Source) -> bool:
    if "sessionId" not in record or "parentUuid" not in record:
        return False
    return "systemPayload" in record or _has(record.get("message"), "parts")


def may_be_qwen_chat(record: Record, source: Source) -> bool:
    return is_qwen_chat(record, source) or ("sessionId" in record and "usageMetadata" in record)


def is_atif(record: Record, source: Source) -> bool:
    return _starts_with(record.get("schema_version"), "ATIF-")


def is_mini_swe_agent(record: Record, source: Source) -> bool:
    return _starts_with(record.get("trajectory_format"), "mini-swe-agent")


def is_openhands(record: Record, source: Source) -> bool:
    """A conversation's state, or one of its events."""
    if _has(record.get("stats"), "usage_to_metrics"):
        return True
    kind = record.get("kind")
    if not (isinstance(kind, str) and kind.endswith(_OPENHANDS_KINDS)):
        return False
    return "id" in record and "timestamp" in record and record.get("source") in ("agent", "user", "environment", "hook")


def is_pi_header(record: Record) -> bool:
    return record.get("type") == "session" and "id" in record and "cwd" in record


def _has_pis_message(record: Record) -> bool:
    return _has(record.get("message"), "role") and _has(record.get("message"), "timestamp")


def is_pi_event(record: Record, source: Source) -> bool:
    return record.get("type") in _PI_MESSAGE_EVENTS and _has_pis_message(record)


def is_pi_entry(record: Record, source: Source) -> bool:
    return record.get("type") == "message" and "parentId" in record and _has_pis_message(record)


def may_be_pi(record: Record, source: Source) -> bool:
    """Both of pi's forms start with the same header, so the one that shows first takes the other too."""
    kind = record.get("type")
    if kind in _PI_ENTRIES:
        return "parentId" in record
    return kind in (*_PI_MESSAGE_EVENTS, *_PI_OTHER_EVENTS, "compaction_end") or is_pi_header(record)


def is_cline_event(record: Record, source: Source) -> bool:
    if record.get("type") == "run_result":
        return "finishReason" in record and "iterations" in record
    event = record.get("event")
    return record.get("type") == "agent_event" and (_has(event, "conversationId") or _has(event, "totalInputTokens"))


def may_be_cline_event(record: Record, source: Source) -> bool:
    return "ts" in record and record.get("type") in ("agent_event", "run_start", "run_result")


def is_aider_event(record: Record, source: Source) -> bool:
    return record.get("event") in ("message_send_starting", "message_send") and may_be_aider_event(record, source)


def may_be_aider_event(record: Record, source: Source) -> bool:
    return record.keys() >= _AIDER_FIELDS
