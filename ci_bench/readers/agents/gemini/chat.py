"""What Gemini CLI keeps on disk: a chat file for the session and one for each subagent."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from ci_bench.readers import values
from ci_bench.readers.agents.gemini.common import new_session, usage_of, with_tools
from ci_bench.readers.format import mark_damage
from ci_bench.readers.source import Record, Source
from ci_bench.session import Message, Session, Spend, ToolCall


class Chat(Struct):
    session: Session
    parent: str | None


class _Entry(Struct):
    spend: Spend | None
    tools: list[ToolCall]
    messages: list[Message]


def recognises(record: Record, _: Source) -> bool:
    return "sessionId" in record and "projectHash" in record and "type" not in record


def subagent_files(path: Path, chat: Chat) -> list[Path]:
    return sorted(
        file for folder in path.parent.iterdir() if folder.name == chat.session.id for file in folder.glob("*.jsonl")
    )


def read(source: Source) -> Iterator[Chat]:
    header = next((record for record in source.peek() if recognises(record, source)), None)
    if header is None:
        return
    session = new_session(header["sessionId"], header)
    session.outcome, session.started_at, last_time = "incomplete", values.time(header.get("startTime")), None
    entries: dict[str, _Entry] = {}
    for record in header.get("messages") or source:  # older versions write one document
        kind = record.get("type")
        if kind in ("user", "gemini"):  # written again under its id as its tool calls go on
            entries[record.get("id") or str(len(entries))] = _entry(record)
            session.outcome = "ok" if kind == "gemini" and not record.get("toolCalls") else "incomplete"
            last_time = record.get("timestamp")
        elif (kind == "error" or "$rewindTo" in record) and session.outcome == "incomplete":
            session.outcome = "error"  # the CLI takes back a prompt whose request failed
    session.spend = [entry.spend for entry in entries.values() if entry.spend]
    session.model_calls = len(session.spend)
    session.duration_ms = values.elapsed_ms(header.get("startTime"), last_time)
    session.conversations = [[message for entry in entries.values() for message in entry.messages]]
    with_tools(session, [call for entry in entries.values() for call in entry.tools])
    is_subagent = header.get("kind") == "subagent"
    if is_subagent and session.outcome == "incomplete" and session.tools and session.tools[-1].name == "complete_task":
        session.outcome = "ok"
    yield Chat(mark_damage(session, source), source.path.parent.name if is_subagent and source.path else None)


def _entry(record: Record) -> _Entry:
    length = values.length(record.get("content"))
    if record["type"] == "user":
        return _Entry(None, [], [Message("user", length)] if length else [])
    entry = _Entry(None, [], [Message("assistant", length)])
    if tokens := record.get("tokens"):
        entry.spend = Spend(
            values.name(record.get("model")), usage_of(tokens, tokens.get("input"), tokens.get("output"))
        )
    for call in record.get("toolCalls") or ():
        name = values.name(call.get("name")) or "unknown"
        checksum, length = values.arguments(call.get("args"))
        responses = [(part.get("functionResponse") or {}).get("response") or {} for part in call.get("result") or ()]
        entry.tools.append(ToolCall(name, checksum, call.get("status") == "error"))
        entry.messages[0].length += length
        entry.messages.append(Message("tool", sum(values.length(list(each.values())) for each in responses), name))
    return entry


def join(parts: list[Chat]) -> Iterator[Session]:
    chats = {chat.session.id: chat for chat in sorted(parts, key=lambda chat: chat.session.usage.total)}
    mains = {name: chat.session for name, chat in chats.items() if chat.parent not in chats or chat.parent == name}
    for name, chat in chats.items():
        lineage = [name]
        while lineage[-1] not in mains and len(lineage) <= len(chats):
            lineage.append(chats[lineage[-1]].parent or "")
        main, helper = mains.get(lineage[-1]), chat.session
        if main is None:
            yield helper
        elif main is not helper:
            for spend in helper.spend or ():
                spend.subagent_share = 1
            main.spend = [*(main.spend or ()), *(helper.spend or ())]
            main.tools = [*(main.tools or ()), *(helper.tools or ())]
            main.conversations += helper.conversations
            main.earlier_ids |= {name}
            main.model_calls, main.depth = len(main.spend), max(main.depth or 0, len(lineage) - 1)
    for main in mains.values():
        if (main.subagents or 0) > len(main.earlier_ids):
            main.notes.add("subagents_missing")
        main.subagents = max(main.subagents or 0, len(main.earlier_ids))
        yield main
