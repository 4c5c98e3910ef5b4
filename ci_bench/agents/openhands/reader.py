"""Reads the OpenHands SDK's `persistence_dir`. A conversation has a state file with the usage, and a file per event."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct, structs

from ci_bench.agents.openhands import AGENT
from ci_bench.core import parse
from ci_bench.core.run import Outcome
from ci_bench.core.session import Message, Session, Spend, ToolCall, Usage
from ci_bench.parsing import values
from ci_bench.parsing.builder import MAIN_LANE, DocumentReader, SessionBuilder, build_tool_call, subagent_share
from ci_bench.parsing.grouping import OverlappingPart
from ci_bench.parsing.reader import SessionPart
from ci_bench.parsing.totals import reconcile_total
from ci_bench.parsing.usage import get_counts, parse_cost, split_prompt
from ci_bench.parsing.values import Digest, Record

_OUTCOMES: dict[str | None, Outcome] = {"finished": "ok", "error": "error", "stuck": "error"}
_SUBAGENT_USAGE_IDS = ("delegate:", "task:")
_USAGE_FIELDS = ("prompt_tokens", "completion_tokens", "cache_read_tokens", "cache_write_tokens")


class _OpenHandsEvent(Struct, kw_only=True):
    position: tuple[str, int]  # its file's name, which is numbered, and its line
    message: Message | None = None
    reply_id: str | None = None  # the calls of one reply are separate events
    call_id: str | None = None
    call: ToolCall | None = None
    result: int | None = None
    failed: bool = False
    hit_turn_limit: bool = False


class OpenHandsPart(SessionPart):
    """Either the state, which has the requests, or one event."""

    folder: Path | None  # of the conversation
    requests: dict[str, Spend]
    event: _OpenHandsEvent | None = None

    def related_files(self, path: Path) -> list[Path]:
        return [] if self.event else sorted(path.parent.glob("events/event-*.json"))

    @classmethod
    def join(cls, parts: list["OpenHandsPart"]) -> Iterable[Session]:
        events: dict[Path | None, list[OpenHandsPart]] = defaultdict(list)
        for part in parts:
            if part.event:
                events[part.folder].append(part)
        states = [part for part in parts if not part.event]
        conversations = [_add_events(state.session, state.requests, events.pop(state.folder, [])) for state in states]
        for stateless in events.values():
            session = structs.replace(stateless[0].session, outcome="incomplete", notes={"no_usage"})
            conversations.append(_add_events(session, {}, stateless))
        # A subagent's requests are in both its own state and its parent's.
        return OverlappingPart.join(conversations)


def _add_events(state: Session, requests: dict[str, Spend], files: list[OpenHandsPart]) -> OverlappingPart:
    session = structs.replace(state)
    if not files:
        return OverlappingPart(session, requests, {})
    events = sorted((file.event for file in files if file.event), key=lambda event: event.position)
    calls, conversation = _collect_calls_and_messages(events)
    session.tools, session.conversations = list(calls.values()), [conversation]
    session.loaded_tools = next((file.session.loaded_tools for file in files if file.session.loaded_tools), None)
    times = [file.session.started_at for file in files if file.session.started_at]
    if times:
        # An event's time has no zone, so the state's start is preferred.
        session.started_at = session.started_at or min(times)
        session.duration_ms = parse.elapsed_ms(min(times), max(times))
        session.ended_at = session.ended_at or session.started_at + (max(times) - min(times))
    if events[-1].hit_turn_limit:
        session.outcome = "max_turns"
    return OverlappingPart(session, requests, calls)


def _collect_calls_and_messages(events: list[_OpenHandsEvent]) -> tuple[dict[str, ToolCall], list[Message]]:
    calls: dict[str, ToolCall] = {}
    messages: list[Message] = []
    latest_reply = None
    for event in events:
        if event.call:
            calls[event.call_id or str(event.position)] = structs.replace(event.call)
        elif event.call_id in calls:
            calls[event.call_id].result, calls[event.call_id].failed = event.result, event.failed
        if event.message and event.reply_id and event.reply_id == latest_reply:
            messages[-1].length += event.message.length
        elif event.message:
            messages.append(structs.replace(event.message))
            latest_reply = event.reply_id
    return calls, messages


class OpenHandsReader(DocumentReader):
    def parse_document(self, record: Record, line: int) -> OpenHandsPart:
        path = self.source.path
        folder = path.absolute().parent if path else None
        if folder and folder.name == "events":
            folder = folder.parent
        if "stats" in record:
            return _parse_state(record, folder)
        session = Session(id=values.key(record.get("id")) or "unknown", agent=AGENT.name)
        session.started_at = parse.time_or_none(record.get("timestamp"))
        if record.get("kind") == "SystemPromptEvent":
            titles = [tool.get("title") for tool in values.records(record.get("tools"))]
            session.loaded_tools = values.tool_names(titles)
        return OpenHandsPart(session, folder, {}, _parse_event(record, (path.name if path else "", line)))


def _parse_event(record: Record, position: tuple[str, int]) -> _OpenHandsEvent:
    kind = record.get("kind")
    event = _OpenHandsEvent(position=position, reply_id=values.key(record.get("llm_response_id")))
    if kind == "ActionEvent":
        event.call, length = build_tool_call(record.get("tool_name"), record.get("action") or record.get("tool_call"))
        event.call.is_final_answer = event.call.name == "finish"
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
    event.hit_turn_limit = record.get("code") == "MaxIterationsReached"
    return event


def _parse_state(state: Record, folder: Path | None) -> OpenHandsPart:
    builder = SessionBuilder(values.key(state.get("id")) or str(Digest().add(state)), AGENT.name)
    builder.outcome = _OUTCOMES.get(values.name(state.get("execution_status")), "incomplete")
    by_usage_id = values.record(values.record(state.get("stats")).get("usage_to_metrics"))
    main_id = parse.lookup(state, "agent.llm.usage_id")
    # The agent, the condenser and each subagent have their own metrics. The agent's are added first.
    for usage_id in sorted(by_usage_id, key=lambda usage_id: usage_id != main_id):
        lane = MAIN_LANE
        if usage_id.startswith(_SUBAGENT_USAGE_IDS):
            lane = usage_id
            builder.add_subagent(lane)
        _add_metrics(builder, values.record(by_usage_id[usage_id]), lane)

    session = builder.build()
    session.ended_at = max(filter(None, (request.time for request in builder.requests.values())), default=None)
    session.tools = session.duration_ms = None  # only the events show these
    if any(request.requests is None for request in builder.requests.values()):
        session.model_calls = None
    servers = values.record(parse.lookup(state, "agent.mcp_config"))
    session.mcp_servers = frozenset(values.record(servers.get("mcpServers", servers)))
    return OpenHandsPart(session, folder, builder.requests)


def _add_metrics(builder: SessionBuilder, metrics: Record, lane: str) -> None:
    model, share = values.name(metrics.get("model_name")), subagent_share(lane)
    usages, costs = values.records(metrics.get("token_usages")), values.records(metrics.get("costs"))
    requests = [
        Spend(values.name(each.get("model")) or model, _parse_usage(each), subagent_share=share) for each in usages
    ]
    if len(costs) == len(requests):  # a cost of 0 is omitted, and then the lists cannot be paired
        for request, cost in zip(requests, costs, strict=True):
            request.cost = parse_cost(cost.get("cost"))
            request.time = parse.time_or_none(cost.get("timestamp"))
            builder.add_time(cost.get("timestamp"))
    accumulated = _parse_usage(values.record(metrics.get("accumulated_token_usage")))
    total = Spend(model, accumulated, None, parse_cost(metrics.get("accumulated_cost")), share)
    spend, notes = reconcile_total(requests, total, may_lack_requests=len(costs) > len(requests))
    builder.notes |= notes

    response_ids = iter([values.key(each.get("response_id")) for each in usages])
    for request in spend:
        key = f"{next(response_ids, None) or builder.id}/{request.usage}"
        if key in builder.requests:
            key += f"/{len(builder.requests)}"
        builder.add_request(request, key)


def _parse_usage(counts: Record) -> Usage:
    return split_prompt(*get_counts(counts, *_USAGE_FIELDS))
