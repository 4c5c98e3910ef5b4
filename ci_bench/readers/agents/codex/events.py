"""What `codex exec --json` prints. It names no model and no time, and leaves subagents out."""

from collections.abc import Iterator

from msgspec import structs

from ci_bench.readers import values
from ci_bench.readers.agents.codex.usage import usage_of
from ci_bench.readers.format import mark_damage
from ci_bench.readers.source import Record, Source
from ci_bench.session import Message, Session, Spend, ToolCall

_TOOL_ITEMS = ("command_execution", "file_change", "web_search", "collab_tool_call", "mcp_tool_call")


def recognises(record: Record, _: Source) -> bool:
    return record.get("type") == "thread.started"


def read(source: Source) -> Iterator[Session]:
    session = None
    tools: dict[str, ToolCall] = {}
    for record in source:
        kind = record.get("type")
        if kind == "thread.started":
            if session:
                yield _finish(session, tools)
            thread = values.name(record.get("thread_id")) or "unknown"
            session = Session(id=thread, agent="codex", outcome="incomplete", cumulative=True, conversations=[[]])
            tools = {}
        elif session is None:
            continue
        elif kind in ("turn.started", "turn.failed"):
            session.outcome = "error" if kind == "turn.failed" else "incomplete"
        elif kind == "turn.completed":  # a turn is a prompt, and its usage is the thread's so far
            session.outcome = "ok"
            session.spend = [Spend(None, usage_of(record.get("usage") or {}), None)]
        elif kind in ("item.started", "item.completed"):
            _add_item(record["item"], kind == "item.completed", tools, session.conversations[0])
    if session:
        yield mark_damage(_finish(session, tools), source)


def _add_item(item: Record, completed: bool, tools: dict[str, ToolCall], conversation: list[Message]) -> None:
    if item.get("type") in _TOOL_ITEMS:
        name = values.name(item.get("tool")) or item["type"]
        given = item.get("command") or item.get("arguments") or item.get("query")
        checksum, length = values.arguments(given) if given else (None, 0)
        tools[item.get("id") or str(len(tools))] = ToolCall(name, checksum, item.get("status") == "failed")
        if completed:
            output = values.length(item.get("aggregated_output") or item.get("result"))
            conversation += [Message("assistant", length), Message("tool", output, name)]
    elif completed and item.get("type") == "agent_message":
        conversation.append(Message("assistant", values.length(item)))


def _finish(session: Session, tools: dict[str, ToolCall]) -> Session:
    session.tools = list(tools.values())
    session.subagents = sum(call.name == "spawn_agent" and not call.failed for call in session.tools)
    session.depth = min(session.subagents, 1)
    if session.subagents:
        session.notes.add("subagents_missing")
    for spend in session.spend or ():
        spend.usage = structs.replace(
            spend.usage, web_searches=sum(call.name == "web_search" for call in session.tools)
        )
    return session
