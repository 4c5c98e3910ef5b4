"""What Claude Code and its SDK print: events that end in a result.

The totals in a stream's results. They run on within a process, and start again when an old version is resumed.

The Python Agent SDK's messages, saved as JSON. They are the stream's events, laid out as the SDK's classes are.
"""

import re

from msgspec import Struct, field, structs

from ci_bench.agents.claude import fields_of_sdk_message, kind_of_sdk_message
from ci_bench.agents.claude.messages import (
    Messages,
    gap_in,
    has_a_guessed_price,
    is_zeroed,
    model_name,
    model_totals,
)
from ci_bench.core import parse
from ci_bench.core.run import Outcome, StoppedBy
from ci_bench.core.session import Session, Spend, Usage, usage_in
from ci_bench.parsing import values
from ci_bench.parsing.builder import MAIN_LANE
from ci_bench.parsing.reader import Damage, Source, last_of
from ci_bench.parsing.totals import subtract_totals
from ci_bench.parsing.usage import anthropic_tiers, anthropic_usage, completed_by, tokens_of, with_total_cost
from ci_bench.parsing.values import Digest, Record

_OWN_USAGE = "model_usage_since_last_result"  # newer versions write it beside the running totals


class Since(Struct):
    """What a stream has shown since its last result."""

    is_known: bool = False  # a file of results alone shows nothing
    has_a_start: bool = False  # every process begins with an `init` event, but so does a further prompt
    has_subagents: bool = False
    prompt_tokens: int = 0  # of the new requests
    is_an_old_version: bool = False  # it starts from zero after a resume


class _Count(Struct):
    """The results that share one running total."""

    by_model: list[Spend] = field(default_factory=list)
    usd: float | None = None
    of_the_main_agent: Usage = Usage()  # each result has its own part of this, without subagents and side requests

    @property
    def size(self) -> tuple[int, float]:
        return tokens_of(self.by_model), self.usd or 0

    def totals(self, requests: list[Spend]) -> list[Spend]:
        spend = self.by_model
        if not spend:
            spend = [Spend(None, self.of_the_main_agent, requests=None)] if self.of_the_main_agent.total else requests
        return with_total_cost(spend, self.usd)


def _starts_again(earlier: _Count, later: _Count, since: Since) -> bool:
    """Whether `later` counts from zero. If not, it goes on from `earlier`, repeats it, or is out of order."""
    has_done_nothing = not (since.has_a_start or since.prompt_tokens)
    if (since.is_known and has_done_nothing) or (later.size == earlier.size and not since.prompt_tokens):
        return False
    is_a_resume_of_old = since.is_an_old_version and since.has_a_start and not since.has_subagents
    if not later.by_model:
        return is_a_resume_of_old or later.size <= earlier.size

    running, own = usage_in(later.by_model), later.of_the_main_agent
    if not running.covers(usage_in(earlier.by_model)):
        return since.has_a_start or not since.is_known or running == own
    growth = [item.usage.prompt for item in subtract_totals(later.by_model, earlier.by_model)]
    if since.prompt_tokens and since.prompt_tokens in growth:
        return False
    if is_a_resume_of_old and own.prompt not in growth:
        return True
    has_room_for_both = running.covers(earlier.of_the_main_agent + own)
    return not has_room_for_both


class Results:
    def __init__(self) -> None:
        self._counts: list[_Count] = []
        self._own: list[Spend] | None = []  # None once a result does not tell its own part

    @property
    def may_include_earlier_runs(self) -> bool:
        return self._own is None and len(self._counts) == 1

    @property
    def of_the_main_agent(self) -> Usage:
        return sum((count.of_the_main_agent for count in self._counts), Usage())

    def add(self, result: Record, since: Since) -> bool:
        """Returns whether the result has totals."""
        count = _Count(
            model_totals(result.get("modelUsage")),
            values.amount(result.get("total_cost_usd")),
            anthropic_usage(values.record(result.get("usage"))),
        )
        if is_zeroed(count.totals([])):
            return False
        if _OWN_USAGE not in result:
            self._own = None
        elif self._own is not None:
            self._own += model_totals(result[_OWN_USAGE])
        if not self._counts or _starts_again(self._counts[-1], count, since):
            self._counts.append(count)
        elif count.size > self._counts[-1].size:
            count.of_the_main_agent += self._counts.pop().of_the_main_agent
            self._counts.append(count)
        return True

    def totals(self, requests: list[Spend]) -> list[Spend]:
        """The requests stand in for a result that has only a cost."""
        stand_ins = requests if len(self._counts) == 1 else []
        running = [item for count in self._counts for item in count.totals(stand_ins)]
        if self._own and 0 < tokens_of(self._own) < tokens_of(running):
            return self._own
        return running


_FIRST_VERSION_THAT_COUNTS_ON = [2, 1, 277]  # after a resume
_STOPS: dict[str | None, StoppedBy] = {  # by `terminal_reason`
    "budget_exhausted": "budget",
    "hook_stopped": "hook",
    "aborted_streaming": "sigint",
    "aborted_tools": "sigint",
}


class StreamReader:
    """A file can hold the streams of several sessions, one after another."""

    def __init__(self, source: Source) -> None:
        self._streams: dict[str, _Stream] = {}
        self._current: _Stream | None = None

    def add(self, record: Record, line: int) -> None:
        if record.get("type") not in ("system", "assistant", "user", "result", "stream_event"):
            return
        session_id = values.name(record.get("session_id"))
        if self._current is None:
            self._current = self._stream_for(session_id, record)
        elif session_id and not record.get("parent_tool_use_id"):  # a subagent's events can have an id of their own
            self._current = self._streams.get(session_id) or self._stream_for(session_id, record)
        self._current.add(record, line)

    def _stream_for(self, session_id: str | None, record: Record) -> "_Stream":
        session = Session(id=session_id or str(Digest().add(record)), agent="claude-code", id_is_digest=not session_id)
        self._streams[session.id] = _Stream(session)
        return self._streams[session.id]

    def contents(self, damage: Damage) -> list[Session]:
        sessions = []
        for stream in self._streams.values():
            session = stream.session()
            sessions.append(damage.noted_in(session) if stream is self._current else session)
        return sessions


class _Stream:
    def __init__(self, header: Session) -> None:
        self._header = header
        self._messages = Messages()
        self._results = Results()
        self._last_result: Record | None = None
        self._results_seen: set[str] = set()
        self._since = Since()
        self._requests_at_last_result = 0
        self._settled_requests = 0  # how many of the requests the totals cover
        self._started_replies: dict[str, Record] = {}  # by lane
        self._is_finished = False
        self._has_events = False

    def add(self, record: Record, line: int) -> None:
        header, kind = self._header, record["type"]
        if header.started_at is None:
            header.started_at = parse.time_or_none(record.get("timestamp") or record.get("written_at"))
        if kind == "result":
            self._add_result(record)
            return

        self._has_events = True
        lane = values.name(record.get("parent_tool_use_id")) or MAIN_LANE
        self._since.has_subagents |= lane != MAIN_LANE or "task_id" in record
        if kind == "assistant":
            self._add_reply(values.required_record(record.get("message")), lane, line)
        elif kind == "stream_event":
            self._add_partial_message(values.record(record.get("event")), lane, line)
        elif kind == "user":
            self._messages.add_prompt(str(line), values.required_record(record.get("message")), lane)
        elif record.get("subtype") == "init":
            self._since.has_a_start = True
            header.model = model_name(record.get("model"))
            header.agent_version = values.name(record.get("claude_code_version"))
            header.loaded_tools = values.tool_names(record.get("tools")) or None
            header.mcp_servers = values.names(record.get("mcp_servers"))
        elif record.get("subtype") == "compact_boundary":
            self._messages.compactions[lane] += 1

    def _add_reply(self, message: Record, lane: str, line: int) -> None:
        self._messages.add_reply(values.key(message.get("id")) or str(line), message, lane)
        if lane == MAIN_LANE:
            self._is_finished = False

    def _add_partial_message(self, event: Record, lane: str, line: int) -> None:
        """Only `message_delta` has the true count of output tokens, which a killed run has nowhere else."""
        if event.get("type") == "message_start":
            self._started_replies[lane] = values.record(event.get("message"))
        elif event.get("type") == "message_delta" and self._started_replies.get(lane, {}).get("id"):
            self._add_reply(completed_by(self._started_replies[lane], event), lane, line)

    def _add_result(self, result: Record) -> None:
        header, requests, since = self._header, self._messages.requests, self._since
        new_requests = last_of(requests, len(requests) - self._requests_at_last_result).values()
        self._last_result, self._is_finished = result, True
        self._requests_at_last_result, self._since = len(requests), Since()
        digest = str(Digest().add(result))
        if digest in self._results_seen and not new_requests:  # a log can hold the same output twice
            return
        self._results_seen.add(digest)

        since.is_known, since.prompt_tokens = self._has_events, usage_in(new_requests).prompt
        since.is_an_old_version = starts_again_on_resume(header.agent_version)
        if self._results.add(result, since):
            self._settled_requests = len(requests)
        header.duration_ms = (header.duration_ms or 0) + values.count(result.get("duration_ms")) or None
        if has_a_guessed_price(result.get("modelUsage")):
            header.notes = header.notes | {"guessed_price"}

    def session(self) -> Session:
        session = self._messages.described_in(self._header) if self._has_events else self._header
        requests, last = list(self._messages.requests.values()), self._last_result
        if last is None:
            return structs.replace(session, outcome="incomplete", spend=requests)

        settled, unsettled = requests[: self._settled_requests], requests[self._settled_requests :]
        totals = self._results.totals(settled)
        tiers = anthropic_tiers(values.record(last.get("usage")))
        session = structs.replace(
            session,
            outcome=_outcome(last) if self._is_finished else "incomplete",
            stopped_by=_stopped_by(last) if self._is_finished and not (totals and unsettled) else None,
            spend=self._messages.with_subagent_shares(totals) + unsettled,
            cumulative=self._results.may_include_earlier_runs and not starts_again_on_resume(session.agent_version),
            own_usage=self._results.of_the_main_agent,
            model_calls=session.model_calls or None,
            price_tier=session.price_tier or next(iter(tiers), None),
            notes=session.notes | gap_in(totals, settled),
        )
        return _with_subagent_stats(session, values.record(last.get("subagent_stats")))


def starts_again_on_resume(version: str | None) -> bool:
    numbers = [int(number) for number in re.findall(r"\d{1,9}", version or "")]
    return bool(numbers) and numbers < _FIRST_VERSION_THAT_COUNTS_ON


def _with_subagent_stats(session: Session, stats: Record) -> Session:
    if not stats:
        return session
    spawned = values.count(stats.get("spawned"))
    depth = values.count(stats.get("max_depth")) or max(session.depth or 0, min(spawned, 1))
    ended = (stats.get("completed"), stats.get("failed"), *values.record(stats.get("killed")).values())
    notes = set(session.notes)
    has_ended_them = session.stopped_by in ("budget", "sigint")  # a hook leaves a background subagent at work
    if spawned > sum(map(values.count, ended)) and not has_ended_them:
        notes.add("background_subagent")
    return structs.replace(session, subagents=spawned, depth=depth, notes=notes)


def _outcome(result: Record) -> Outcome:
    subtype = values.name(result.get("subtype")) or ""
    if "max_turns" in subtype:
        return "max_turns"
    if result.get("is_error") or subtype.startswith("error"):
        return "error"
    return "incomplete" if _stopped_by(result) else "ok"  # a run that a hook stops ends in "success"


def _stopped_by(result: Record) -> StoppedBy | None:
    if result.get("subtype") == "error_max_budget_usd":
        return "budget"
    return _STOPS.get(values.name(result.get("terminal_reason")))


class SdkReader:
    """Some versions name the session only in the result, so the messages before it wait for that."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._streams = StreamReader(source)
        self._waiting: list[tuple[Record, int]] = []
        self._session_id: object = None

    def add(self, record: Record, line: int) -> None:
        event = _as_an_event(record)
        self._waiting.append((event, line))
        self._session_id = event.get("session_id") or self._session_id
        if self._session_id or event["type"] == "result":
            for waiting, its_line in self._waiting:
                self._streams.add(waiting | {"session_id": self._session_id}, its_line)
            self._waiting = []
        if event["type"] == "result":
            self._session_id = None

    def contents(self, damage: Damage) -> list[Session]:
        if not any(event["type"] == "assistant" for event, _ in self._waiting):
            return self._streams.contents(damage)
        unfinished = StreamReader(self._source)
        for event, line in self._waiting:
            unfinished.add(event, line)
        return self._streams.contents(Damage()) + unfinished.contents(damage)


def _as_an_event(record: Record) -> Record:
    kind, record = kind_of_sdk_message(record), fields_of_sdk_message(record)
    event = record | {"type": kind}
    if kind == "system":
        return values.record(record.get("data")) | event
    if kind == "result":
        return event | {"modelUsage": record.get("model_usage") or record.get("modelUsage")}
    content = record.get("content")
    if isinstance(content, list):
        content = [_with_its_type(block) for block in values.records(content)]
    # Each block is a message of its own. Without ids, their usage shows which ones are one reply.
    id = record.get("message_id") or (record.get("usage") and "unnamed")
    return event | {"message": record | {"id": id, "content": content}}


def _with_its_type(block: Record) -> Record:
    if "tool_use_id" in block:
        return block | {"type": "tool_result"}
    if "name" in block and "input" in block:
        return block | {"type": "tool_use"}
    return block
