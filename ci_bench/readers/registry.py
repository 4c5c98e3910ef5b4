"""Every format that ci-bench reads, in the order in which they are tried."""

from collections.abc import Sequence

from ci_bench.errors import InputError
from ci_bench.readers.agents import opencode
from ci_bench.readers.agents.claude import stream as claude_stream
from ci_bench.readers.agents.claude import transcript as claude_transcript
from ci_bench.readers.agents.codex import events as codex_events
from ci_bench.readers.agents.codex import rollout as codex_rollout
from ci_bench.readers.agents.gemini import chat as gemini_chat
from ci_bench.readers.agents.gemini import stream as gemini_stream
from ci_bench.readers.agents.gemini import summary as gemini_summary
from ci_bench.readers.format import Format, Source
from ci_bench.readers.generic import messages, run_lines, steps
from ci_bench.readers.values import Record

# Run lines are known by a file's first record.
RUNS = Format("runs", run_lines.recognises, run_lines.RunLinesReader)

# An agent's own marks decide at once. The first format that recognises a record reads the file.
AGENT_FORMATS = (
    Format("claude-execution-file", claude_stream.is_event_in_an_array, claude_stream.StreamReader),
    Format("claude-result-json", claude_stream.is_result, claude_stream.StreamReader),
    Format("claude-stream-json", claude_stream.is_event, claude_stream.StreamReader),
    Format("claude-transcript", claude_transcript.recognises, claude_transcript.TranscriptReader),
    Format("codex-exec-json", codex_events.recognises, codex_events.EventsReader),
    Format("codex-rollout", codex_rollout.recognises, codex_rollout.RolloutReader),
    Format("gemini-json", gemini_summary.recognises, gemini_summary.SummaryReader),
    Format("gemini-stream-json", gemini_stream.recognises, gemini_stream.StreamReader),
    Format("gemini-chat", gemini_chat.recognises, gemini_chat.ChatReader),
    Format("opencode-run-json", opencode.is_event, opencode.EventsReader),
    Format("opencode-export", opencode.is_export, opencode.ExportReader),
)

# Many a line could pass for one of these, so they are tried only when no agent's marks have shown.
MESSAGES = Format("messages", messages.recognises, messages.MessagesReader)
LOOSE_FORMATS = (MESSAGES, Format("steps", steps.recognises, steps.StepsReader))

# A table has no JSON records, and so no Reader; see `generic.table`.
CSV = "csv"


def format_named(name: str, source: Source) -> Format:
    formats = {each.name: each for each in (*AGENT_FORMATS, RUNS, *LOOSE_FORMATS)}
    if not source.options.plain_messages:
        del formats[MESSAGES.name]
    if name not in formats:
        raise InputError(f"unknown format {name!r}; choose from {', '.join([*formats, CSV])}")
    return formats[name]


def first_match(formats: Sequence[Format], records: Sequence[Record], source: Source) -> Format | None:
    for record in records:
        for format in formats:
            if format.recognises(record, source):
                return format
    return None
