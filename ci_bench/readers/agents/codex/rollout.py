"""What Codex keeps on disk: a rollout for each thread, subagents' included."""

import re

from msgspec import structs

from ci_bench.model.session import Activity, Message, Role, Session, Spend, ToolCall
from ci_bench.readers import values
from ci_bench.readers.agents.codex.counter import Counter
from ci_bench.readers.agents.codex.families import Step, Thread
from ci_bench.readers.agents.codex.usage import usage_of
from ci_bench.readers.format import Damage, Source, last_of
from ci_bench.readers.values import Record
from ci_bench.text import parse

_CALLS = ("function_call", "custom_tool_call", "web_search_call", "local_shell_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_ROLES: dict[str | None, Role] = {"assistant": "assistant", "user": "user"}
_FAILED = re.compile(r'(?:exited with code|Exit code:|"exit_code":) ?[1-9]|^Script failed')


class RolloutsReader:
    """Rollouts can have been joined into one file."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._readers = [RolloutReader(source)]

    def add(self, record: Record, line: int) -> None:
        if record.get("type") == "session_meta" and self._readers[-1].ends_before(record):
            self._readers.append(RolloutReader(self._source))
        self._readers[-1].add(record, line)

    def contents(self, damage: Damage) -> list[Thread]:
        *earlier, last = self._readers
        return [thread for reader in earlier for thread in reader.contents(Damage())] + last.contents(damage)


class RolloutReader:
    def __init__(self, source: Source) -> None:
        self._thread: Thread | None = None
        self._first_own_ordinal = 0  # a forked subagent starts with a copy of its parent's lines
        self._marks_turns = False  # older versions have no events for a turn's start and end
        self._counter = Counter(is_a_childs=False)
        self._tiers: tuple[str, ...] = ()  # of the running turn
        self._has_only_metas = True
        self._first_time: object = None
        self._last_time: object = None

    def add(self, record: Record, line: int) -> None:
        payload = record.get("payload")
        if not isinstance(payload, dict):
            return
        if self._thread:
            self._last_time = record.get("timestamp")
            self._has_only_metas &= record.get("type") == "session_meta"
            self._add_to(self._thread, record, payload)
        elif record.get("type") == "session_meta":
            self._thread = _new_thread(payload)
            self._counter = Counter(is_a_childs=bool(self._thread.parent_id))
            self._first_own_ordinal = values.count(payload.get("subagent_history_start_ordinal"))
            self._first_time = payload.get("timestamp") or record.get("timestamp")

    def ends_before(self, meta: Record) -> bool:
        """Whether a `session_meta` line starts another rollout. A fork has copies of its ancestors' lines."""
        thread = self._thread
        if thread is None or "ordinal" in meta:
            return thread is not None and meta["ordinal"] == 0
        is_a_relatives = parse.lookup(meta, "payload.id") in (thread.session.id, thread.parent_id, thread.root_id)
        return not (is_a_relatives or (thread.parent_id and self._has_only_metas))

    def latest(self, count: int) -> Activity:
        if self._thread is None:
            return Activity({}, {})
        # An older child replays its parent's steps, so a step is known by its running total.
        steps = {str(step.running_total): step.spend for step in self._thread.steps[-count:]}
        return Activity(steps | last_of(self._thread.requests, count), last_of(self._thread.tools, count))

    def contents(self, damage: Damage) -> list[Thread]:
        if self._thread is None:
            return []
        session = structs.replace(
            self._thread.session,
            started_at=parse.time_or_none(self._first_time),
            price_tier=next(iter(self._tiers), None),
            duration_ms=self._thread.session.duration_ms or parse.elapsed_ms(self._first_time, self._last_time),
        )
        return [structs.replace(self._thread, session=damage.noted_in(session))]

    def _add_to(self, thread: Thread, record: Record, payload: Record) -> None:
        session, kind, event = thread.session, record.get("type"), payload.get("type")
        is_copied = values.count(record.get("ordinal", self._first_own_ordinal)) < self._first_own_ordinal
        if kind == "turn_context":
            session.model = values.name(payload.get("model")) or session.model
            self._tiers = self._tiers_in(payload)
            self._counter.is_in_a_new_turn |= not self._marks_turns
        elif event == "token_count":
            self._add_running_total(thread, values.record(payload.get("info")), is_copied)
        elif event == "thread_settings_applied":
            self._tiers = values.tiers(parse.lookup(payload, "thread_settings.service_tier"))
        elif is_copied:
            return
        elif kind == "token_usage_record":
            model = values.name(payload.get("model")) or session.model
            key = values.key(payload.get("response_id")) or f"{session.id}/{len(thread.requests)}"
            thread.requests[key] = Spend(model, usage_of(payload.get("usage")), tiers=self._tiers_in(payload))
        elif kind == "response_item":
            self._add_item(thread, payload)
        elif kind == "world_state":
            _add_loaded_tools(session, parse.lookup(payload, "state.tools"))
        elif kind == "compacted":
            session.conversations.append([])
        elif event in ("task_started", "turn_aborted"):
            session.outcome, session.stopped_by, self._marks_turns = "incomplete", None, True
            self._counter.is_in_a_new_turn = True
        elif event == "task_complete":
            session.outcome = "error" if payload.get("error") else "ok"
            if parse.lookup(payload, "error.codex_error_info") == "session_budget_exceeded":
                session.stopped_by = "budget"
            session.duration_ms = (session.duration_ms or 0) + values.count(payload.get("duration_ms"))

    def _tiers_in(self, payload: Record) -> tuple[str, ...]:
        return values.tiers(payload["service_tier"]) if payload.get("service_tier") else self._tiers

    def _add_running_total(self, thread: Thread, info: Record, is_copied: bool) -> None:
        total = usage_of(info.get("total_token_usage"))
        used = self._counter.step(total, usage_of(info.get("last_token_usage")))
        if used is None:
            return
        thread.running_total = total
        if is_copied:
            return
        thread.counted += used
        if not thread.requests:
            thread.steps.append(Step(total, Spend(thread.session.model, used, tiers=self._tiers)))

    def _add_item(self, thread: Thread, item: Record) -> None:
        kind = item.get("type")
        if kind in _CALLS:
            message = _add_call(thread, item)
        elif kind in _OUTPUTS:
            message = _add_output(thread, item)
        elif kind == "message":
            message = Message(_ROLES.get(values.key(item.get("role")), "system"), values.length(item.get("content")))
            if message.role == "assistant" and not self._marks_turns:
                thread.session.outcome = "ok"
        else:
            return
        conversation = thread.session.conversations[-1]
        if message.role == "assistant" and conversation and conversation[-1].role == "assistant":
            conversation[-1].length += message.length  # one reply can be several items
        else:
            conversation.append(message)


def _new_thread(meta: Record) -> Thread:
    session = Session(
        id=values.name(meta.get("id")) or "unknown",
        agent="codex",
        agent_version=values.name(meta.get("cli_version")),
        conversations=[[]],
    )
    spawned_by = values.name(
        meta.get("parent_thread_id") or parse.lookup(meta, "source.subagent.thread_spawn.parent_thread_id")
    )
    return Thread(
        session=session,
        parent_id=spawned_by or values.name(meta.get("forked_from_id")),
        root_id=values.name(meta.get("session_id")),
        is_subagent=bool(spawned_by),
    )


def _add_loaded_tools(session: Session, groups: object) -> None:
    """Codex names groups of tools only, and an MCP server is one group."""
    if not isinstance(groups, dict):
        return
    names = values.tool_names(list(groups))
    servers = {name for name in names if name.startswith("mcp__")}
    session.loaded_tools = (session.loaded_tools or frozenset()) | (names - servers)
    session.mcp_servers |= {name.removeprefix("mcp__") for name in servers}


def _call_id(thread: Thread, item: Record) -> str:
    return values.key(item.get("call_id") or item.get("id")) or f"{thread.session.id}/{len(thread.tools)}"


def _add_call(thread: Thread, item: Record) -> Message:
    kind = str(item["type"])
    arguments = item.get("arguments") or item.get("input") or item.get("action")
    checksum, length = values.checksum_and_length(arguments)
    name = values.name(item.get("name")) or kind.removesuffix("_call")
    waits = values.waits(name, arguments)
    thread.tools[_call_id(thread, item)] = ToolCall(name, checksum, lane=thread.session.id, waits=waits)
    if kind != "web_search_call":  # a search is answered within the same reply
        thread.session.outcome = "incomplete"
    return Message("assistant", length)


def _add_output(thread: Thread, item: Record) -> Message:
    output, call = item.get("output"), thread.tools.get(_call_id(thread, item))
    if call is None:
        return Message("tool", values.length(output))
    first_text = output
    if isinstance(output, list) and output:
        first_text = values.required_record(output[0]).get("text")
    call.failed = bool(_FAILED.search(str(first_text)[:200]))
    call.result = values.result_checksum(output)
    return Message("tool", values.length(output), call.name)
