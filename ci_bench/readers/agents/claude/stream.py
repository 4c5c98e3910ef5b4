"""What Claude Code and its SDK print: events that end in a result."""

from msgspec import structs

from ci_bench.model.run import Outcome, StoppedBy
from ci_bench.model.session import Session, Spend, total_usage
from ci_bench.readers import values
from ci_bench.readers.agents.claude.messages import MAIN_LANE, Messages
from ci_bench.readers.agents.claude.usage import api_usage, model_name, model_totals, price_tier, with_total_cost
from ci_bench.readers.format import Damage, Source
from ci_bench.readers.values import Digest, Record
from ci_bench.text import parse

_OWN_USAGE = "model_usage_since_last_result"  # newer versions write it beside the running totals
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
        if record.get("type") not in ("system", "assistant", "user", "result"):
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
        self._results: list[Record] = []
        self._settled_requests = 0  # how many of the requests the last result covers
        self._is_finished = False
        self._has_events = False

    def add(self, record: Record, line: int) -> None:
        header, kind = self._header, record["type"]
        if header.started_at is None:
            header.started_at = parse.time_or_none(record.get("timestamp") or record.get("written_at"))
        if kind == "result":
            self._results.append(record)
            self._settled_requests, self._is_finished = len(self._messages.requests), True
            return

        self._has_events = True
        lane = values.name(record.get("parent_tool_use_id")) or MAIN_LANE
        if kind == "assistant":
            message = values.required_record(record.get("message"))
            self._messages.add_reply(values.key(message.get("id")) or str(line), message, lane)
            if lane == MAIN_LANE:
                self._is_finished = False
        elif kind == "user":
            self._messages.add_prompt(str(line), values.required_record(record.get("message")), lane)
        elif record.get("subtype") == "init":
            header.model = model_name(record.get("model"))
            header.agent_version = values.name(record.get("claude_code_version"))
            header.loaded_tools = values.tool_names(record.get("tools")) or None
            header.mcp_servers = values.names(record.get("mcp_servers"))
        elif record.get("subtype") == "compact_boundary":
            self._messages.compactions[lane] += 1

    def session(self) -> Session:
        session = self._messages.described_in(self._header) if self._has_events else self._header
        unsettled = list(self._messages.requests.values())[self._settled_requests :]
        if not self._results:
            return structs.replace(session, outcome="incomplete", spend=unsettled)

        last = self._results[-1]
        session = structs.replace(
            session,
            outcome=_outcome(last) if self._is_finished else "incomplete",
            stopped_by=_stopped_by(last) if self._is_finished and not unsettled else None,
            spend=self._messages.with_subagent_shares(self._totals()) + unsettled,
            cumulative=_OWN_USAGE not in last,
            duration_ms=sum(values.count(result.get("duration_ms")) for result in self._results) or None,
            model_calls=session.model_calls or None,
            price_tier=session.price_tier or price_tier(values.record(last.get("usage"))),
        )
        return _with_subagent_stats(session, values.record(last.get("subagent_stats")))

    def _totals(self) -> list[Spend]:
        """`modelUsage` and the cost run on across results and resumes. `usage` lacks subagents and side requests."""
        last = self._results[-1]
        running = model_totals(last.get("modelUsage"))
        if _OWN_USAGE in last:
            own = [item for result in self._results for item in model_totals(result.get(_OWN_USAGE))]
            if 0 < _tokens(own) < _tokens(running):
                return own
        return with_total_cost(running or self._totals_without_models(), values.amount(last.get("total_cost_usd")))

    def _totals_without_models(self) -> list[Spend]:
        usage = total_usage([api_usage(values.record(result.get("usage"))) for result in self._results])
        if usage.total:
            return [Spend(None, usage, requests=None)]
        return list(self._messages.requests.values())[: self._settled_requests]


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


def _tokens(spend: list[Spend]) -> int:
    return sum(item.usage.total for item in spend)
