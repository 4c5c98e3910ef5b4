"""pi: its JSON output and its session files."""

from pathlib import Path

from ci_bench.agents.agent import Agent, Home, SessionHeader, SetupFiles, is_within
from ci_bench.parsing.reader import Format, Source
from ci_bench.parsing.values import Record, has_field

_MESSAGE_EVENTS = ("message_start", "message_update", "message_end", "turn_end")
_OTHER_EVENTS = ("agent_end", "tool_execution_start", "tool_execution_update", "tool_execution_end")
_ENTRIES = ("message", "model_change", "compaction", "branch_summary", "custom", "custom_message")


def is_header(record: Record) -> bool:
    return record.get("type") == "session" and "id" in record and "cwd" in record


def _has_message(record: Record) -> bool:
    return has_field(record.get("message"), "role") and has_field(record.get("message"), "timestamp")


def _is_event(record: Record, source: Source) -> bool:
    return record.get("type") in _MESSAGE_EVENTS and _has_message(record)


def _is_entry(record: Record, source: Source) -> bool:
    return record.get("type") == "message" and _has_message(record) and ("parentId" in record or "timestamp" in record)


def _may_be_event_or_entry(record: Record, source: Source) -> bool:
    """Both formats start with the same header, so whichever is recognised first takes the other's records too."""
    kind = record.get("type")
    if kind in _ENTRIES:
        return "parentId" in record or _is_entry(record, source) or record.keys() >= {"summary", "timestamp"}
    return kind in (*_MESSAGE_EVENTS, *_OTHER_EVENTS, "compaction_end") or is_header(record)


def _parse_header(record: Record, path: Path, workspace: Path) -> SessionHeader | None:
    if record.get("type") != "session":
        return None
    is_fork = "parentSession" in record or "branchedFrom" in record
    return SessionHeader(str(record.get("id")), is_within(record.get("cwd"), workspace), is_fork)


AGENT = Agent(
    name="pi",
    title="pi",
    formats=(
        Format("pi-json", "agents.pi.reader.PiReader", _is_event, _may_be_event_or_entry),
        Format("pi-session", "agents.pi.reader.PiReader", _is_entry, _may_be_event_or_entry),
    ),
    command="pi",
    setup_files=SetupFiles(  # from its manual, not measured
        instructions=(("AGENTS.md",), ("CLAUDE.md",)),
        settings=(".pi/settings.json",),
        model_keys=("defaultModel",),
        servers_key="",  # it has no MCP
        own_folder=".pi/",
    ),
    homes=(
        Home("PI_CODING_AGENT_DIR", ".pi/agent", "sessions", r".+\.jsonl"),
        Home("PI_CODING_AGENT_SESSION_DIR", ".pi/agent/sessions", "", r".+\.jsonl"),  # moves only the sessions
    ),
    parse_header=_parse_header,
)
