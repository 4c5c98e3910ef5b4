"""Claude Code: the execution file, stream-json, the lone result, and transcripts."""
