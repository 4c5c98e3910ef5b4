"""Reads Gemini CLI's three forms: `--output-format json`, `--output-format stream-json`, and the chat files on disk."""

from pathlib import Path

from msgspec import Struct

from ci_bench.agents.gemini import AGENT, is_chat_header, is_summary
from ci_bench.core import parse
from ci_bench.core.run import Outcome
from ci_bench.core.session import (
    Activity,
    Message,
    Session,
    Spend,
    ToolCall,
    Usage,
    count_requests,
    count_tokens,
    find_first_prompt,
)
from ci_bench.parsing import values
from ci_bench.parsing.builder import (
    MAIN_LANE,
    DocumentReader,
    SequenceReader,
    SessionParser,
    build_tool_call,
    record_result,
)
from ci_bench.parsing.grouping import NestedPart
from ci_bench.parsing.reader import FileDamage, Source, last_items
from ci_bench.parsing.values import Digest, Record, count

_SUBAGENT_TOOLS = ("invoke_agent", "delegate_to_agent")
_MAX_LISTED_CALLS = 20_000  # in one file, since a few bytes can state any count


class GeminiSummaryReader(DocumentReader):
    """Reads `--output-format json`: totals by model and by tool."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._calls_left = _MAX_LISTED_CALLS

    def parse_document(self, record: Record, line: int) -> Session | None:
        if not is_summary(record, self.source):
            return None
        session = _new_session(record.get("session_id"), record)
        session.outcome = _parse_outcome(record.get("error"))
        warnings = values.names(record.get("warnings"))
        if session.outcome == "ok" and any(text.startswith("Agent execution stopped") for text in warnings):
            session.outcome, session.stopped_by = "incomplete", "hook"
        stats = values.record(record.get("stats"))
        if stats:
            models = values.required_record(stats.get("models")).items()
            session.spend = [_parse_summary_total(model, values.required_record(entry)) for model, entry in models]
            session.model_calls = count_requests(session.spend) or None
        tools = values.record(stats.get("tools"))
        if tools:
            calls, stated_count = _expand_call_counts(values.record(tools.get("byName")), self._calls_left)
            self._calls_left -= len(calls)
            _set_tools(session, calls, max(stated_count, count(tools.get("totalCalls"))))
        return session


def _parse_summary_total(model: str, stats: Record) -> Spend:
    tokens = values.record(stats.get("tokens"))
    prompt = tokens.get("prompt", count(tokens.get("input")) + count(tokens.get("cached")))
    usage = _parse_usage(tokens, prompt, tokens.get("candidates"))
    subagents = values.record(values.record(stats.get("roles")).get("subagent"))
    subagent_tokens = count(values.record(subagents.get("tokens")).get("total"))
    requests = count(values.record(stats.get("api")).get("totalRequests")) or None
    return Spend(model, usage, requests, subagent_share=min(1, subagent_tokens / (usage.total or 1)))


def _expand_call_counts(by_name: Record, limit: int) -> tuple[list[ToolCall], int]:
    """Returns up to `limit` calls, and the number of all of them."""
    calls: list[ToolCall] = []
    stated_count = 0
    for name, entry in by_name.items():
        stats = values.required_record(entry)
        total, failures = count(stats.get("count")), count(stats.get("fail"))
        stated_count += total
        calls += (ToolCall(name, failed=index < failures) for index in range(min(total, limit - len(calls))))
    return calls, stated_count


class _GeminiInvocation(SessionParser):
    def __init__(self, init: Record) -> None:
        id = values.name(init.get("session_id"))
        super().__init__(id or str(Digest().add(init)), AGENT.name)
        self.model, self.first_time = values.name(init.get("model")), init.get("timestamp")
        self._id_is_digest = not id
        self._totals: list[Spend] | None = None
        self._stated_call_count = 0

    def add(self, record: Record, line: int) -> None:
        kind = record.get("type")
        self.add_time(record.get("timestamp"))
        if kind == "result":
            self._add_run_result(record)
        elif kind == "message" and record.get("role") == "user":
            self.add_message("user", record.get("content"))
        elif kind == "message":  # a reply arrives as many events
            self.extend_reply(values.length(record.get("content")))
        elif kind == "tool_use":
            call, length = build_tool_call(record.get("tool_name"), record.get("parameters"))
            self.put_call(record.get("tool_id"), call)
            self.extend_reply(length)
        elif kind == "tool_result" and (known := self.calls.get(values.key(record.get("tool_id")) or "")):
            failed = record.get("status") == "error"
            self.conversations[MAIN_LANE].append(record_result(known, record.get("output"), failed=failed))

    def _add_run_result(self, record: Record) -> None:
        stats = values.record(record.get("stats"))
        self.outcome = _parse_outcome(record.get("error") or record.get("status") == "error")
        self.duration_ms = count(stats.get("duration_ms"))
        self._stated_call_count = count(stats.get("tool_calls"))
        # `init` names the model that was requested, and `stats.models` the ones that answered.
        models = values.record(stats.get("models"))
        totals = [_parse_stream_total(model, values.required_record(entry)) for model, entry in models.items()]
        totals = totals or [_parse_stream_total(None, stats)]
        if count_tokens(totals) >= count_tokens(self._totals or []):  # a crash can add an empty result
            self._totals = totals

    def build(self) -> Session:
        session = super().build()
        session.id_is_digest, session.spend, session.model_calls = self._id_is_digest, self._totals, None
        _set_tools(session, list(self.calls.values()), self._stated_call_count)
        return session


class GeminiStreamReader(SequenceReader[_GeminiInvocation]):
    """Reads `--output-format stream-json`: events that end in a result."""

    def start_session(self, record: Record) -> _GeminiInvocation | None:
        return _GeminiInvocation(record) if record.get("type") == "init" else None


def _parse_stream_total(model: str | None, stats: Record) -> Spend:
    prompt = count(stats.get("input_tokens"))
    output = max(count(stats.get("total_tokens")) - prompt, count(stats.get("output_tokens")))  # which omits thinking
    return Spend(model, _parse_usage(stats, prompt, output), requests=None)


class GeminiChat(NestedPart):
    """A chat file. The session has one, and so has each subagent."""

    def related_files(self, path: Path) -> list[Path]:
        return subagent_files(path, self.session.id)


def subagent_files(chat: Path, session: str) -> list[Path]:
    """Lists the folder named after the session. The id is untrusted, so it is compared, never used as a path."""
    folders = (folder for folder in chat.parent.iterdir() if folder.name == session)
    return sorted(file for folder in folders for file in folder.glob("*.jsonl"))


class GeminiChatFileReader:
    """Reads a file that may hold several chats, concatenated."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._readers: dict[str | None, GeminiChatReader] = {}  # by session
        self._current: GeminiChatReader | None = None

    def add(self, record: Record, line: int) -> None:
        if is_chat_header(record, self._source):
            self._current = self._readers.setdefault(values.key(record["sessionId"]), GeminiChatReader(self._source))
        if self._current:
            self._current.add(record, line)

    def contents(self, damage: FileDamage) -> list[GeminiChat]:
        return [reader.build(damage if reader is self._current else FileDamage()) for reader in self._readers.values()]


class _ChatEntry(Struct):
    """One prompt, or one reply with its tool calls and their results."""

    request: Spend | None
    calls: list[ToolCall]
    messages: list[Message]


class GeminiChatReader:
    """Reads one chat."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._header: Record = {}
        self._is_one_document = False  # older versions keep all messages inside the header
        self._entries: dict[str, _ChatEntry] = {}
        self._outcome: Outcome = "incomplete"
        self._last_time: object = None

    def add(self, record: Record, line: int) -> None:
        if not self._header and is_chat_header(record, self._source):
            messages = values.records(record.get("messages"))
            self._header, self._is_one_document = record, bool(messages)
            for message in messages:
                self._add_message(message)
        elif not self._is_one_document:
            self._add_message(record)

    def _add_message(self, record: Record) -> None:
        kind = record.get("type")
        if kind in ("user", "gemini"):
            # A reply is written again under the same id as its tool calls progress, so the last version wins.
            key = values.key(record.get("id")) or str(len(self._entries))
            self._entries[key] = _parse_prompt(record) if kind == "user" else _parse_reply(record)
            is_final_reply = kind == "gemini" and not record.get("toolCalls")
            self._outcome = "ok" if is_final_reply else "incomplete"
            self._last_time = record.get("timestamp")
        elif (kind == "error" or "$rewindTo" in record) and self._outcome == "incomplete":
            self._outcome = "error"  # the CLI rewinds a prompt whose request failed

    def latest(self, count: int) -> Activity:
        entries = last_items(self._entries, count).items()
        calls = {f"{key}/{index}": call for key, entry in entries for index, call in enumerate(entry.calls)}
        return Activity({key: entry.request for key, entry in entries if entry.request}, calls)

    def build(self, damage: FileDamage) -> GeminiChat:
        header, entries, path = self._header, self._entries.values(), self._source.path
        session = _new_session(header["sessionId"], header)
        session.started_at = parse.time_or_none(header.get("startTime"))
        session.ended_at = parse.time_or_none(self._last_time)
        session.duration_ms = parse.elapsed_ms(header.get("startTime"), self._last_time)
        session.spend = [entry.request for entry in entries if entry.request]
        session.model_calls, session.first_prompt_tokens = len(session.spend), find_first_prompt(session.spend)
        session.conversations = [[message for entry in entries for message in entry.messages]]
        calls = [call for entry in entries for call in entry.calls]
        _set_tools(session, calls)

        is_subagent, session.outcome = header.get("kind") == "subagent", self._outcome
        if is_subagent and session.outcome == "incomplete" and calls and calls[-1].name == "complete_task":
            session.outcome = "ok"
        return GeminiChat(damage.apply_to(session), parent_id=path.parent.name if is_subagent and path else None)


def _parse_prompt(record: Record) -> _ChatEntry:
    length = values.length(record.get("content"))
    return _ChatEntry(None, [], [Message("user", length)] if length else [])


def _parse_reply(record: Record) -> _ChatEntry:
    reply = Message("assistant", values.length(record.get("content")))
    entry = _ChatEntry(None, [], [reply])
    tokens = values.record(record.get("tokens"))
    if tokens:
        usage = _parse_usage(tokens, tokens.get("input"), tokens.get("output"))
        entry.request = Spend(values.name(record.get("model")), usage, time=parse.time_or_none(record.get("timestamp")))
    for item in values.records(record.get("toolCalls")):
        call, length = build_tool_call(item.get("name"), item.get("args"))
        reply.length += length
        output: list[object] = []
        for part in values.records(item.get("result")):
            output += values.record(values.record(part.get("functionResponse")).get("response")).values()
        entry.calls.append(call)
        entry.messages.append(record_result(call, output, failed=item.get("status") == "error"))
    return entry


def _new_session(session_id: object, record: Record) -> Session:
    id = values.name(session_id)
    return Session(id=id or str(Digest().add(record)), agent=AGENT.name, id_is_digest=not id)


def _parse_usage(tokens: Record, prompt: object, output: object) -> Usage:
    """The prompt includes cached tokens, and the output excludes thinking."""
    cached = count(tokens.get("cached"))
    uncached = max(0, count(prompt) - cached) + count(tokens.get("tool"))
    return Usage(uncached, count(output) + count(tokens.get("thoughts")), cached)


def _parse_outcome(error: object) -> Outcome:
    if isinstance(error, dict) and "TurnLimit" in str(error.get("type")):
        return "max_turns"
    return "error" if error else "ok"


def _set_tools(session: Session, calls: list[ToolCall], stated_count: int = 0) -> None:
    """The agent's own count can be higher than the number of calls in the file."""
    session.tools, session.unlisted_tool_calls = calls, max(0, stated_count - len(calls))
    session.subagents = sum(call.name in _SUBAGENT_TOOLS for call in calls)
    session.depth = min(session.subagents, 1)
