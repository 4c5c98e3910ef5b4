"""Claude Code: the execution file, a single result, stream-json, the Python SDK's messages, and transcripts."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from ci_bench.agents.agent import Agent, GuardSupport, Home, SetupFiles
from ci_bench.agents.live_sessions import FileFollower, Pairing, ProcessMatch, read_first_record
from ci_bench.core.processes import Process
from ci_bench.parsing.reader import Format, Source
from ci_bench.parsing.values import Record

SUBAGENT_TOOLS = ("Agent", "Task")

_EXECUTION_FILE = "claude-execution-output.json"
_HOME = Home("CLAUDE_CONFIG_DIR", ".claude", "projects", r".+\.jsonl")
# The starts of transcript lines that hold nothing of use, and need not be parsed.
_UNUSED_LINES = tuple(
    b'{"type":"' + kind
    for kind in (b"api-request", b"call-started", b"last-prompt", b"atis-latch", b"tools-used", b"file-history-")
)
_SDK_CLASSES = ("SystemMessage", "UserMessage", "AssistantMessage", "ResultMessage", "StreamEvent")


def is_result(record: Record, source: Source) -> bool:
    return record.get("type") == "result" and ("total_cost_usd" in record or "modelUsage" in record)


def _is_event(record: Record, source: Source) -> bool:
    if "session_id" not in record or "sessionId" in record:
        return is_result(record, source)
    if record.get("type") == "system":
        return record.get("subtype") == "init" and not _names_another_agent(record)
    return is_result(record, source) or _is_reply(record)


def _is_event_in_array(record: Record, source: Source) -> bool:
    return source.is_array and _is_event(record, source)


def _may_be_event(record: Record, source: Source) -> bool:
    kind = record.get("type")
    if kind == "result":
        return "subtype" in record or is_result(record, source)
    if "sessionId" in record:
        return False
    if kind == "system":
        return record.get("subtype") != "init" or not _names_another_agent(record)
    is_a_message = "session_id" in record or isinstance(record.get("message"), dict)
    return kind in ("assistant", "user", "stream_event") and is_a_message


def _names_another_agent(init: Record) -> bool:
    """Other agents copy the form of Claude Code's stream, but count their tokens differently."""
    return "claude_code_version" not in init and any(name.endswith("_version") for name in init)


def _is_reply(record: Record) -> bool:
    message = record.get("message")
    if record.get("type") != "assistant" or not isinstance(message, dict):
        return False
    usage = message.get("usage")
    if not isinstance(usage, dict) or "total_tokens" in usage:
        return False
    return bool(usage.get("input_tokens")) or "cache_creation_input_tokens" in usage


def _is_sdk_message(record: Record, source: Source) -> bool:
    kind = classify_sdk_message(record)
    if kind == "assistant":
        return "parent_tool_use_id" in record or "AssistantMessage" in record.values()
    return kind == "result" and record.get("type") != "result"


def _may_be_sdk_message(record: Record, source: Source) -> bool:
    return classify_sdk_message(record) is not None


def unwrap_sdk_message(record: Record) -> Record:
    """Returns an SDK message's fields. Some programs save them beside the class's name, and others nest them."""
    fields = record.get("data", record.get("message"))
    if record.get("type") in _SDK_CLASSES and "subtype" not in record and isinstance(fields, dict):
        return fields
    return record


def classify_sdk_message(record: Record) -> str | None:
    """Identifies a Python SDK message by its fields, since each program saves the class's name in its own way."""
    record = unwrap_sdk_message(record)
    if "message" in record or "modelUsage" in record or record.get("type") == "message":
        return None
    if "total_cost_usd" in record and ("ResultMessage" in record.values() or {"subtype", "num_turns"} <= record.keys()):
        return "result"
    if "subtype" in record and "data" in record:
        return "system"
    if "event" in record and "parent_tool_use_id" in record:
        return "stream_event"
    if not isinstance(record.get("content"), list | str) or record.get("type") == "gemini":  # Gemini CLI's chat
        return None
    if "model" in record:
        return "assistant"
    return "user" if "parent_tool_use_id" in record or isinstance(record["content"], list) else None


def _is_transcript(record: Record, source: Source) -> bool:
    kind, message = record.get("type"), record.get("message")
    if not isinstance(record.get("sessionId"), str):
        return False
    if kind in ("user", "assistant"):
        return isinstance(message, dict) and ("content" in message or "usage" in message)
    return kind in ("cost-state", "queue-operation", "attachment")


def _may_be_transcript(record: Record, source: Source) -> bool:
    """Qwen Code's chats have these two fields too. Its messages are made of `parts`."""
    if "sessionId" not in record or "type" not in record or "systemPayload" in record:
        return False
    message = record.get("message")
    return not (isinstance(message, dict) and "parts" in message)


def _find_execution_file(environ: Mapping[str, str], workspace: Path) -> list[Path]:
    """Returns the path at which claude-code-action saves its output."""
    if not environ.get("RUNNER_TEMP"):
        return []
    return [Path(environ["RUNNER_TEMP"], _EXECUTION_FILE)]


def _match_process(process: Process, open_files: list[Path], pairing: Pairing) -> Iterator[ProcessMatch]:
    """Claude Code writes its session id and its start time to `sessions/PID.json`."""
    from ci_bench.agents.claude.transcript import TranscriptReader, subagent_files

    projects = _HOME.find_sessions_folder(process)
    record = read_first_record(projects.parent / f"sessions/{process.pid}.json")
    session_id = str(record.get("sessionId"))
    if str(record.get("procStart")) != str(process.start) or not re.fullmatch(r"[\w-]+", session_id):
        return
    files = [file for main in projects.glob(f"*/{session_id}.jsonl") for file in (main, *subagent_files(main))]
    if files:
        yield ProcessMatch(session_id, AGENT.name, process, files, partial(FileFollower, TranscriptReader))


AGENT = Agent(
    name="claude-code",
    title="Claude Code",
    formats=(
        Format("claude-execution-file", "agents.claude.stream.ClaudeStreamReader", _is_event_in_array, _may_be_event),
        Format("claude-result-json", "agents.claude.stream.ClaudeStreamReader", is_result, _may_be_event),
        Format("claude-stream-json", "agents.claude.stream.ClaudeStreamReader", _is_event, _may_be_event),
        Format("claude-python-sdk", "agents.claude.stream.ClaudeSdkReader", _is_sdk_message, _may_be_sdk_message),
        Format(
            "claude-transcript",
            "agents.claude.transcript.TranscriptFileReader",
            _is_transcript,
            _may_be_transcript,
            _UNUSED_LINES,
        ),
    ),
    command="claude",
    setup_files=SetupFiles(
        instructions=(("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md"), ("AGENTS.md", ".claude/AGENTS.md")),
        settings=(".mcp.json", ".claude/settings.json", ".claude/settings.local.json"),
        model_keys=("model", "env.ANTHROPIC_MODEL"),
        servers_key="mcpServers",
        rules_folder=".claude/rules/",
        import_depth=4,
        parses_markdown=True,
        own_folder=".claude/",
    ),
    guard=GuardSupport(
        match_process=_match_process,
        hiding_options=("--no-session-persistence",),
        tool_variable="CLAUDE_PID",
        reports_totals_when_stopped=True,
    ),
    output_name=_EXECUTION_FILE,
    homes=(_HOME,),
    find_outputs=_find_execution_file,
)
