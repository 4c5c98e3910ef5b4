"""What Claude Code and its SDK print: events that end in a result."""

import re

from msgspec import structs

from ci_bench.model.run import Outcome, StoppedBy
from ci_bench.model.session import Session, usage_in
from ci_bench.readers import values
from ci_bench.readers.agents.claude.messages import MAIN_LANE, Messages
from ci_bench.readers.agents.claude.results import Results, Since
from ci_bench.readers.agents.claude.usage import gap_in, has_a_guessed_price, model_name
from ci_bench.readers.api_usage import anthropic_tiers, completed_by
from ci_bench.readers.format import Damage, Source, last_of
from ci_bench.readers.values import Digest, Record
from ci_bench.text import parse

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
