"""The marks and formats of further agents. `is_` is proof; `may_be_` holds only once there has been such proof."""

from ci_bench.readers.format import Format, Source
from ci_bench.readers.values import Record

_COPILOT_TOPICS = ("session.", "assistant.", "user.", "tool.", "model.", "subagent.")
_GH_AW_TOKENS = frozenset(("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"))
_GH_AW_REQUEST = _GH_AW_TOKENS | {"request_id", "provider", "path", "status", "streaming", "response_bytes"}
_GH_AW_TOTALS = _GH_AW_TOKENS | {"effective_tokens", "ai_credits", "primary_model", "provider"}
_OPENHANDS_KINDS = ("Event", "Condensation", "CondensationRequest", "UserRejectObservation")
_PI_MESSAGE_EVENTS = ("message_start", "message_update", "message_end", "turn_end")
_PI_OTHER_EVENTS = ("agent_end", "tool_execution_start", "tool_execution_update", "tool_execution_end")
_PI_ENTRIES = ("message", "model_change", "compaction", "branch_summary", "custom", "custom_message")
_AIDER_FIELDS = frozenset(("event", "properties", "user_id", "time"))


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


FORMATS = (
    Format("copilot-stdout-json", "agents.copilot.events.StdoutReader", is_copilot_stdout, may_be_copilot_stdout),
    Format("copilot-session-events", "agents.copilot.events.SessionReader", is_copilot_session, may_be_copilot_session),
    Format("copilot-usage-json", "agents.copilot.usage.UsageReader", is_copilot_usage, is_copilot_usage),
    Format("gh-aw-token-usage", "agents.gh_aw.LogReader", is_gh_aw_request, is_gh_aw_request),
    Format("gh-aw-agent-usage", "agents.gh_aw.TotalsReader", is_gh_aw_totals, is_gh_aw_totals),
    Format("qwen-json", "agents.qwen.stream.StreamReader", is_qwen_event_in_an_array, may_be_qwen_event),
    Format("qwen-stream-json", "agents.qwen.stream.StreamReader", is_qwen_event, may_be_qwen_event),
    Format("qwen-chat", "agents.qwen.chat.ChatReader", is_qwen_chat, may_be_qwen_chat),
    Format("atif", "agents.atif.TrajectoryReader", is_atif, is_atif),
    Format("mini-swe-agent", "agents.mini_swe_agent.TrajectoryReader", is_mini_swe_agent, is_mini_swe_agent),
    Format("openhands-state", "agents.openhands.ConversationReader", is_openhands, is_openhands),
    Format("pi-json", "agents.pi.MessagesReader", is_pi_event, may_be_pi),
    Format("pi-session", "agents.pi.MessagesReader", is_pi_entry, may_be_pi),
    Format("cline-json", "agents.cline.EventsReader", is_cline_event, may_be_cline_event),
    Format("aider-analytics", "agents.aider.AnalyticsReader", is_aider_event, may_be_aider_event),
)
