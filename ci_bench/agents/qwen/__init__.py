"""Qwen Code: its json and stream-json output, and its chat files. None holds a cost."""

from ci_bench.agents.agent import Agent, Home, SetupFiles
from ci_bench.parsing.reader import Format, Source
from ci_bench.parsing.values import Record, has_field

_HOME = Home("QWEN_HOME", ".qwen", "projects", r"[^/]+/chats/.+\.jsonl")


def is_init(record: Record, source: Source) -> bool:
    return record.get("type") == "system" and "qwen_code_version" in record


def _is_init_in_array(record: Record, source: Source) -> bool:
    return source.is_array and is_init(record, source)


def _may_be_event(record: Record, source: Source) -> bool:
    """The stream looks like Claude Code's, but has neither costs nor cache writes."""
    kind, message = record.get("type"), record.get("message")
    if "session_id" not in record or "total_cost_usd" in record:
        return False
    if isinstance(message, dict) and has_field(message.get("usage"), "cache_creation_input_tokens"):
        return False
    if kind == "result":
        return "subtype" in record
    if record.get("subtype") == "init":
        return is_init(record, source)
    return kind in ("system", "assistant", "user", "stream_event")


def _is_chat(record: Record, source: Source) -> bool:
    if "sessionId" not in record or "parentUuid" not in record:
        return False
    return "systemPayload" in record or has_field(record.get("message"), "parts")


def _may_be_chat(record: Record, source: Source) -> bool:
    return _is_chat(record, source) or ("sessionId" in record and "usageMetadata" in record)


AGENT = Agent(
    name="qwen-code",
    title="Qwen Code",
    formats=(
        Format("qwen-json", "agents.qwen.reader.QwenStreamReader", _is_init_in_array, _may_be_event),
        Format("qwen-stream-json", "agents.qwen.reader.QwenStreamReader", is_init, _may_be_event),
        Format("qwen-chat", "agents.qwen.reader.QwenChatReader", _is_chat, _may_be_chat),
    ),
    command="qwen",
    setup_files=SetupFiles(  # from its manual, not measured
        instructions=(("QWEN.md", "AGENTS.md", ".qwen/QWEN.local.md"),),
        settings=(".qwen/settings.json",),
        model_keys=("model.name",),
        servers_key="mcpServers",
        instructions_key="context.fileName",
        rules_folder=".qwen/rules/",
        import_depth=5,
        own_folder=".qwen/",
    ),
    homes=(_HOME, _HOME._replace(variable="QWEN_RUNTIME_DIR")),  # the second variable moves only the sessions
)
