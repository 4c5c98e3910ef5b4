"""What Codex keeps on disk: a rollout for each thread, subagents' included.

Finds the requests in a rollout's running totals.

Events repeat and come out of order, the count starts again after a resume, and two counts can take turns in one file.

Joins rollouts into Sessions. A family is a thread with its subagents and its forks.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from msgspec import field, structs

from ci_bench.agents.codex.events import usage_of
from ci_bench.core import parse
from ci_bench.core.run import StoppedBy
from ci_bench.core.session import (
    Activity,
    Note,
    Session,
    Spend,
    ToolCall,
    Usage,
    first_prompt_of,
    price_tier_of,
    requests_in,
    usage_in,
)
from ci_bench.parsing import values
from ci_bench.parsing.archives import first_line_of
from ci_bench.parsing.builder import MAIN_LANE, SessionBuilder, build_tool_call, record_result
from ci_bench.parsing.grouping import path_to_root
from ci_bench.parsing.reader import Damage, Part, Source, last_of
from ci_bench.parsing.usage import is_clearly_more
from ci_bench.parsing.values import Record

_MOST_COUNTS = 8


class Counter:
    def __init__(self, *, is_a_childs: bool) -> None:
        self.is_in_a_new_turn = True
        self._is_a_childs = is_a_childs
        self._latest: deque[Usage] = deque(maxlen=_MOST_COUNTS)  # of each count
        self._passed: set[Usage] = set()

    def step(self, total: Usage, last: Usage) -> Usage | None:
        """What is new in an event, which gives the running total and the last request. The latter can be false."""
        goes_on = last.total > 0 and total - last in self._latest
        if not total.total or total in self._latest or (total in self._passed and not goes_on):
            return None
        before = total - last if goes_on else self._total_before(total, last)
        if before is None:
            return None
        if before in self._latest:
            self._latest.remove(before)
        self._latest.append(total)
        self._passed |= {total, total - last}
        self.is_in_a_new_turn = False
        return total - before

    def _total_before(self, total: Usage, last: Usage) -> Usage | None:
        """For an event that does not follow straight on another. None if it is a late one, and has been counted."""
        if total == last:  # a new count
            return Usage()
        if not self._latest:  # a child may go on from its parent's total
            return total - last if self._is_a_childs and last.total else Usage()
        below = [each for each in self._latest if total.total > each.total and total.output >= each.output]
        if below:  # events are missing in between
            return max(below, key=lambda each: each.total)
        may_be_a_new_count = self.is_in_a_new_turn and not last.total
        return Usage() if may_be_a_new_count else None


_NAME_UP_TO_ITS_TIME = len("rollout-2026-12-25T12-00-00")
_PARENT = re.compile(rb'"parent_thread_id": ?"([^"]+)"')


class Step(NamedTuple):
    """One request of an older rollout, which has only running totals."""

    running_total: Usage
    spend: Spend


class Thread(Part, kw_only=True):
    parent_id: str | None
    root_id: str | None
    is_subagent: bool
    requests: dict[str, Spend]
    tools: dict[str, ToolCall]
    steps: list[Step] = field(default_factory=list)
    running_total: Usage = Usage()
    counted: Usage = Usage()  # all that the running totals have risen by

    @classmethod
    def related_files(cls, parts: Mapping[Path, "Thread"], is_read: Callable[[Path], bool]) -> Iterator[Path]:
        """The later rollouts that name one of these threads as their parent. A review has no call that starts it."""
        ids = {thread.session.id.encode(errors="replace") for thread in parts.values()}
        earliest = min(path.name[:_NAME_UP_TO_ITS_TIME] for path in parts)
        for folder, pattern in set(map(_where_rollouts_lie, parts)):
            for other in sorted(folder.glob(pattern)):
                may_be_a_child = other.name[:_NAME_UP_TO_ITS_TIME] >= earliest and not is_read(other)
                if may_be_a_child and ids.intersection(_PARENT.findall(first_line_of(other))):
                    yield other

    @classmethod
    def join(cls, parts: list["Thread"]) -> Iterable[Session]:
        # Of two copies of one thread, the one that got further stays.
        threads = {thread.session.id: thread for thread in sorted(parts, key=lambda each: each.counted.total)}
        parents = {
            id: next((above for above in (thread.parent_id, thread.root_id) if above in threads), None)
            for id, thread in threads.items()
        }
        families: dict[str, list[list[Thread]]] = defaultdict(list)  # by root
        for id in threads:
            path = path_to_root(id, parents.get)
            families[path[-1]].append([threads[each] for each in path])
        return [_session_of(sorted(lineages, key=len)) for lineages in families.values()]


def _where_rollouts_lie(path: Path) -> tuple[Path, str]:
    """Codex files rollouts under YEAR/MONTH/DAY, and a subagent can start after midnight."""
    is_in_a_day_folder = len(path.parts) > 3 and all(part.isdecimal() for part in path.parts[-4:-1])
    if is_in_a_day_folder:
        return path.parents[3], "*/*/*/rollout-*.jsonl*"
    return path.parent, "rollout-*.jsonl*"


def _session_of(lineages: list[list[Thread]]) -> Session:
    """The first lineage is the root's. A fork repeats its parent's requests and calls, which count once."""
    root = lineages[0][0].session
    counted_requests: set[str] = set()
    tools: dict[str, ToolCall] = {}
    spend: list[Spend] = []
    notes: set[Note] = set()
    for thread, *ancestors in lineages:
        notes |= thread.session.notes
        own_calls = {key: call for key, call in thread.tools.items() if key not in tools}
        own_spend = _own_steps(thread, ancestors)
        own_spend += [request for key, request in thread.requests.items() if key not in counted_requests]
        missing = thread.counted - usage_in(own_spend)
        if not thread.parent_id and is_clearly_more(thread.counted.total, usage_in(own_spend).total):
            own_spend.append(Spend(thread.session.model, missing, requests=None))
            notes.add("totals_differ")
        searches = sum(call.name == "web_search" for call in own_calls.values())
        if searches:
            own_spend.append(Spend(thread.session.model, Usage(web_searches=searches), requests=0))
        if ancestors and thread.is_subagent:
            own_spend = [structs.replace(item, subagent_share=1) for item in own_spend]
        spend += own_spend
        tools |= own_calls
        counted_requests.update(thread.requests)

    descendants = [lineage[0].session for lineage in lineages if len(lineage) > 1]
    depths = [len(lineage) - 1 for lineage in lineages[1:] if lineage[0].is_subagent]
    spawned = sum(call.name == "spawn_agent" for call in tools.values())
    if spawned > len(depths):
        notes.add("subagents_missing")
    return structs.replace(
        root,
        spend=spend,
        tools=list(tools.values()),
        model_calls=requests_in(spend),
        first_prompt_tokens=first_prompt_of(spend),
        price_tier=price_tier_of(spend) or root.price_tier,
        subagents=max(len(depths), spawned),
        depth=max(depths, default=min(spawned, 1)),
        conversations=[conversation for each in (root, *descendants) for conversation in each.conversations],
        notes=notes,
        earlier_ids=frozenset(each.id for each in descendants),
    )


def _own_steps(thread: Thread, ancestors: list[Thread]) -> list[Spend]:
    """An older child starts by replaying its parent's running totals, which are not its own spend."""
    inherited = {step.running_total for above in ancestors for step in above.steps}
    inherited |= {above.running_total for above in ancestors}
    return [step.spend for step in dropwhile(lambda step: step.running_total in inherited, thread.steps)]


_CALLS = ("function_call", "custom_tool_call", "web_search_call", "local_shell_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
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
    """Reads one rollout."""

    def __init__(self, source: Source) -> None:
        self._builder = SessionBuilder("unknown", "codex")
        self._thread: Thread | None = None  # None until the first `session_meta` line
        self._counter = Counter(is_a_childs=False)
        self._first_own_ordinal = 0  # a forked subagent starts with a copy of its parent's lines
        self._has_turn_events = False  # older versions have none for a turn's start and end
        self._has_only_metas = True
        self._tiers: tuple[str, ...] = ()  # of the current turn
        self._stopped_by: StoppedBy | None = None
        self._duration_ms = 0  # of the finished turns

    def add(self, record: Record, line: int) -> None:
        payload = record.get("payload")
        if not isinstance(payload, dict):
            return
        if self._thread:
            self._builder.last_time = record.get("timestamp")
            self._has_only_metas &= record.get("type") == "session_meta"
            self._add_payload(self._thread, record, payload)
        elif record.get("type") == "session_meta":
            self._start_thread(payload)
            self._builder.first_time = payload.get("timestamp") or record.get("timestamp")

    def ends_before(self, meta: Record) -> bool:
        """Whether a `session_meta` line starts another rollout. A fork also has copies of its ancestors' lines."""
        thread = self._thread
        if thread is None:
            return False
        if "ordinal" in meta:
            return meta["ordinal"] == 0
        is_related = parse.lookup(meta, "payload.id") in (thread.session.id, thread.parent_id, thread.root_id)
        return not (is_related or (thread.parent_id and self._has_only_metas))

    def latest(self, count: int) -> Activity:
        if self._thread is None:
            return Activity({}, {})
        # An older child replays its parent's steps, so a step is identified by its running total.
        steps = {str(step.running_total): step.spend for step in self._thread.steps[-count:]}
        return Activity(steps | last_of(self._builder.requests, count), last_of(self._builder.calls, count))

    def contents(self, damage: Damage) -> list[Thread]:
        if self._thread is None:
            return []
        session = self._builder.build()
        session.stopped_by, session.price_tier = self._stopped_by, next(iter(self._tiers), None)
        session.duration_ms = self._duration_ms or session.duration_ms
        return [structs.replace(self._thread, session=damage.noted_in(session))]

    def _start_thread(self, meta: Record) -> None:
        builder = self._builder
        builder.id, builder.outcome = values.name(meta.get("id")) or "unknown", "ok"
        builder.agent_version = values.name(meta.get("cli_version"))
        spawned_by = values.name(
            meta.get("parent_thread_id") or parse.lookup(meta, "source.subagent.thread_spawn.parent_thread_id")
        )
        self._thread = Thread(
            session=builder.build(),
            parent_id=spawned_by or values.name(meta.get("forked_from_id")),
            root_id=values.name(meta.get("session_id")),
            is_subagent=bool(spawned_by),
            requests=builder.requests,
            tools=builder.calls,
        )
        self._counter = Counter(is_a_childs=bool(self._thread.parent_id))
        self._first_own_ordinal = values.count(meta.get("subagent_history_start_ordinal"))

    def _add_payload(self, thread: Thread, record: Record, payload: Record) -> None:
        builder, kind, event = self._builder, record.get("type"), payload.get("type")
        is_copied = values.count(record.get("ordinal", self._first_own_ordinal)) < self._first_own_ordinal
        if kind == "turn_context":
            builder.model = values.name(payload.get("model")) or builder.model
            self._tiers = self._parse_tiers(payload)
            self._counter.is_in_a_new_turn |= not self._has_turn_events
        elif event == "token_count":
            self._add_running_total(thread, values.record(payload.get("info")), is_copied)
        elif event == "thread_settings_applied":
            self._tiers = values.tiers(parse.lookup(payload, "thread_settings.service_tier"))
        elif is_copied:
            return
        elif kind == "token_usage_record":
            model = values.name(payload.get("model")) or builder.model
            key = values.key(payload.get("response_id")) or f"{builder.id}/{len(builder.requests)}"
            builder.requests[key] = Spend(model, usage_of(payload.get("usage")), tiers=self._parse_tiers(payload))
        elif kind == "response_item":
            self._add_item(payload)
        elif kind == "world_state":
            self._add_loaded_tools(parse.lookup(payload, "state.tools"))
        elif kind == "compacted":
            builder.compact()
        elif event in ("task_started", "turn_aborted"):
            builder.outcome, self._stopped_by = "incomplete", None
            self._has_turn_events = self._counter.is_in_a_new_turn = True
        elif event == "task_complete":
            builder.outcome = "error" if payload.get("error") else "ok"
            if parse.lookup(payload, "error.codex_error_info") == "session_budget_exceeded":
                self._stopped_by = "budget"
            self._duration_ms += values.count(payload.get("duration_ms"))

    def _parse_tiers(self, payload: Record) -> tuple[str, ...]:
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
            thread.steps.append(Step(total, Spend(self._builder.model, used, tiers=self._tiers)))

    def _add_loaded_tools(self, groups: object) -> None:
        """Codex names only groups of tools, and an MCP server is one group."""
        if not isinstance(groups, dict):
            return
        builder, names = self._builder, values.tool_names(list(groups))
        servers = {name for name in names if name.startswith("mcp__")}
        builder.loaded_tools = (builder.loaded_tools or frozenset()) | (names - servers)
        builder.mcp_servers |= {name.removeprefix("mcp__") for name in servers}

    def _add_item(self, item: Record) -> None:
        kind = item.get("type")
        if kind in _CALLS:
            self._add_call(item)
        elif kind in _OUTPUTS:
            self._add_output(item)
        elif kind == "message":
            self._add_message(values.key(item.get("role")), item.get("content"))

    def _add_message(self, role: str | None, content: object) -> None:
        if role != "assistant":
            self._builder.add_message("user" if role == "user" else "system", content)
            return
        self._builder.extend_reply(values.length(content))  # one reply can be several items
        if not self._has_turn_events:
            self._builder.outcome = "ok"

    def _add_call(self, item: Record) -> None:
        builder, kind = self._builder, str(item["type"])
        name = values.name(item.get("name")) or kind.removesuffix("_call")
        arguments = item.get("arguments") or item.get("input") or item.get("action")
        call, length = build_tool_call(name, arguments, lane=builder.id)
        builder.calls[self._call_id(item)] = call
        builder.extend_reply(length)
        if kind != "web_search_call":  # a search is answered within the same reply
            builder.outcome = "incomplete"

    def _add_output(self, item: Record) -> None:
        output, call = item.get("output"), self._builder.calls.get(self._call_id(item))
        first_text = output
        if call and isinstance(output, list) and output:
            first_text = values.required_record(output[0]).get("text")
        failed = call is not None and bool(_FAILED.search(str(first_text)[:200]))
        self._builder.conversations[MAIN_LANE].append(record_result(call, output, failed=failed))

    def _call_id(self, item: Record) -> str:
        return values.key(item.get("call_id") or item.get("id")) or f"{self._builder.id}/{len(self._builder.calls)}"
