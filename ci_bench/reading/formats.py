"""Every format that ci-bench reads, in the order in which they are tried."""

from ci_bench.agents.aider import is_aider_event, may_be_aider_event
from ci_bench.agents.atif import is_atif
from ci_bench.agents.claude import (
    CLAUDE_BALLAST,
    is_claude_event,
    is_claude_event_in_an_array,
    is_claude_result,
    is_claude_sdk_message,
    is_claude_transcript,
    may_be_claude_event,
    may_be_claude_sdk_message,
    may_be_claude_transcript,
)
from ci_bench.agents.cline import is_cline_event, may_be_cline_event
from ci_bench.agents.codex import is_codex_event, is_codex_rollout, may_be_codex_event, may_be_codex_rollout
from ci_bench.agents.copilot import (
    is_copilot_session,
    is_copilot_stdout,
    is_copilot_usage,
    may_be_copilot_session,
    may_be_copilot_stdout,
)
from ci_bench.agents.gemini import (
    is_gemini_chat,
    is_gemini_event,
    is_gemini_summary,
    may_be_gemini_chat,
    may_be_gemini_event,
)
from ci_bench.agents.gh_aw import is_gh_aw_request, is_gh_aw_totals
from ci_bench.agents.mini_swe_agent import is_mini_swe_agent
from ci_bench.agents.opencode import is_opencode_event, is_opencode_export
from ci_bench.agents.openhands import is_openhands
from ci_bench.agents.pi import is_pi_entry, is_pi_event, may_be_pi
from ci_bench.agents.qwen import (
    is_qwen_chat,
    is_qwen_event,
    is_qwen_event_in_an_array,
    may_be_qwen_chat,
    may_be_qwen_event,
)
from ci_bench.core.errors import InputError
from ci_bench.parsing.reader import Format, Mark, Source
from ci_bench.parsing.values import Record
from ci_bench.reading import otel
from ci_bench.reading.own_logs import is_message, is_run_line, is_step


def _agent(name: str, reader: str, recognises: Mark, keeps: Mark | None = None) -> Format:
    return Format(name, f"agents.{reader}", recognises, keeps or recognises)


def _telemetry(name: str, reader: str, recognises: Mark, keeps: Mark | None = None) -> Format:
    return Format(name, f"reading.otel.reader.{reader}", recognises, keeps or recognises)


def _generic(name: str, reader: str, recognises: Mark) -> Format:
    return Format(name, f"reading.{reader}", recognises, any_record)


def any_record(record: Record, source: Source) -> bool:
    return True


# Run lines are known by a file's first record.
RUNS = _generic("runs", "own_logs.RunLinesReader", is_run_line)

# An agent's own marks decide at once.
_CLAUDE_STREAM = "claude.stream.StreamReader"
AGENT_FORMATS = (
    _agent("claude-execution-file", _CLAUDE_STREAM, is_claude_event_in_an_array, may_be_claude_event),
    _agent("claude-result-json", _CLAUDE_STREAM, is_claude_result, may_be_claude_event),
    _agent("claude-stream-json", _CLAUDE_STREAM, is_claude_event, may_be_claude_event),
    _agent("claude-python-sdk", "claude.stream.SdkReader", is_claude_sdk_message, may_be_claude_sdk_message),
    _agent(
        "claude-transcript",
        "claude.transcript.TranscriptsReader",
        is_claude_transcript,
        may_be_claude_transcript,
    )._replace(ballast=CLAUDE_BALLAST),
    _agent("codex-exec-json", "codex.events.EventsReader", is_codex_event, may_be_codex_event),
    _agent("codex-rollout", "codex.rollout.RolloutsReader", is_codex_rollout, may_be_codex_rollout),
    _agent("gemini-json", "gemini.reader.SummaryReader", is_gemini_summary),
    _agent("gemini-stream-json", "gemini.reader.StreamReader", is_gemini_event, may_be_gemini_event),
    _agent("gemini-chat", "gemini.reader.ChatsReader", is_gemini_chat, may_be_gemini_chat),
    _agent("opencode-run-json", "opencode.reader.EventsReader", is_opencode_event),
    _agent("opencode-export", "opencode.reader.ExportReader", is_opencode_export),
    _agent("copilot-stdout-json", "copilot.reader.StdoutReader", is_copilot_stdout, may_be_copilot_stdout),
    _agent("copilot-session-events", "copilot.reader.SessionReader", is_copilot_session, may_be_copilot_session),
    _agent("copilot-usage-json", "copilot.reader.UsageReader", is_copilot_usage),
    _agent("gh-aw-token-usage", "gh_aw.reader.LogReader", is_gh_aw_request),
    _agent("gh-aw-agent-usage", "gh_aw.reader.TotalsReader", is_gh_aw_totals),
    _agent("qwen-json", "qwen.reader.StreamReader", is_qwen_event_in_an_array, may_be_qwen_event),
    _agent("qwen-stream-json", "qwen.reader.StreamReader", is_qwen_event, may_be_qwen_event),
    _agent("qwen-chat", "qwen.reader.ChatReader", is_qwen_chat, may_be_qwen_chat),
    _agent("atif", "atif.reader.TrajectoryReader", is_atif),
    _agent("mini-swe-agent", "mini_swe_agent.reader.TrajectoryReader", is_mini_swe_agent),
    _agent("openhands-state", "openhands.reader.ConversationReader", is_openhands),
    _agent("pi-json", "pi.reader.MessagesReader", is_pi_event, may_be_pi),
    _agent("pi-session", "pi.reader.MessagesReader", is_pi_entry, may_be_pi),
    _agent("cline-json", "cline.reader.EventsReader", is_cline_event, may_be_cline_event),
    _agent("aider-analytics", "aider.reader.AnalyticsReader", is_aider_event, may_be_aider_event),
    _telemetry("otel-python-console", "ConsoleReader", otel.is_console_output, otel.may_be_console_output),
    _telemetry("otlp-protobuf", "OtlpReader", otel.is_from_protobuf),
    _telemetry("otlp-json", "OtlpReader", otel.is_otlp),
    _telemetry("copilot-otel-file", "CopilotReader", otel.is_copilots, otel.may_be_copilots),
)

# Many a line could pass for one of these, so they count only in a file that has no agent's marks.
MESSAGES = _generic("messages", "own_logs.MessagesReader", is_message)
LOOSE_FORMATS = (MESSAGES, _generic("steps", "step_log.StepsReader", is_step))

# A table has no JSON records, and so no Reader; see `generic.table`.
CSV = "csv"


def format_named(name: str, source: Source) -> Format:
    formats = {each.name: each for each in (*AGENT_FORMATS, RUNS, *LOOSE_FORMATS)}
    if not source.options.plain_messages:
        del formats[MESSAGES.name]
    if name not in formats:
        raise InputError(f"unknown format {name!r}; choose from {', '.join([*formats, CSV])}")
    return formats[name]


def first_match(formats: tuple[Format, ...], record: Record, source: Source) -> Format | None:
    return next((format for format in formats if format.recognises(record, source)), None)
