"""Copilot's events, as `--output-format json` prints them and as `session-state/ID/events.jsonl` keeps them.

The output has no usage records and no totals. Older versions have no usage records at all, but each reply's output.

Joins the forms of a Copilot session. Only the saved events always name it.

A session's tokens, from whichever its events have: usage records, closing totals, or only each reply's output.

`--usage-output-file`: the session's totals so far. The saved events end with the same figures.
"""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Literal

from msgspec import structs

from ci_bench.core import parse
from ci_bench.core.parse import lookup
from ci_bench.core.session import Note, Session, Spend, Usage, requests_in
from ci_bench.parsing import values
from ci_bench.parsing.builder import MAIN_LANE, SessionBuilder, subagent_share
from ci_bench.parsing.grouping import combine_sessions
from ci_bench.parsing.reader import Damage, Part, Source
from ci_bench.parsing.totals import choose_requests_or_totals
from ci_bench.parsing.usage import is_clearly_more, tokens_of, with_cache_taken_out
from ci_bench.parsing.values import Digest, Record, count

Form = Literal["events", "stdout", "usage"]
AGENT = "copilot-cli"
_SAME_MOMENT = timedelta(milliseconds=5)  # the output's start is worked out from two readings of the clock


class CopilotFile(Part):
    form: Form
    began_at: datetime | None  # the session, which a resume does not change
    prompt_ids: frozenset[str] = frozenset()  # of the events, which the output shares with the saved ones

    @classmethod
    def join(cls, parts: list["CopilotFile"]) -> Iterator[Session]:
        # Of a session's copies, and of its running totals, the one that got furthest stays.
        by_size = sorted(parts, key=lambda part: (part.session.usage.total, len(part.session.tools or ())))
        saved = {part.session.id: part for part in by_size if part.form == "events"}
        totals = {part.session.id: part for part in by_size if part.form == "usage"}
        saved_prompts = {id for part in saved.values() for id in part.prompt_ids}
        outputs = [part for part in parts if part.form == "stdout"]
        unsaved = [part for part in outputs if part.session.id not in saved and not part.prompt_ids & saved_prompts]

        invocations: dict[str, list[CopilotFile]] = {}
        for part in (*saved.values(), *unsaved):
            if part not in invocations.setdefault(part.session.id, []):
                invocations[part.session.id].append(part)
        for files in invocations.values():
            total = next((each for each in totals.values() if any(_is_of(each, file) for file in files)), None)
            sessions = [file.session for file in files]
            if total:
                del totals[total.session.id]
                sessions = _with_usage_file(sessions, total.session)
            yield from map(_with_the_note_on_cost, sessions)
        yield from (_with_the_note_on_cost(total.session) for total in totals.values())


def _is_of(usage: CopilotFile, other: CopilotFile) -> bool:
    if usage.began_at is None or other.began_at is None:
        return False
    return abs(usage.began_at - other.began_at) <= _SAME_MOMENT


def _with_usage_file(sessions: list[Session], usage: Session) -> list[Session]:
    """The usage file covers all invocations so far, so where it has more tokens, they make one run."""
    if not is_clearly_more(usage.usage.total, sum(session.usage.total for session in sessions)):
        return sessions
    joined = combine_sessions(sessions[-1], sessions)
    joined.started_at = sessions[0].started_at
    joined.duration_ms = sum(session.duration_ms or 0 for session in sessions) or None
    joined.spend, joined.model_calls = usage.spend, usage.model_calls
    if not joined.notes & {"no_usage", "only_output"}:
        joined.notes.add("totals_differ")
    joined.notes -= {"no_usage", "only_output", "no_totals"}
    return [joined]


def _with_the_note_on_cost(session: Session) -> Session:
    if not session.usage.total:
        return session
    return structs.replace(session, notes=session.notes | {"copilot_cost"})


class UsageReader:
    def __init__(self, source: Source) -> None:
        self._files: list[CopilotFile] = []

    def add(self, record: Record, line: int) -> None:
        began_at, totals = parse.time_or_none(record.get("sessionStartTime")), totals_of(record)
        # The file names no session, but its start stays the same after a resume.
        identity: Record = {"sessionStartTime": began_at.isoformat()} if began_at else record
        session = Session(id=str(Digest().add(identity)), agent=AGENT, started_at=began_at, spend=totals)
        session.told_by = "copy"
        session.model_calls = requests_in(totals) or None
        agents = values.record(record.get("agentMetrics"))
        if agents:
            session.subagents = len(agents.keys() - {"main"})
        if not session.usage.total:
            session.notes.add("no_usage")
        self._files.append(CopilotFile(session, "usage", began_at))

    def contents(self, damage: Damage) -> list[CopilotFile]:
        return list(self._files)


def usage_of(counts: Record) -> Usage:
    names = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")
    return with_cache_taken_out(*(count(counts.get(name)) for name in names))


def totals_of(metrics: Record) -> list[Spend]:
    """One for each model."""
    agents = values.record(metrics.get("agentMetrics"))
    by_subagents = [total for id, each in agents.items() if id != "main" for total in _by_model(values.record(each))]
    totals = _by_model(metrics)
    for total in totals:
        tokens = sum(each.usage.total for each in by_subagents if each.model == total.model)
        total.subagent_share = min(1, tokens / (total.usage.total or 1))
    return totals


def _by_model(metrics: Record) -> list[Spend]:
    totals = []
    for model, entry in values.record(metrics.get("modelMetrics")).items():
        figures = values.required_record(entry)
        requests = count(values.record(figures.get("requests")).get("count"))
        totals.append(Spend(model, usage_of(values.record(figures.get("usage"))), requests or None))
    return totals


class Ledger:
    def __init__(self, builder: SessionBuilder) -> None:
        self._builder = builder  # it holds the usage records
        self._replies: dict[str, Spend] = {}
        self._compactions: list[Spend] = []
        self._totals: list[Spend] = []  # the latest
        self._restarted_totals: list[Spend] = []  # earlier ones that the latest do not include
        self._requests_in_totals = 0
        self._replies_in_totals = 0
        self._replies_before_the_resume = 0

    @property
    def replies(self) -> int:
        return len(self._replies)

    def add_record(self, used: Record, lane: str, event_id: object) -> None:
        """A request can be recorded twice."""
        request = Spend(values.name(used.get("model")), usage_of(used), subagent_share=subagent_share(lane))
        id = values.key(lookup(used, "accounting.usageId") or used.get("apiCallId") or event_id)
        self._builder.add_request(request, id and f"{id}/{request.usage}")

    def add_reply(self, message: Record, lane: str) -> None:
        """One request can give several messages."""
        key = values.key(message.get("apiCallId")) or str(self.replies)
        output = count(message.get("outputTokens"))
        if key not in self._replies or output > self._replies[key].usage.output:
            model = values.name(message.get("model"))
            self._replies[key] = Spend(model, Usage(output=output), subagent_share=subagent_share(lane))

    def add_compaction(self, used: Record) -> None:
        self._compactions.append(Spend(values.name(used.get("model")) or self._builder.model, usage_of(used)))

    def resume(self) -> None:
        self._replies_before_the_resume = self.replies

    def add_totals(self, totals: list[Spend]) -> None:
        """Totals usually go on after a resume. They have restarted if they count only this invocation's replies."""
        own_replies = self.replies - self._replies_before_the_resume
        if requests_in(totals) < own_replies + requests_in(self._totals) / 2:
            self._restarted_totals += self._totals
        self._totals = totals
        self._requests_in_totals, self._replies_in_totals = len(self._builder.requests), self.replies

    def spend(self) -> tuple[list[Spend] | None, set[Note]]:
        requests, totals = list(self._builder.requests.values()), self._restarted_totals + self._totals
        if tokens_of(requests):
            return self._from_records(requests, totals)
        replies = list(self._replies.values())
        if tokens_of(totals):
            later = replies[self._replies_in_totals :]
            return totals + later, {"missing_usage"} if requests_in(totals) < len(replies) else set()
        if tokens_of(replies):
            return replies, {"only_output"}
        return None, {"no_usage"}

    def _from_records(self, requests: list[Spend], totals: list[Spend]) -> tuple[list[Spend], set[Note]]:
        """The totals cover nothing of a later invocation that was killed."""
        covered, later = requests[: self._requests_in_totals], requests[self._requests_in_totals :]
        spend, notes = choose_requests_or_totals(covered, totals)
        if spend is not totals:  # which would include the compactions
            recorded = {request.usage for request in requests}
            later += [each for each in self._compactions if each.usage.total and each.usage not in recorded]
        if requests_in(spend + later) < self.replies:
            notes.add("missing_usage")
        return spend + later, notes


_AT_START_UP = ("session.mcp_servers_loaded", "session.skills_loaded")
_SHELL_ID = re.compile(r"<shellId: \d+")  # it differs each time that a command is run
_LONGEST_SESSION_MS = 10 * 365 * 24 * 3600 * 1000


class SessionReader:
    def __init__(self, source: Source) -> None:
        self._sessions: list[_Events] = []

    def add(self, record: Record, line: int) -> None:
        if record.get("type") == "session.start" or not self._sessions:
            self._sessions.append(_Events(record))
        self._sessions[-1].add(record)

    def contents(self, damage: Damage) -> list[CopilotFile]:
        return _files("events", self._sessions, damage)


class StdoutReader:
    def __init__(self, source: Source) -> None:
        self._invocations: list[_Events] = []
        self._has_ended = True
        self._start_up: list[Record] = []  # such events since the last reply

    def add(self, record: Record, line: int) -> None:
        kind, is_the_main_agents = record.get("type"), not record.get("agentId")
        if self._has_ended:
            self._invocations.append(_Events(record))
            self._start_up = []
        elif kind == "user.message" and is_the_main_agents and self._start_up and self._invocations[-1].prompt_ids:
            # An invocation that was killed has no result. The next one shows by starting up before its prompt.
            self._invocations.append(_Events(self._start_up[0]))
            for event in self._start_up:
                self._invocations[-1].add(event)
        if kind in _AT_START_UP and is_the_main_agents:
            self._start_up.append(record)
        elif kind in ("user.message", "assistant.message"):
            self._start_up = []
        self._has_ended = kind == "result"
        self._invocations[-1].add(record)

    def contents(self, damage: Damage) -> list[CopilotFile]:
        return _files("stdout", self._invocations, damage)


def _files(form: Form, all_events: list["_Events"], damage: Damage) -> list[CopilotFile]:
    sessions = damage.noted_in_last([events.session() for events in all_events])
    return [
        CopilotFile(session, form, events.began_at, frozenset(events.prompt_ids))
        for session, events in zip(sessions, all_events, strict=True)
    ]


class _Events:
    def __init__(self, first: Record) -> None:
        self.began_at: datetime | None = None
        self.prompt_ids: set[str] = set()
        self._builder = SessionBuilder(str(Digest().add(first)), AGENT)
        self._ledger = Ledger(self._builder)

    def session(self) -> Session:
        session = self._builder.build()
        session.spend, notes = self._ledger.spend()
        session.model_calls = max(requests_in(session.spend or []), self._ledger.replies)
        session.notes |= notes
        return session

    def add(self, record: Record) -> None:
        kind, data = values.name(record.get("type")) or "", values.record(record.get("data"))
        lane = values.key(record.get("agentId") or data.get("parentToolCallId")) or MAIN_LANE
        if not record.get("ephemeral"):
            self._builder.add_time(record.get("timestamp"))
        if kind == "result":
            self._add_result(record)
        elif kind == "session.usage_record":
            self._ledger.add_record(values.record(data.get("usage")), lane, record.get("id"))
        elif kind.startswith("session.") and lane == MAIN_LANE:
            self._add_session_event(kind, data)
        elif kind == "user.message":
            self._builder.add_message("user", data.get("content"), lane)
            self.prompt_ids.add(values.key(record.get("id")) or self._builder.id)
        else:
            self._add_step(kind, data, lane)

    def _add_session_event(self, kind: str, data: Record) -> None:
        builder = self._builder
        builder.model = values.name(data.get("selectedModel") or data.get("newModel")) or builder.model
        if kind == "session.start":
            builder.id = values.name(data.get("sessionId")) or builder.id
            self.began_at = parse.time_or_none(data.get("startTime"))
            builder.agent_version = values.name(data.get("copilotVersion"))
        elif kind == "session.resume":
            builder.outcome = "incomplete"
            self._ledger.resume()
        elif kind == "session.mcp_servers_loaded":
            builder.mcp_servers = values.names(data.get("servers"))
        elif kind == "session.compaction_complete":
            self._ledger.add_compaction(values.record(data.get("compactionTokensUsed")))
        elif kind == "session.error":
            builder.outcome = "error"
        elif kind == "session.shutdown":
            self._ledger.add_totals(totals_of(data))
            self._shut_down(data)

    def _shut_down(self, data: Record) -> None:
        builder = self._builder
        last_call = next(reversed(builder.calls.values()), None)
        if builder.outcome == "error" or data.get("shutdownType") == "error":
            builder.outcome = "error"
        elif last_call is None or last_call.result is not None:
            builder.outcome = "ok"

    def _add_step(self, kind: str, data: Record, lane: str) -> None:
        builder, call_id = self._builder, data.get("toolCallId")
        if kind == "assistant.message":
            builder.outcome = "incomplete"
            builder.model = builder.model or values.name(data.get("model"))
            builder.add_message("assistant", data.get("content"), lane)
            self._ledger.add_reply(data, lane)
        elif kind == "system.message":
            builder.add_message("system", data.get("content"), lane)
        elif kind == "tool.execution_start":
            builder.add_call(call_id, data.get("toolName"), data.get("arguments"), lane)
        elif kind == "tool.execution_complete":
            failed = data.get("success") is False or bool(parse.lookup(data, "shellExecution.exitCode"))
            content = parse.lookup(data, "result.content") or parse.lookup(data, "error.message")
            builder.add_result(call_id, _SHELL_ID.sub("", values.name(content) or ""), failed=failed)
        elif kind == "subagent.started":
            call = builder.find_call(call_id)
            builder.add_subagent(lane or values.key(call_id) or "subagent", call.lane if call else MAIN_LANE)

    def _add_result(self, result: Record) -> None:
        self._builder.id = values.name(result.get("sessionId")) or self._builder.id
        self._builder.outcome = "error" if result.get("exitCode") else "ok"
        ended_at = parse.time_or_none(result.get("timestamp"))
        duration_ms = count(values.record(result.get("usage")).get("sessionDurationMs"))
        if ended_at and 0 < duration_ms < _LONGEST_SESSION_MS:
            self.began_at = ended_at - timedelta(milliseconds=duration_ms)
