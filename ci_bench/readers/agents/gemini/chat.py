"""What Gemini CLI keeps on disk: a chat file for the session and one for each subagent."""

from msgspec import Struct, structs

from ci_bench.model.run import Outcome
from ci_bench.model.session import Activity, Message, Spend, ToolCall, first_prompt_of
from ci_bench.readers import values
from ci_bench.readers.agents.gemini.common import new_session, usage_of, with_tools
from ci_bench.readers.agents.gemini.families import Chat
from ci_bench.readers.agents.marks import is_gemini_chat
from ci_bench.readers.format import Damage, Source, last_of
from ci_bench.readers.values import Record
from ci_bench.text import parse


class _Entry(Struct):
    """One prompt, or one reply with its tool calls and their results."""

    spend: Spend | None
    tools: list[ToolCall]
    messages: list[Message]


class ChatsReader:
    """Chats can have been joined into one file."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._readers: dict[str | None, ChatReader] = {}  # by session
        self._current: ChatReader | None = None

    def add(self, record: Record, line: int) -> None:
        if is_gemini_chat(record, self._source):
            self._current = self._readers.setdefault(values.key(record["sessionId"]), ChatReader(self._source))
        if self._current:
            self._current.add(record, line)

    def contents(self, damage: Damage) -> list[Chat]:
        readers = self._readers.values()
        return [chat for each in readers for chat in each.contents(damage if each is self._current else Damage())]


class ChatReader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._header: Record | None = None
        self._is_one_document = False  # older versions keep all messages within the header
        self._entries: dict[str, _Entry] = {}
        self._outcome: Outcome = "incomplete"
        self._last_time: object = None

    def add(self, record: Record, line: int) -> None:
        if self._header is None and is_gemini_chat(record, self._source):
            messages = values.records(record.get("messages"))
            self._header, self._is_one_document = record, bool(messages)
            for message in messages:
                self._add_message(message)
        elif not self._is_one_document:
            self._add_message(record)

    def _add_message(self, record: Record) -> None:
        kind = record.get("type")
        if kind in ("user", "gemini"):
            # A reply is written again under its id as its tool calls go on, so the last version stays.
            key = values.key(record.get("id")) or str(len(self._entries))
            self._entries[key] = _prompt(record) if kind == "user" else _reply(record)
            is_final_reply = kind == "gemini" and not record.get("toolCalls")
            self._outcome = "ok" if is_final_reply else "incomplete"
            self._last_time = record.get("timestamp")
        elif (kind == "error" or "$rewindTo" in record) and self._outcome == "incomplete":
            self._outcome = "error"  # the CLI takes back a prompt whose request failed

    def latest(self, count: int) -> Activity:
        entries = last_of(self._entries, count).items()
        calls = {f"{key}/{index}": call for key, entry in entries for index, call in enumerate(entry.tools)}
        return Activity({key: entry.spend for key, entry in entries if entry.spend}, calls)

    def contents(self, damage: Damage) -> list[Chat]:
        if self._header is None:
            return []
        header, entries, path = self._header, self._entries.values(), self._source.path
        spend = [entry.spend for entry in entries if entry.spend]
        tools = [call for entry in entries for call in entry.tools]
        is_subagent, outcome = header.get("kind") == "subagent", self._outcome
        if is_subagent and outcome == "incomplete" and tools and tools[-1].name == "complete_task":
            outcome = "ok"
        session = structs.replace(
            new_session(header["sessionId"], header),
            outcome=outcome,
            started_at=parse.time_or_none(header.get("startTime")),
            duration_ms=parse.elapsed_ms(header.get("startTime"), self._last_time),
            spend=spend,
            model_calls=len(spend),
            first_prompt_tokens=first_prompt_of(spend),
            conversations=[[message for entry in entries for message in entry.messages]],
        )
        parent_id = path.parent.name if is_subagent and path else None
        return [Chat(damage.noted_in(with_tools(session, tools)), parent_id)]


def _prompt(record: Record) -> _Entry:
    length = values.length(record.get("content"))
    return _Entry(None, [], [Message("user", length)] if length else [])


def _reply(record: Record) -> _Entry:
    reply = Message("assistant", values.length(record.get("content")))
    entry = _Entry(None, [], [reply])
    tokens = values.record(record.get("tokens"))
    if tokens:
        usage = usage_of(tokens, tokens.get("input"), tokens.get("output"))
        entry.spend = Spend(values.name(record.get("model")), usage)
    for call in values.records(record.get("toolCalls")):
        name = values.name(call.get("name")) or "unknown"
        checksum, length = values.checksum_and_length(call.get("args"))
        reply.length += length
        output = _output(call)
        failed = call.get("status") == "error"
        waits = values.waits(name, call.get("args"))
        entry.tools.append(ToolCall(name, checksum, failed, values.result_checksum(output), waits=waits))
        entry.messages.append(Message("tool", values.length(output), name))
    return entry


def _output(call: Record) -> list[object]:
    output: list[object] = []
    for part in values.records(call.get("result")):
        output += values.record(values.record(part.get("functionResponse")).get("response")).values()
    return output
