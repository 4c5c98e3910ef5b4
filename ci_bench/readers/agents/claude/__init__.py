"""Claude Code: the execution file, stream-json, the lone result, and transcripts."""

from ci_bench.readers.agents.claude import families, stream, transcript
from ci_bench.readers.format import Format

FORMATS = [
    Format("claude-execution-file", lambda record, source: source.is_array and stream.is_event(record), stream.read),
    Format("claude-result-json", lambda record, _: stream.is_result(record), stream.read),
    Format("claude-stream-json", lambda record, _: stream.is_event(record), stream.read),
    Format("claude-transcript", transcript.recognises, transcript.read, families.join, transcript.subagent_files),
]
