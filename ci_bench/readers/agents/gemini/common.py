"""What Gemini CLI's three forms share."""

from ci_bench.readers import values
from ci_bench.readers.source import Digest, Record
from ci_bench.readers.values import count
from ci_bench.run import Outcome
from ci_bench.session import Session, ToolCall, Usage

_SUBAGENT_TOOLS = ("invoke_agent", "delegate_to_agent")


def new_session(session_id: object, record: Record) -> Session:
    name = values.name(session_id)
    return Session(id=name or str(Digest().add(record)), agent="gemini-cli", id_is_digest=not name)


def usage_of(tokens: Record, prompt: object, output: object) -> Usage:
    cached = count(tokens.get("cached"))
    uncached = max(0, count(prompt) - cached) + count(tokens.get("tool"))
    return Usage(uncached, count(output) + count(tokens.get("thoughts")), cached)


def outcome_of(error: object) -> Outcome:
    if not error:
        return "ok"
    return "max_turns" if isinstance(error, dict) and "TurnLimit" in str(error.get("type")) else "error"


def with_tools(session: Session, tools: list[ToolCall], total: object = None) -> Session:
    session.tools, session.unlisted_tool_calls = tools, max(0, count(total) - len(tools))
    session.subagents = sum(call.name in _SUBAGENT_TOOLS for call in tools)
    session.depth = min(session.subagents, 1)
    return session
