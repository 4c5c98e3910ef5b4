"""What Gemini CLI keeps on disk: a chat file for the session and one for each subagent.

What Gemini CLI's three forms share.

Where the chat files of a session's subagents lie.

`--output-format stream-json`: events that end in a result.

`--output-format json`: totals by model and by tool.
"""

from pathlib import Path

from msgspec import Struct, structs

from ci_bench.agents.gemini import is_gemini_chat, is_gemini_summary
from ci_bench.core import parse
from ci_bench.core.run import Outcome
from ci_bench.core.session import Activity, Message, Session, Spend, ToolCall, Usage, first_prompt_of, requests_in
from ci_bench.parsing import values
from ci_bench.parsing.builder import MAIN_LANE, SessionBuilder, build_tool_call, record_result
from ci_bench.parsing.grouping import Nested
from ci_bench.parsing.reader import Damage, Source, last_of
from ci_bench.parsing.usage import tokens_of
from ci_bench.parsing.values import BadValue, Digest, Record, count

_AGENT = "gemini-cli"
_SUBAGENT_TOOLS = ("invoke_agent", "delegate_to_agent")


def new_session(session_id: object, record: Record) -> Session:
    name = values.name(session_id)
    return Session(id=name or str(Digest().add(record)), agent=_AGENT, id_is_digest=not name)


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


class Chat(Nested):
    def subagent_files(self, path: Path) -> list[Path]:
        return subagent_files(path, self.session.id)


def subagent_files(chat: Path, session: str) -> list[Path]:
    """They lie in a folder that is named after the session. The id is compared, never used as a path."""
    folders = (folder for folder in chat.parent.iterdir() if folder.name == session)
    return sorted(file for folder in folders for file in folder.glob("*.jsonl"))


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
    for written in values.records(record.get("toolCalls")):
        call, length = build_tool_call(written.get("name"), written.get("args"))
        reply.length += length
        entry.tools.append(call)
        entry.messages.append(record_result(call, _output(written), failed=written.get("status") == "error"))
    return entry


def _output(call: Record) -> list[object]:
    output: list[object] = []
    for part in values.records(call.get("result")):
        output += values.record(values.record(part.get("functionResponse")).get("response")).values()
    return output


class StreamReader:
    def __init__(self, source: Source) -> None:
        self._invocations: list[_Invocation] = []

    def add(self, record: Record, line: int) -> None:
        if record.get("type") == "init":
            self._invocations.append(_Invocation(record))
        elif self._invocations:
            self._invocations[-1].add(record)

    def contents(self, damage: Damage) -> list[Session]:
        return damage.noted_in_last([invocation.session() for invocation in self._invocations])


class _Invocation:
    def __init__(self, init: Record) -> None:
        id = values.name(init.get("session_id"))
        self._id_is_digest = not id
        self._builder = SessionBuilder(id or str(Digest().add(init)), _AGENT)
        self._builder.model, self._builder.first_time = values.name(init.get("model")), init.get("timestamp")
        self._totals: list[Spend] | None = None
        self._duration_ms: int | None = None
        self._total_calls = 0

    def session(self) -> Session:
        session = self._builder.build()
        session.id_is_digest, session.duration_ms = self._id_is_digest, self._duration_ms
        session.spend, session.model_calls = self._totals, None
        return with_tools(session, list(self._builder.calls.values()), self._total_calls)

    def add(self, record: Record) -> None:
        builder, kind = self._builder, record.get("type")
        if kind == "result":
            self._add_result(record)
        elif kind == "message" and record.get("role") == "user":
            builder.add_message("user", record.get("content"))
        elif kind == "message":  # a reply arrives as many events
            builder.extend_reply(values.length(record.get("content")))
        elif kind == "tool_use":
            call, length = build_tool_call(record.get("tool_name"), record.get("parameters"))
            builder.calls[self._call_id(record)] = call
            builder.extend_reply(length)
        elif kind == "tool_result" and self._call_id(record) in builder.calls:
            call, failed = builder.calls[self._call_id(record)], record.get("status") == "error"
            builder.conversations[MAIN_LANE].append(record_result(call, record.get("output"), failed=failed))

    def _call_id(self, record: Record) -> str:
        return values.key(record.get("tool_id")) or str(len(self._builder.calls))

    def _add_result(self, record: Record) -> None:
        stats = values.record(record.get("stats"))
        self._builder.outcome = outcome_of(record.get("error") or record.get("status") == "error")
        self._duration_ms = count(stats.get("duration_ms")) or None
        self._total_calls = count(stats.get("tool_calls"))
        # `init` names the model that was asked for, and `stats.models` those that answered.
        models = values.record(stats.get("models"))
        totals = [_total(model, values.required_record(used)) for model, used in models.items()]
        totals = totals or [_total(None, stats)]
        if tokens_of(totals) >= tokens_of(self._totals or []):  # a crash can add an empty result
            self._totals = totals


def _total(model: str | None, stats: Record) -> Spend:
    prompt = count(stats.get("input_tokens"))
    output = max(count(stats.get("total_tokens")) - prompt, count(stats.get("output_tokens")))  # which omits thinking
    return Spend(model, usage_of(stats, prompt, output), requests=None)


_MOST_CALLS = 1_000_000


class SummaryReader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._sessions: list[Session] = []

    def add(self, record: Record, line: int) -> None:
        if is_gemini_summary(record, self._source):
            self._sessions.append(_session(record))

    def contents(self, damage: Damage) -> list[Session]:
        return list(self._sessions)


def _session(record: Record) -> Session:
    session = new_session(record.get("session_id"), record)
    session.outcome = outcome_of(record.get("error"))
    if session.outcome == "ok" and _was_stopped_by_a_hook(record.get("warnings")):
        session.outcome, session.stopped_by = "incomplete", "hook"
    stats = values.record(record.get("stats"))
    if not stats:
        return session
    models = values.required_record(stats.get("models"))
    session.spend = [_model_total(model, values.required_record(used)) for model, used in models.items()]
    session.model_calls = requests_in(session.spend) or None
    tools = values.record(stats.get("tools"))
    if not tools:
        return session
    return with_tools(session, _counted_calls(values.record(tools.get("byName"))), count(tools.get("totalCalls")))


def _was_stopped_by_a_hook(warnings: object) -> bool:
    return any(warning.startswith("Agent execution stopped") for warning in values.names(warnings))


def _model_total(model: str, used: Record) -> Spend:
    tokens = values.record(used.get("tokens"))
    prompt = tokens.get("prompt", count(tokens.get("input")) + count(tokens.get("cached")))
    usage = usage_of(tokens, prompt, tokens.get("candidates"))
    subagents = values.record(values.record(used.get("roles")).get("subagent"))
    by_subagents = count(values.record(subagents.get("tokens")).get("total"))
    requests = count(values.record(used.get("api")).get("totalRequests")) or None
    return Spend(model, usage, requests, subagent_share=min(1, by_subagents / (usage.total or 1)))


def _counted_calls(by_name: Record) -> list[ToolCall]:
    calls: list[ToolCall] = []
    for name, entry in by_name.items():
        used = values.required_record(entry)
        total, failures = count(used.get("count")), count(used.get("fail"))
        if len(calls) + total > _MOST_CALLS:
            raise BadValue(f"more than the limit of {_MOST_CALLS:,} tool calls")
        calls += (ToolCall(name, failed=index < failures) for index in range(total))
    return calls
