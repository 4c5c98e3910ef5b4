"""Every format that ci-bench reads, in the order in which they are tried."""

from ci_bench.errors import InputError
from ci_bench.readers.agents import marks
from ci_bench.readers.format import Format, Mark, Source
from ci_bench.readers.generic import messages, run_lines, step_marks
from ci_bench.readers.telemetry import marks as otel
from ci_bench.readers.values import Record


def _agent(name: str, reader: str, recognises: Mark, keeps: Mark | None = None) -> Format:
    return Format(name, f"agents.{reader}", recognises, keeps or recognises)


def _telemetry(name: str, reader: str, recognises: Mark, keeps: Mark | None = None) -> Format:
    return Format(name, f"telemetry.reader.{reader}", recognises, keeps or recognises)


def _generic(name: str, reader: str, recognises: Mark) -> Format:
    return Format(name, f"generic.{reader}", recognises, any_record)


def any_record(record: Record, source: Source) -> bool:
    return True


# Run lines are known by a file's first record.
RUNS = _generic("runs", "run_lines.RunLinesReader", run_lines.recognises)

# An agent's own marks decide at once.
_CLAUDE_STREAM = "claude.stream.StreamReader"
AGENT_FORMATS = (
    _agent("claude-execution-file", _CLAUDE_STREAM, marks.is_claude_event_in_an_array, marks.may_be_claude_event),
    _agent("claude-result-json", _CLAUDE_STREAM, marks.is_claude_result, marks.may_be_claude_event),
    _agent("claude-stream-json", _CLAUDE_STREAM, marks.is_claude_event, marks.may_be_claude_event),
    _agent(
        "claude-python-sdk", "claude.python_sdk.SdkReader", marks.is_claude_sdk_message, marks.may_be_claude_sdk_message
    ),
    _agent(
        "claude-transcript",
        "claude.transcripts.TranscriptsReader",
        marks.is_claude_transcript,
        marks.may_be_claude_transcript,
    )._replace(ballast=marks.CLAUDE_BALLAST),
    _agent("codex-exec-json", "codex.events.EventsReader", marks.is_codex_event, marks.may_be_codex_event),
    _agent("codex-rollout", "codex.rollout.RolloutsReader", marks.is_codex_rollout, marks.may_be_codex_rollout),
    _agent("gemini-json", "gemini.summary.SummaryReader", marks.is_gemini_summary),
    _agent("gemini-stream-json", "gemini.stream.StreamReader", marks.is_gemini_event, marks.may_be_gemini_event),
    _agent("gemini-chat", "gemini.chat.ChatsReader", marks.is_gemini_chat, marks.may_be_gemini_chat),
    _agent("opencode-run-json", "opencode.EventsReader", marks.is_opencode_event),
    _agent("opencode-export", "opencode.ExportReader", marks.is_opencode_export),
    _agent("copilot-stdout-json", "copilot.events.StdoutReader", marks.is_copilot_stdout, marks.may_be_copilot_stdout),
    _agent(
        "copilot-session-events", "copilot.events.SessionReader", marks.is_copilot_session, marks.may_be_copilot_session
    ),
    _agent("copilot-usage-json", "copilot.usage.UsageReader", marks.is_copilot_usage),
    _agent("gh-aw-token-usage", "gh_aw.LogReader", marks.is_gh_aw_request),
    _agent("gh-aw-agent-usage", "gh_aw.TotalsReader", marks.is_gh_aw_totals),
    _agent("qwen-json", "qwen.stream.StreamReader", marks.is_qwen_event_in_an_array, marks.may_be_qwen_event),
    _agent("qwen-stream-json", "qwen.stream.StreamReader", marks.is_qwen_event, marks.may_be_qwen_event),
    _agent("qwen-chat", "qwen.chat.ChatReader", marks.is_qwen_chat, marks.may_be_qwen_chat),
    _agent("atif", "atif.TrajectoryReader", marks.is_atif),
    _agent("mini-swe-agent", "mini_swe_agent.TrajectoryReader", marks.is_mini_swe_agent),
    _agent("openhands-state", "openhands.ConversationReader", marks.is_openhands),
    _agent("pi-json", "pi.MessagesReader", marks.is_pi_event, marks.may_be_pi),
    _agent("pi-session", "pi.MessagesReader", marks.is_pi_entry, marks.may_be_pi),
    _agent("cline-json", "cline.EventsReader", marks.is_cline_event, marks.may_be_cline_event),
    _agent("aider-analytics", "aider.AnalyticsReader", marks.is_aider_event, marks.may_be_aider_event),
    _telemetry("otel-python-console", "ConsoleReader", otel.is_console_output, otel.may_be_console_output),
    _telemetry("otlp-protobuf", "OtlpReader", otel.is_from_protobuf),
    _telemetry("otlp-json", "OtlpReader", otel.is_otlp),
    _telemetry("copilot-otel-file", "CopilotReader", otel.is_copilots, otel.may_be_copilots),
)

# Many a line could pass for one of these, so they count only in a file that has no agent's marks.
MESSAGES = _generic("messages", "messages.MessagesReader", messages.recognises)
LOOSE_FORMATS = (MESSAGES, _generic("steps", "steps.StepsReader", step_marks.recognises))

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
