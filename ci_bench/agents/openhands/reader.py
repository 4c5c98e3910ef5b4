"""The OpenHands SDK's `persistence_dir`. A conversation has a state, with the usage, and a file for each event."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct, structs

from ci_bench.core import parse
from ci_bench.core.run import Outcome
from ci_bench.core.session import Message, Session, Spend, ToolCall, Usage
from ci_bench.parsing import values
from ci_bench.parsing.builder import MAIN_LANE, SessionBuilder, build_tool_call, subagent_share
from ci_bench.parsing.grouping import Overlapping
from ci_bench.parsing.reader import Damage, Part, Source
from ci_bench.parsing.totals import reconcile_total
from ci_bench.parsing.usage import stated_cost, with_cache_taken_out
from ci_bench.parsing.values import Digest, Record, count

_AGENT = "openhands"
_OUTCOMES: dict[str | None, Outcome] = {"finished": "ok", "error": "error", "stuck": "error"}
_SUBAGENT_USAGE_IDS = ("delegate:", "task:")


class _Event(Struct, kw_only=True):
    place: tuple[str, int]  # its file's name, which is numbered, and its line
    message: Message | None = None
    reply_id: str | None = None  # the calls of one reply are separate events
    call_id: str | None = None
    call: ToolCall | None = None
    result: int | None = None
    failed: bool = False
    is_the_turn_limit: bool = False


class ConversationFile(Part):
    """The state, which has requests, or an event."""

    folder: Path | None
    requests: dict[str, Spend]
    event: _Event | None = None

    def subagent_files(self, path: Path) -> list[Path]:
        if self.event:
            return []
        return sorted(path.parent.glob("events/event-*.json"))

    @classmethod
    def join(cls, parts: list["ConversationFile"]) -> Iterable[Session]:
        events: dict[Path | None, list[ConversationFile]] = defaultdict(list)
        for part in parts:
            if part.event:
                events[part.folder].append(part)
        conversations = [_with_events(state, events.pop(state.folder, [])) for state in parts if not state.event]
        for without_a_state in events.values():
            first = without_a_state[0]
            session = structs.replace(first.session, outcome="incomplete", notes={"no_usage"})
            conversations.append(_with_events(structs.replace(first, session=session), without_a_state))
        # A subagent's requests are in its own state and in its parent's.
        return Overlapping.join(conversations)


def _with_events(state: ConversationFile, files: list[ConversationFile]) -> Overlapping:
    session = structs.replace(state.session)
    if not files:
        return Overlapping(session, state.requests, {})
    events = sorted((file.event for file in files if file.event), key=lambda event: event.place)
    calls, conversation = _calls_and_messages(events)
    session.tools, session.conversations = list(calls.values()), [conversation]
    session.loaded_tools = next((file.session.loaded_tools for file in files if file.session.loaded_tools), None)
    times = [file.session.started_at for file in files if file.session.started_at]
    if times:
        # An event's time names no zone, so the state's is the better start.
        session.started_at = session.started_at or min(times)
        session.duration_ms = parse.elapsed_ms(min(times), max(times))
    if events[-1].is_the_turn_limit:
        session.outcome = "max_turns"
    return Overlapping(session, state.requests, calls)


def _calls_and_messages(events: list[_Event]) -> tuple[dict[str, ToolCall], list[Message]]:
    calls: dict[str, ToolCall] = {}
    messages: list[Message] = []
    latest_reply = None
    for event in events:
        if event.call:
            calls[event.call_id or str(event.place)] = structs.replace(event.call)
        elif event.call_id in calls:
            calls[event.call_id].result, calls[event.call_id].failed = event.result, event.failed
        if event.message and event.reply_id and event.reply_id == latest_reply:
            messages[-1].length += event.message.length
        elif event.message:
            messages.append(structs.replace(event.message))
            latest_reply = event.reply_id
    return calls, messages


class ConversationReader:
    def __init__(self, source: Source) -> None:
        self._files: list[ConversationFile] = []
        self._name, self._folder = source.name, None
        if source.path:
            self._name, self._folder = source.path.name, source.path.absolute().parent
            if self._folder.name == "events":
                self._folder = self._folder.parent

    def add(self, record: Record, line: int) -> None:
        if "stats" in record:
            session, requests = _state(record)
            self._files.append(ConversationFile(session, self._folder, requests))
            return
        session = Session(id=values.key(record.get("id")) or "unknown", agent=_AGENT)
        session.started_at = parse.time_or_none(record.get("timestamp"))
        if record.get("kind") == "SystemPromptEvent":
            session.loaded_tools = values.tool_names(
                [tool.get("title") for tool in values.records(record.get("tools"))]
            )
        self._files.append(ConversationFile(session, self._folder, {}, _event(record, (self._name, line))))

    def contents(self, damage: Damage) -> list[ConversationFile]:
        return list(self._files)


def _event(record: Record, place: tuple[str, int]) -> _Event:
    kind = record.get("kind")
    event = _Event(place=place, reply_id=values.key(record.get("llm_response_id")))
    if kind == "ActionEvent":
        event.call, length = build_tool_call(record.get("tool_name"), record.get("action") or record.get("tool_call"))
        event.call.is_the_answer = event.call.name == "finish"
        event.call_id = values.key(record.get("tool_call_id"))
        event.message = Message("assistant", length + values.length(record.get("thought")))
    elif "tool_call_id" in record:
        observation = values.record(record.get("observation"))
        content = observation.get("content") or record.get("error")
        event.call_id, event.result = values.key(record["tool_call_id"]), values.result_checksum(content)
        event.failed = bool(record.get("error") or observation.get("is_error") or observation.get("exit_code"))
        event.message = Message("tool", values.length(content), values.name(record.get("tool_name")))
    elif kind == "MessageEvent":
        length = values.length(record.get("llm_message"))
        event.message = Message("assistant" if record.get("source") == "agent" else "user", length)
    elif kind == "SystemPromptEvent":
        event.message = Message("system", values.length(record.get("system_prompt")))
    event.is_the_turn_limit = record.get("code") == "MaxIterationsReached"
    return event


def _state(state: Record) -> tuple[Session, dict[str, Spend]]:
    builder = SessionBuilder(values.key(state.get("id")) or str(Digest().add(state)), _AGENT)
    builder.outcome = _OUTCOMES.get(values.name(state.get("execution_status")), "incomplete")
    by_usage_id = values.record(values.record(state.get("stats")).get("usage_to_metrics"))
    main_id = parse.lookup(state, "agent.llm.usage_id")
    # Each user of a model has its own figures: the agent, the condenser, each subagent. The agent's go first.
    for usage_id in sorted(by_usage_id, key=lambda usage_id: usage_id != main_id):
        lane = MAIN_LANE
        if usage_id.startswith(_SUBAGENT_USAGE_IDS):
            lane = usage_id
            builder.add_subagent(lane)
        _add_metrics(builder, values.record(by_usage_id[usage_id]), lane)

    session = builder.build()
    session.tools = session.duration_ms = None  # only the events show these
    if any(request.requests is None for request in builder.requests.values()):
        session.model_calls = None
    servers = values.record(parse.lookup(state, "agent.mcp_config"))
    session.mcp_servers = frozenset(values.record(servers.get("mcpServers", servers)))
    return session, builder.requests


def _add_metrics(builder: SessionBuilder, metrics: Record, lane: str) -> None:
    model, share = values.name(metrics.get("model_name")), subagent_share(lane)
    used, costs = values.records(metrics.get("token_usages")), values.records(metrics.get("costs"))
    requests = [Spend(values.name(each.get("model")) or model, _usage(each), subagent_share=share) for each in used]
    if len(costs) == len(requests):  # a cost of 0 is left out, and then the lists cannot be paired
        for request, cost in zip(requests, costs, strict=True):
            request.cost = stated_cost(cost.get("cost"))
            builder.add_time(cost.get("timestamp"))
    total_usage = _usage(values.record(metrics.get("accumulated_token_usage")))
    total = Spend(model, total_usage, None, stated_cost(metrics.get("accumulated_cost")), share)
    spend, notes = reconcile_total(requests, total)
    builder.notes |= notes

    response_ids = iter([values.key(each.get("response_id")) for each in used])
    for request in spend:
        key = f"{next(response_ids, None) or builder.id}/{request.usage}"
        if key in builder.requests:
            key += f"/{len(builder.requests)}"
        builder.add_request(request, key)


def _usage(counts: Record) -> Usage:
    prompt, output = count(counts.get("prompt_tokens")), count(counts.get("completion_tokens"))
    read, written = count(counts.get("cache_read_tokens")), count(counts.get("cache_write_tokens"))
    if read + written > prompt:  # an agent that is driven through ACP counts the cache apart
        return Usage(prompt, output, read, written)
    return with_cache_taken_out(prompt, output, read, written)
