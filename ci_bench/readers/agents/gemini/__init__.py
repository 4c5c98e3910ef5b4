"""Gemini CLI: json, stream-json and chat files. None holds a cost, and each counts thinking apart from output."""

from ci_bench.readers.agents.gemini import chat, stream, summary
from ci_bench.readers.format import Format

FORMATS = [
    Format("gemini-json", summary.recognises, summary.read),
    Format("gemini-stream-json", stream.recognises, stream.read),
    Format("gemini-chat", chat.recognises, chat.read, chat.join, chat.subagent_files),
]
