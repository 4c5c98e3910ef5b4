"""What Gemini CLI's three forms share."""

from msgspec import structs

from ci_bench.model.run import Outcome
from ci_bench.model.session import Session, ToolCall, Usage
from ci_bench.readers import values
from ci_bench.readers.values import Digest, Record, count

_SUBAGENT_TOOLS = ("invoke_agent", "delegate_to_agent")


def new_session(session_id: object, record: Record) -> Session:
    name = values.name(session_id)
    return Session(id=name or str(Digest().add(record)), agent="gemini-cli", id_is_digest=not name)


def usage_of(tokens: Record, prompt: object, output: object) -> Usage:
    """The prompt includes cached tokens, and the output leaves out thinking."""
    cached = count(tokens.get("cached"))
    uncached = max(0, count(prompt) - cached) + count(tokens.get("tool"))
    return Usage(uncached, count(output) + count(tokens.get("thoughts")), cached)


def outcome_of(error: object) -> Outcome:
    if not error:
        return "ok"
    if isinstance(error, dict) and "TurnLimit" in str(error.get("type")):
        return "max_turns"
    return "error"


def with_tools(session: Session, tools: list[ToolCall], total_calls: int = 0) -> Session:
    """`total_calls` is the agent's own count, which can be higher than the calls that the file shows."""
    subagents = sum(call.name in _SUBAGENT_TOOLS for call in tools)
    unlisted = max(0, total_calls - len(tools))
    return structs.replace(
        session, tools=tools, unlisted_tool_calls=unlisted, subagents=subagents, depth=min(subagents, 1)
    )
