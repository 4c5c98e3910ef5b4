"""Copilot CLI: its JSON output, its saved events and its usage file.

Their `cost` counts premium requests, and their nano-AIU are GitHub's credits. Neither is used as a cost.
"""

from pathlib import Path

from ci_bench.agents.agent import Agent, Home, SessionHeader, SetupFiles, is_within
from ci_bench.core.parse import lookup
from ci_bench.parsing.reader import Format, Source
from ci_bench.parsing.values import Record, has_field, starts_with

_EVENT_PREFIXES = ("session.", "assistant.", "user.", "tool.", "model.", "subagent.")


def _is_event(record: Record) -> bool:
    return "parentId" in record and isinstance(record.get("data"), dict) and isinstance(record.get("type"), str)


def _is_output(record: Record, source: Source) -> bool:
    """An ephemeral event is one that is printed, but not saved with the session."""
    if record.get("type") == "result":
        return "sessionId" in record and has_field(record.get("usage"), "premiumRequests")
    return "ephemeral" in record and _is_event(record) and starts_with(record["type"], _EVENT_PREFIXES)


def _may_be_output(record: Record, source: Source) -> bool:
    return _is_output(record, source) or (_is_event(record) and record["type"] != "session.start")


def _is_saved_event(record: Record, source: Source) -> bool:
    kinds = ("session.start", "session.resume", "session.usage_record", "session.shutdown")
    return record.get("type") in kinds and _is_event(record)


def _may_be_saved_event(record: Record, source: Source) -> bool:
    return _is_event(record) and not record.get("ephemeral")


def _is_usage_file(record: Record, source: Source) -> bool:
    return "modelMetrics" in record and ("totalPremiumRequestCost" in record or "totalNanoAiu" in record)


def _parse_header(record: Record, path: Path, workspace: Path) -> SessionHeader | None:
    if record.get("type") != "session.start":
        return None
    cwd = lookup(record, "data.context.cwd")
    return SessionHeader(str(lookup(record, "data.sessionId")), is_within(cwd, workspace))


AGENT = Agent(
    name="copilot-cli",
    title="Copilot CLI",
    formats=(
        Format("copilot-stdout-json", "agents.copilot.reader.CopilotStdoutReader", _is_output, _may_be_output),
        Format(
            "copilot-session-events", "agents.copilot.reader.CopilotEventsReader", _is_saved_event, _may_be_saved_event
        ),
        Format("copilot-usage-json", "agents.copilot.reader.CopilotUsageReader", _is_usage_file),
    ),
    command="copilot",
    setup_files=SetupFiles(  # from its manual, not measured
        instructions=((".github/copilot-instructions.md", "AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "GEMINI.md"),),
        settings=(".mcp.json", ".github/copilot/settings.json", ".github/copilot/settings.local.json"),
        model_keys=("model",),
        servers_key="mcpServers",
        import_depth=2,  # at least; the manual names no limit
        own_folder=".github/instructions/",
        other_globs=(".github/copilot/**",),
    ),
    homes=(Home("COPILOT_HOME", ".copilot", "session-state", r"[^/]+/events\.jsonl"),),
    parse_header=_parse_header,
)
