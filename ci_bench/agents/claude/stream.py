"""Reads what Claude Code and its SDK print: a stream of events that ends in a result.

Each result holds running totals. They continue within a process, but restart when an old version is resumed.
"""

import re

from msgspec import Struct, structs

from ci_bench.agents.claude import AGENT, classify_sdk_message, unwrap_sdk_message
from ci_bench.agents.claude.messages import ClaudeMessages, model_name
from ci_bench.agents.claude.model_totals import (
    apply_total_cost,
    combine_totals,
    find_main_model,
    is_zeroed,
    parse_known_prices,
    parse_model_totals,
)
from ci_bench.core import parse
from ci_bench.core.run import Outcome, StoppedBy
from ci_bench.core.session import Session, Spend, Usage, add_usages, count_tokens, sum_cost, sum_usage
from ci_bench.parsing import values
from ci_bench.parsing.builder import MAIN_LANE
from ci_bench.parsing.reader import FileDamage, Source, last_items
from ci_bench.parsing.totals import itemize_totals, subtract_totals, weigh
from ci_bench.parsing.usage import anthropic_tiers, anthropic_usage, apply_message_delta, get_counts
from ci_bench.parsing.values import Digest, Record

_MIN_CUMULATIVE_VERSION = [2, 1, 277]  # from this version on, totals continue after a resume
_OWN_USAGE_FIELD = "model_usage_since_last_result"  # newer versions write it beside the running totals
_MIN_INHERITED_RATIO = 1.1  # a smaller excess may be side requests, such as for a title
_WEB_TOOLS = ("WebSearch", "WebFetch")  # these make requests of their own
_TERMINAL_REASONS: dict[str | None, StoppedBy] = {
    "budget_exhausted": "budget",
    "hook_stopped": "hook",
    "aborted_streaming": "sigint",
    "aborted_tools": "sigint",
}


class ClaudeStreamReader:
    """Reads a file that may hold the streams of several sessions."""

    def __init__(self, source: Source) -> None:
        self._streams: dict[str, _ClaudeStream] = {}
        self._current: _ClaudeStream | None = None

    def add(self, record: Record, line: int) -> None:
        if record.get("type") not in ("system", "assistant", "user", "result", "stream_event"):
            return
        name = values.name(record.get("session_id"))
        # A subagent's events can have their own session id.
        if self._current is None or (name and not record.get("parent_tool_use_id")):
            id = name or str(Digest().add(record))
            if id not in self._streams:
                self._streams[id] = _ClaudeStream(Session(id=id, agent=AGENT.name, id_is_digest=not name))
            self._current = self._streams[id]
        self._current.add(record, line)

    def contents(self, damage: FileDamage) -> list[Session]:
        streams = self._streams.values()
        return [damage.apply_to(stream.build()) if stream is self._current else stream.build() for stream in streams]


class _RunningTotal(Struct):
    """The totals in a result."""

    by_model: list[Spend]
    usd: float | None
    main_agent_usage: Usage  # summed over the results that share this total; excludes subagents and side requests

    @property
    def size(self) -> tuple[int, float]:
        return count_tokens(self.by_model), self.usd or 0

    def to_spend(self, requests: list[Spend]) -> list[Spend]:
        """`requests` supply the tokens if the result has only a cost."""
        spend = self.by_model
        if not spend and self.main_agent_usage.total:
            spend = [Spend(None, self.main_agent_usage, requests=None)]
        return apply_total_cost(spend or requests, self.usd)


class _SinceLastResult(Struct):
    """What a stream has shown since its last result."""

    has_init: bool = False  # every process begins with an `init` event, but so does a further prompt
    has_subagents: bool = False
    prompt_tokens: int = 0  # of the new requests


class _ClaudeStream:
    """The events of one session."""

    def __init__(self, header: Session) -> None:
        self._header = header
        self._messages = ClaudeMessages()
        self._started_replies: dict[str, Record] = {}  # by lane
        self._has_events = False  # a file may have only results
        self._is_finished = False
        self._last_time: object = None
        self._last_result: Record | None = None
        self._result_digests: set[str] = set()
        self._since = _SinceLastResult()
        self._requests_at_last_result = 0
        self._requests_in_totals = 0
        self._totals: list[_RunningTotal] = []  # a new one for each restart
        self._own_totals: list[Spend] | None = []  # None once a result lacks _OWN_USAGE_FIELD
        self._known_prices: dict[str | None, bool] = {}
        self._has_side_requests = False  # that the main model may answer, and that no event shows

    def add(self, record: Record, line: int) -> None:
        header, kind = self._header, record["type"]
        self._last_time = record.get("timestamp") or record.get("written_at") or self._last_time
        if header.started_at is None:
            header.started_at = parse.time_or_none(self._last_time)
        if kind == "result":
            self._add_result(record)
            return

        self._has_events = True
        lane = values.name(record.get("parent_tool_use_id")) or MAIN_LANE
        self._since.has_subagents |= lane != MAIN_LANE or "task_id" in record
        self._has_side_requests |= self._since.has_subagents
        if kind == "assistant":
            self._add_reply(values.required_record(record.get("message")), lane, line)
        elif kind == "stream_event":
            self._add_partial_message(values.record(record.get("event")), lane, line)
        elif kind == "user":
            self._messages.add_prompt(str(line), values.required_record(record.get("message")), lane)
        elif record.get("subtype") == "init":
            self._since.has_init = True
            self._has_side_requests |= record.get("permissionMode") == "auto"
            header.model = model_name(record.get("model"))
            header.agent_version = values.name(record.get("claude_code_version"))
            header.loaded_tools = values.tool_names(record.get("tools")) or None
            header.mcp_servers = values.names(record.get("mcp_servers"))
        elif record.get("subtype") == "compact_boundary":
            self._messages.compactions[lane] += 1
            self._has_side_requests = True

    def _add_reply(self, message: Record, lane: str, line: int) -> None:
        self._messages.add_reply(values.key(message.get("id")) or str(line), message, lane, self._last_time)
        if lane == MAIN_LANE:
            self._is_finished = False

    def _add_partial_message(self, event: Record, lane: str, line: int) -> None:
        """In a killed run, only `message_delta` has the true number of output tokens."""
        if event.get("type") == "message_start":
            self._started_replies[lane] = values.record(event.get("message"))
        elif event.get("type") == "message_delta" and self._started_replies.get(lane, {}).get("id"):
            self._add_reply(apply_message_delta(self._started_replies[lane], event), lane, line)

    def _add_result(self, result: Record) -> None:
        header, requests, since = self._header, self._messages.requests, self._since
        new_requests = last_items(requests, len(requests) - self._requests_at_last_result).values()
        self._last_result, self._is_finished = result, True
        self._requests_at_last_result, self._since = len(requests), _SinceLastResult()
        digest = str(Digest().add(result))
        if digest in self._result_digests and not new_requests:  # a log can hold the same output twice
            return
        self._result_digests.add(digest)

        since.prompt_tokens = sum_usage(new_requests).prompt
        self._add_totals(result, since)
        header.duration_ms = (header.duration_ms or 0) + values.count(result.get("duration_ms")) or None
        self._known_prices |= parse_known_prices(result.get("modelUsage"))

    def _add_totals(self, result: Record, since: _SinceLastResult) -> None:
        total = _RunningTotal(
            parse_model_totals(result.get("modelUsage")),
            values.amount(result.get("total_cost_usd")),
            anthropic_usage(values.record(result.get("usage"))),
        )
        if is_zeroed(total.to_spend([])):
            return
        self._requests_in_totals = len(self._messages.requests)
        if _OWN_USAGE_FIELD not in result:
            self._own_totals = None
        elif self._own_totals is not None:
            self._own_totals += parse_model_totals(result[_OWN_USAGE_FIELD])
        if not self._totals or self._has_restarted(self._totals[-1], total, since):
            self._totals.append(total)
        elif total.size > self._totals[-1].size:
            total.main_agent_usage += self._totals[-1].main_agent_usage
            self._totals[-1] = total

    def _has_restarted(self, earlier: _RunningTotal, later: _RunningTotal, since: _SinceLastResult) -> bool:
        """Whether `later` counts from zero. If not, it continues `earlier`, repeats it, or is out of order."""
        was_idle = self._has_events and not (since.has_init or since.prompt_tokens)
        if was_idle or (later.size == earlier.size and not since.prompt_tokens):
            return False
        is_old_version = restarts_totals_on_resume(self._header.agent_version)
        is_old_resume = is_old_version and since.has_init and not since.has_subagents
        if not later.by_model:
            return is_old_resume or later.size <= earlier.size

        running, own = sum_usage(later.by_model), later.main_agent_usage
        if not running.covers(sum_usage(earlier.by_model)):
            return since.has_init or not self._has_events or running == own
        growth = [item.usage.prompt for item in subtract_totals(later.by_model, earlier.by_model)]
        if since.prompt_tokens and since.prompt_tokens in growth:
            return False
        if is_old_resume and own.prompt not in growth:
            return True
        return not running.covers(earlier.main_agent_usage + own)

    def build(self) -> Session:
        self._header.ended_at = parse.time_or_none(self._last_time)
        session = self._messages.add_details(self._header) if self._has_events else self._header
        requests, last = list(self._messages.requests.values()), self._last_result
        if last is None:
            return structs.replace(session, outcome="incomplete", spend=requests)

        covered, uncovered = requests[: self._requests_in_totals], requests[self._requests_in_totals :]
        has_one_total = len(self._totals) == 1
        totals = [item for total in self._totals for item in total.to_spend(covered if has_one_total else [])]
        is_old_version = restarts_totals_on_resume(session.agent_version)
        is_cumulative = has_one_total and self._own_totals is None and not is_old_version
        own_usage = add_usages([total.main_agent_usage for total in self._totals])
        # A lone result names no version. One that restarted its count would have little more than its own usage.
        counts_on = session.agent_version or 0 < own_usage.total * _MIN_INHERITED_RATIO < count_tokens(totals)
        earlier_tokens = 0 if is_cumulative and counts_on else None
        if self._own_totals and 0 < count_tokens(self._own_totals) < count_tokens(totals):
            totals, earlier_tokens = self._own_totals, count_tokens(totals) - count_tokens(self._own_totals)
        tiers = anthropic_tiers(values.record(last.get("usage")))
        totals = [
            structs.replace(item, model=item.model or session.model, tiers=item.tiers or tiers) for item in totals
        ]
        last_usage = anthropic_usage(values.record(last.get("usage")))
        spend, notes = combine_totals(totals, covered, self._messages, self._known_prices, last_usage)
        session = structs.replace(
            session,
            outcome=_parse_outcome(last) if self._is_finished else "incomplete",
            stopped_by=_parse_stopped_by(last) if self._is_finished and not (totals and uncovered) else None,
            spend=spend + uncovered,
            cumulative=is_cumulative,
            earlier_tokens=earlier_tokens,
            min_own_usage=own_usage,
            model_calls=session.model_calls or None,
            price_tier=session.price_tier or next(iter(tiers), None),
            notes=session.notes | notes,
        )
        _apply_subagent_stats(session, values.record(last.get("subagent_stats")))
        if earlier_tokens == 0 and not (session.subagents or self._may_have_side_requests(last)):
            own = _find_own_spend(session, spend)
            session.own_spend = own and itemize_totals(own, covered) + uncovered
        return session

    def _may_have_side_requests(self, result: Record) -> bool:
        """A lone result does not show them. But without subagents, more API time than run time must be inherited."""
        if self._header.agent_version:
            return self._has_side_requests
        api_ms, run_ms = get_counts(result, "duration_api_ms", "duration_ms")
        return not (result.get("subagent_stats") and api_ms > run_ms * _MIN_INHERITED_RATIO)


def _find_own_spend(session: Session, spend: list[Spend]) -> list[Spend] | None:
    """Returns the main agent's own part of totals that hold far more. A fork or a resume has inherited the rest."""
    own = session.min_own_usage
    model = session.model or find_main_model(spend, own)
    totals = [item for item in spend if item.model == model]
    whole = sum_usage(totals)
    has_web_calls = any(call.name in _WEB_TOOLS for call in session.tools or ())
    if has_web_calls or not own.total or whole.total < own.total * _MIN_INHERITED_RATIO:
        return None
    cost = sum_cost(totals) * weigh(own) / weigh(whole) if all(item.cost for item in totals) else None
    return [Spend(model, own, requests=None, cost=cost, tiers=totals[0].tiers)]


def restarts_totals_on_resume(version: str | None) -> bool:
    """Whether this version of Claude Code restarts its totals from zero when a session is resumed."""
    numbers = [int(number) for number in re.findall(r"\d{1,9}", version or "")]
    return bool(numbers) and numbers < _MIN_CUMULATIVE_VERSION


def _apply_subagent_stats(session: Session, stats: Record) -> None:
    if not stats:
        return
    session.subagents = spawned = values.count(stats.get("spawned"))
    session.depth = values.count(stats.get("max_depth")) or max(session.depth or 0, min(spawned, 1))
    ended = (stats.get("completed"), stats.get("failed"), *values.record(stats.get("killed")).values())
    were_stopped = session.stopped_by in ("budget", "sigint")  # a hook leaves a background subagent running
    if spawned > sum(map(values.count, ended)) and not were_stopped:
        session.notes.add("background_subagent")


def _parse_outcome(result: Record) -> Outcome:
    subtype = values.name(result.get("subtype")) or ""
    if "max_turns" in subtype:
        return "max_turns"
    if result.get("is_error") or subtype.startswith("error"):
        return "error"
    return "incomplete" if _parse_stopped_by(result) else "ok"  # a run that a hook stops ends in "success"


def _parse_stopped_by(result: Record) -> StoppedBy | None:
    if result.get("subtype") == "error_max_budget_usd":
        return "budget"
    return _TERMINAL_REASONS.get(values.name(result.get("terminal_reason")))


class ClaudeSdkReader:
    """Reads the Python Agent SDK's messages, saved as JSON: the stream's events in the layout of the SDK's classes.

    Some versions give the session id only in the result, so earlier messages are held until it is known.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._streams = ClaudeStreamReader(source)
        self._pending: list[tuple[Record, int]] = []
        self._session_id: object = None

    def add(self, record: Record, line: int) -> None:
        event = _to_stream_event(record)
        self._pending.append((event, line))
        self._session_id = event.get("session_id") or self._session_id
        if self._session_id or event["type"] == "result":
            for pending, pending_line in self._pending:
                self._streams.add(pending | {"session_id": self._session_id}, pending_line)
            self._pending = []
        if event["type"] == "result":
            self._session_id = None

    def contents(self, damage: FileDamage) -> list[Session]:
        if not any(event["type"] == "assistant" for event, _ in self._pending):
            return self._streams.contents(damage)
        unfinished = ClaudeStreamReader(self._source)
        for event, line in self._pending:
            unfinished.add(event, line)
        return self._streams.contents(FileDamage()) + unfinished.contents(damage)


def _to_stream_event(record: Record) -> Record:
    kind, record = classify_sdk_message(record), unwrap_sdk_message(record)
    event = record | {"type": kind}
    if kind == "system":
        return values.record(record.get("data")) | event
    if kind == "result":
        return event | {"modelUsage": record.get("model_usage") or record.get("modelUsage")}
    content = record.get("content")
    if isinstance(content, list):
        content = [_add_block_type(block) for block in values.records(content)]
    # Each block is a separate message. Without ids, their usage shows which ones belong to one reply.
    id = record.get("message_id") or (record.get("usage") and "unnamed")
    return event | {"message": record | {"id": id, "content": content}}


def _add_block_type(block: Record) -> Record:
    if "tool_use_id" in block:
        return block | {"type": "tool_result"}
    if "name" in block and "input" in block:
        return block | {"type": "tool_use"}
    return block
