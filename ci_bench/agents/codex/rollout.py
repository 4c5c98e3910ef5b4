"""Reads the rollouts that Codex keeps on disk, one per thread, and joins each thread with its subagents and forks."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import dropwhile
from pathlib import Path
from typing import Self

from msgspec import structs

from ci_bench.agents.codex import AGENT
from ci_bench.agents.codex.events import is_billed_search, parse_usage
from ci_bench.core.parse import lookup, time_or_none
from ci_bench.core.session import (
    Activity,
    Session,
    Spend,
    ToolCall,
    Usage,
    count_requests,
    find_first_prompt,
    find_price_tier,
    sum_usage,
)
from ci_bench.parsing import values
from ci_bench.parsing.builder import MAIN_LANE, SequenceReader, SessionParser, build_tool_call, record_result
from ci_bench.parsing.grouping import as_subagent, combine_sessions, keep_largest_copies, path_to_root
from ci_bench.parsing.paths import read_first_line
from ci_bench.parsing.reader import SessionPart, Source, last_items
from ci_bench.parsing.totals import is_clearly_more
from ci_bench.parsing.values import Record

_MAX_INTERLEAVED_COUNTS = 8
_TIME_PREFIX_LENGTH = len("rollout-2026-12-25T12-00-00")
_PARENT_ID = re.compile(rb'"parent_thread_id": ?"([^"]+)"')
_FAILED = re.compile(r'(?:exited with code|Exit code:|"exit_code":) ?[1-9]|^Script failed')
_CALL_ITEMS = ("function_call", "custom_tool_call", "web_search_call", "local_shell_call")
_OUTPUT_ITEMS = ("function_call_output", "custom_tool_call_output")


class CodexThread(SessionPart, kw_only=True):
    """One rollout: a session, a subagent or a fork."""

    parent_id: str | None
    root_id: str | None
    is_subagent: bool
    requests: dict[str, Spend]
    calls: dict[str, ToolCall]
    searches: dict[str, Spend]  # by call
    # Older rollouts have only running totals. A step is a running total, with the request derived from it.
    steps: list[tuple[Usage, Spend]]
    running_total: Usage
    growth: Usage  # the sum of all rises in the running total

    @classmethod
    def find_all_related_files(cls, parts: Mapping[Path, Self], is_read: Callable[[Path], bool]) -> Iterator[Path]:
        """Searches the later rollouts for children of these threads, since no tool call shows that a review began."""
        ids = {thread.session.id.encode(errors="replace") for thread in parts.values()}
        earliest = min(path.name[:_TIME_PREFIX_LENGTH] for path in parts)
        for folder, pattern in set(map(_rollout_glob, parts)):
            for other in sorted(folder.glob(pattern)):
                may_be_child = other.name[:_TIME_PREFIX_LENGTH] >= earliest and not is_read(other)
                if may_be_child and ids.intersection(_PARENT_ID.findall(read_first_line(other))):
                    yield other

    @classmethod
    def join(cls, parts: list["CodexThread"]) -> Iterable[Session]:
        threads = keep_largest_copies(parts, lambda thread: thread.growth.total)
        parents = {
            id: next((ancestor for ancestor in (thread.parent_id, thread.root_id) if ancestor in threads), None)
            for id, thread in threads.items()
        }
        trees: dict[str, list[list[CodexThread]]] = defaultdict(list)  # by root
        for id in threads:
            path = path_to_root(id, parents.get)
            trees[path[-1]].append([threads[each] for each in path])
        return [_join_tree(sorted(lineages, key=len)) for lineages in trees.values()]


def _rollout_glob(path: Path) -> tuple[Path, str]:
    """Codex files rollouts under YEAR/MONTH/DAY, and a subagent can start after midnight."""
    if len(path.parts) > 3 and all(part.isdecimal() for part in path.parts[-4:-1]):
        return path.parents[3], "*/*/*/rollout-*.jsonl*"
    return path.parent, "rollout-*.jsonl*"


def _join_tree(lineages: list[list[CodexThread]]) -> Session:
    """A lineage is a thread followed by its ancestors. The root's comes first."""
    seen_requests: set[str] = set()
    seen_calls: set[str] = set()
    sessions = []
    for thread, *ancestors in lineages:
        session = _drop_inherited(thread, ancestors, seen_requests, seen_calls)
        if ancestors and thread.is_subagent:
            session = as_subagent(session, lane="", depth=len(ancestors))  # its calls already have a lane
        sessions.append(session)
        seen_requests.update(thread.requests)
        seen_calls.update(thread.calls)

    joined = combine_sessions(sessions[0], sessions)
    spend = joined.spend or []
    joined.model_calls, joined.first_prompt_tokens = count_requests(spend), find_first_prompt(spend)
    joined.price_tier = find_price_tier(spend) or joined.price_tier
    joined.included_ids = frozenset(session.id for session in sessions[1:])
    with_rollout = sum(lineage[0].is_subagent for lineage in lineages[1:])
    spawned = sum(call.name == "spawn_agent" for call in joined.tools or ())
    joined.subagents, joined.depth = max(with_rollout, spawned), joined.depth or min(spawned, 1)
    if spawned > with_rollout:
        joined.notes.add("subagents_missing")
    return joined


def _drop_inherited(
    thread: CodexThread, ancestors: list[CodexThread], seen_requests: set[str], seen_calls: set[str]
) -> Session:
    """Returns the thread's own work. A fork repeats its parent's requests and calls, and an older child its totals."""
    inherited = {total for ancestor in ancestors for total, _ in ancestor.steps}
    inherited |= {ancestor.running_total for ancestor in ancestors}
    spend = [request for _, request in dropwhile(lambda step: step[0] in inherited, thread.steps)]
    spend += [request for key, request in thread.requests.items() if key not in seen_requests]
    calls = [call for key, call in thread.calls.items() if key not in seen_calls]

    model, notes, listed = thread.session.model, set(thread.session.notes), sum_usage(spend)
    if not thread.parent_id and is_clearly_more(thread.growth.total, listed.total):
        spend.append(Spend(model, thread.growth - listed, requests=None, host=spend[-1].host if spend else None))
        notes.add("totals_differ")
    spend += [search for key, search in thread.searches.items() if key not in seen_calls]
    return structs.replace(thread.session, spend=spend, tools=calls, notes=notes)


class RolloutReader(SessionParser):
    """Reads one rollout."""

    def __init__(self, source: Source) -> None:
        super().__init__("unknown", AGENT.name)
        self._has_started = False  # its first `session_meta` line has come
        self._parent_id: str | None = None
        self._root_id: str | None = None
        self._is_subagent = False
        self._searches: dict[str, Spend] = {}
        self._steps: list[tuple[Usage, Spend]] = []
        self._running_total = self._growth = Usage()
        self._counter = _TokenCounter(is_child=False)
        self._first_own_ordinal = 0  # a forked subagent starts with a copy of its parent's lines
        self._has_turn_events = False  # older versions do not mark a turn's start and end
        self._has_only_meta_lines = True
        self._tiers: tuple[str, ...] = ()  # of the current turn

    def add(self, record: Record, line: int) -> None:
        payload = record.get("payload")
        if not isinstance(payload, dict):
            return
        if self._has_started:
            self.last_time = record.get("timestamp") or self.last_time
            self._has_only_meta_lines &= record.get("type") == "session_meta"
            self._add_payload(record, payload)
        elif record.get("type") == "session_meta":
            self._start_thread(payload)
            self.first_time = payload.get("timestamp") or record.get("timestamp")

    def ends_before(self, record: Record) -> bool:
        """Whether the record starts another rollout. A fork also has copies of its ancestors' `session_meta` lines."""
        if not self._has_started or record.get("type") != "session_meta":
            return False
        if "ordinal" in record:
            return record["ordinal"] == 0
        is_related = lookup(record, "payload.id") in (self.id, self._parent_id, self._root_id)
        return not (is_related or (self._parent_id and self._has_only_meta_lines))

    def latest(self, count: int) -> Activity:
        # An older child replays its parent's steps, so a step is identified by its running total.
        requests = {str(total): request for total, request in self._steps[-count:]} | last_items(self.requests, count)
        return Activity(requests | last_items(self._searches, count), last_items(self.calls, count))

    def is_empty(self) -> bool:
        return not self._has_started

    def wrap(self, session: Session) -> CodexThread:
        session.price_tier = next(iter(self._tiers), None)
        return CodexThread(
            session=session,
            parent_id=self._parent_id,
            root_id=self._root_id,
            is_subagent=self._is_subagent,
            requests=self.requests,
            calls=self.calls,
            searches=self._searches,
            steps=self._steps,
            running_total=self._running_total,
            growth=self._growth,
        )

    def _start_thread(self, meta: Record) -> None:
        self.id, self.outcome = values.name(meta.get("id")) or "unknown", "ok"
        self.agent_version, self.host = values.name(meta.get("cli_version")), values.name(meta.get("model_provider"))
        spawned_by = values.name(
            meta.get("parent_thread_id") or lookup(meta, "source.subagent.thread_spawn.parent_thread_id")
        )
        self._has_started, self._is_subagent = True, bool(spawned_by)
        self._parent_id = spawned_by or values.name(meta.get("forked_from_id"))
        self._root_id = values.name(meta.get("session_id"))
        self._counter = _TokenCounter(is_child=bool(self._parent_id))
        self._first_own_ordinal = values.count(meta.get("subagent_history_start_ordinal"))

    def _add_payload(self, record: Record, payload: Record) -> None:
        kind, event = record.get("type"), payload.get("type")
        is_copied = values.count(record.get("ordinal", self._first_own_ordinal)) < self._first_own_ordinal
        if kind == "turn_context":
            self.model = values.name(payload.get("model")) or self.model
            self._tiers = self._parse_tiers(payload)
            self._counter.is_new_turn |= not self._has_turn_events
        elif event == "token_count":
            self._add_running_total(values.record(payload.get("info")), is_copied)
        elif event == "thread_settings_applied":
            self._tiers = values.tiers(lookup(payload, "thread_settings.service_tier"))
        elif is_copied:
            return
        elif kind == "token_usage_record":
            model = values.name(payload.get("model")) or self.model
            key = values.key(payload.get("response_id")) or f"{self.id}/{len(self.requests)}"
            self.requests[key] = self._to_spend(model, parse_usage(payload.get("usage")), self._parse_tiers(payload))
        elif kind == "response_item":
            self._add_item(payload)
        elif kind == "world_state":
            self._add_loaded_tools(lookup(payload, "state.tools"))
        elif kind == "compacted":
            self.compact()
        elif event in ("task_started", "turn_aborted"):
            self.outcome, self.stopped_by = "incomplete", None
            self._has_turn_events = self._counter.is_new_turn = True
        elif event == "task_complete":
            self.outcome = "error" if payload.get("error") else "ok"
            if lookup(payload, "error.codex_error_info") == "session_budget_exceeded":
                self.stopped_by = "budget"
            self.duration_ms += values.count(payload.get("duration_ms"))

    def _parse_tiers(self, payload: Record) -> tuple[str, ...]:
        return values.tiers(payload["service_tier"]) if payload.get("service_tier") else self._tiers

    def _add_running_total(self, info: Record, is_copied: bool) -> None:
        total = parse_usage(info.get("total_token_usage"))
        new_usage = self._counter.advance(total, parse_usage(info.get("last_token_usage")))
        if new_usage is None:
            return
        self._running_total = total
        if is_copied:
            return
        self._growth += new_usage
        if not self.requests:
            self._steps.append((total, self._to_spend(self.model, new_usage, self._tiers)))

    def _add_loaded_tools(self, groups: object) -> None:
        """Codex lists only groups of tools, and an MCP server is one group."""
        if not isinstance(groups, dict):
            return
        names = values.tool_names(list(groups))
        servers = {name for name in names if name.startswith("mcp__")}
        self.loaded_tools = (self.loaded_tools or frozenset()) | (names - servers)
        self.mcp_servers |= {name.removeprefix("mcp__") for name in servers}

    def _add_item(self, item: Record) -> None:
        kind = item.get("type")
        if kind in _CALL_ITEMS:
            self._add_call_item(item, str(kind))
        elif kind in _OUTPUT_ITEMS:
            self._add_output_item(item)
        elif kind == "message" and values.key(item.get("role")) == "assistant":
            self.extend_reply(values.length(item.get("content")))  # one reply can be several items
            if not self._has_turn_events:
                self.outcome = "ok"
        elif kind == "message":
            self.add_message("user" if item.get("role") == "user" else "system", item.get("content"))

    def _add_call_item(self, item: Record, kind: str) -> None:
        name = values.name(item.get("name")) or kind.removesuffix("_call")
        arguments = item.get("arguments") or item.get("input") or item.get("action")
        call, length = build_tool_call(name, arguments, lane=self.id, has_arguments=arguments is not None)
        key = self._call_id(item)
        self.put_call(key, call)
        self.extend_reply(length)
        if kind != "web_search_call":  # a search is answered within the same reply
            self.outcome = "incomplete"
        elif is_billed_search(item):
            self._searches[key] = self._to_spend(self.model, Usage(web_searches=1), (), requests=0)

    def _to_spend(self, model: str | None, usage: Usage, tiers: tuple[str, ...], requests: int = 1) -> Spend:
        return Spend(model, usage, requests, tiers=tiers, time=time_or_none(self.last_time), host=self.host)

    def _add_output_item(self, item: Record) -> None:
        output, call = item.get("output"), self.calls.get(self._call_id(item))
        if call and call.result is not None:  # a script's `notify` adds outputs after its result
            call = None
        first_text = output
        if call and isinstance(output, list) and output:
            first_text = values.required_record(output[0]).get("text")
        failed = call is not None and bool(_FAILED.search(str(first_text)[:200]))
        self.conversations[MAIN_LANE].append(record_result(call, output, failed=failed))

    def _call_id(self, item: Record) -> str:
        return values.key(item.get("call_id") or item.get("id")) or f"{self.id}/{len(self.calls)}"


class RolloutFileReader(SequenceReader[RolloutReader]):
    """Reads a file that may hold several rollouts, concatenated."""

    def start_session(self, record: Record) -> RolloutReader | None:
        return RolloutReader(self.source) if not self.parsers or self.parsers[-1].ends_before(record) else None


class _TokenCounter:
    """Derives requests from `token_count` events.

    The events repeat and arrive out of order, the count restarts after a resume, and counts can interleave in a file.
    """

    def __init__(self, *, is_child: bool) -> None:
        self.is_new_turn = True
        self._is_child = is_child
        self._latest: deque[Usage] = deque(maxlen=_MAX_INTERLEAVED_COUNTS)  # the latest total of each count
        self._seen: set[Usage] = set()

    def advance(self, total: Usage, last: Usage) -> Usage | None:
        """Returns an event's new usage, or None. Of its two figures, that of the last request can be wrong."""
        follows_directly = last.total > 0 and total - last in self._latest
        if not total.total or total in self._latest or (total in self._seen and not follows_directly):
            return None
        previous = total - last if follows_directly else self._find_previous_total(total, last)
        if previous is None:
            return None
        if previous in self._latest:
            self._latest.remove(previous)
        self._latest.append(total)
        self._seen |= {total, total - last}
        self.is_new_turn = False
        return total - previous

    def _find_previous_total(self, total: Usage, last: Usage) -> Usage | None:
        """Returns the total before an event that follows no known one. None if it came late and is already counted."""
        if total == last:  # a new count
            return Usage()
        if not self._latest:  # a child may continue from its parent's total
            return total - last if self._is_child and last.total else Usage()
        lower = [each for each in self._latest if total.total > each.total and total.output >= each.output]
        if lower:  # events in between are missing
            return max(lower, key=lambda each: each.total)
        may_be_new_count = self.is_new_turn and not last.total
        return Usage() if may_be_new_count else None
