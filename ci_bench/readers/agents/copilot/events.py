"""Copilot's events, as `--output-format json` prints them and as `session-state/ID/events.jsonl` keeps them.

The output has no usage records and no totals. Older versions have no usage records at all, but each reply's output.
"""

import re
from datetime import datetime, timedelta

from ci_bench.model.session import Session, requests_in
from ci_bench.readers import values
from ci_bench.readers.agents.copilot.forms import AGENT, CopilotFile, Form
from ci_bench.readers.agents.copilot.ledger import Ledger
from ci_bench.readers.agents.copilot.usage import totals_of
from ci_bench.readers.agents.work import MAIN, Work
from ci_bench.readers.format import Damage, Source
from ci_bench.readers.values import Digest, Record, count
from ci_bench.text import parse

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
        self._id = str(Digest().add(first))
        self._work = Work(AGENT)
        self._ledger = Ledger(self._work)
        self._mcp_servers: frozenset[str] = frozenset()

    def session(self) -> Session:
        session = self._work.session(self._id)
        session.spend, notes = self._ledger.spend()
        session.model_calls = max(requests_in(session.spend or []), self._ledger.replies)
        session.notes |= notes
        session.mcp_servers = self._mcp_servers
        return session

    def add(self, record: Record) -> None:
        kind, data = values.name(record.get("type")) or "", values.record(record.get("data"))
        lane = values.key(record.get("agentId") or data.get("parentToolCallId")) or MAIN
        if not record.get("ephemeral"):
            self._work.add_time(record.get("timestamp"))
        if kind == "result":
            self._add_result(record)
        elif kind == "session.usage_record":
            self._ledger.add_record(values.record(data.get("usage")), lane, record.get("id"))
        elif kind.startswith("session.") and lane == MAIN:
            self._add_session_event(kind, data)
        elif kind == "user.message":
            self._work.add_message("user", data.get("content"), lane)
            self.prompt_ids.add(values.key(record.get("id")) or self._id)
        else:
            self._add_step(kind, data, lane)

    def _add_session_event(self, kind: str, data: Record) -> None:
        work = self._work
        work.model = values.name(data.get("selectedModel") or data.get("newModel")) or work.model
        if kind == "session.start":
            self._id = values.name(data.get("sessionId")) or self._id
            self.began_at = parse.time_or_none(data.get("startTime"))
            work.agent_version = values.name(data.get("copilotVersion"))
        elif kind == "session.resume":
            work.outcome = "incomplete"
            self._ledger.resume()
        elif kind == "session.mcp_servers_loaded":
            self._mcp_servers = values.names(data.get("servers"))
        elif kind == "session.compaction_complete":
            self._ledger.add_compaction(values.record(data.get("compactionTokensUsed")))
        elif kind == "session.error":
            work.outcome = "error"
        elif kind == "session.shutdown":
            self._ledger.add_totals(totals_of(data))
            self._shut_down(data)

    def _shut_down(self, data: Record) -> None:
        work = self._work
        last_call = next(reversed(work.calls.values()), None)
        if work.outcome == "error" or data.get("shutdownType") == "error":
            work.outcome = "error"
        elif last_call is None or last_call.result is not None:
            work.outcome = "ok"

    def _add_step(self, kind: str, data: Record, lane: str) -> None:
        work, call_id = self._work, data.get("toolCallId")
        if kind == "assistant.message":
            work.outcome = "incomplete"
            work.model = work.model or values.name(data.get("model"))
            work.add_message("assistant", data.get("content"), lane)
            self._ledger.add_reply(data, lane)
        elif kind == "system.message":
            work.add_message("system", data.get("content"), lane)
        elif kind == "tool.execution_start":
            work.add_call(call_id, data.get("toolName"), data.get("arguments"), lane)
        elif kind == "tool.execution_complete":
            failed = data.get("success") is False or bool(parse.lookup(data, "shellExecution.exitCode"))
            content = parse.lookup(data, "result.content") or parse.lookup(data, "error.message")
            work.add_result(call_id, _SHELL_ID.sub("", values.name(content) or ""), failed=failed)
        elif kind == "subagent.started":
            call = work.call_with_id(call_id)
            work.add_subagent(lane or values.key(call_id) or "subagent", call.lane if call else MAIN)

    def _add_result(self, result: Record) -> None:
        self._id = values.name(result.get("sessionId")) or self._id
        self._work.outcome = "error" if result.get("exitCode") else "ok"
        ended_at = parse.time_or_none(result.get("timestamp"))
        duration_ms = count(values.record(result.get("usage")).get("sessionDurationMs"))
        if ended_at and 0 < duration_ms < _LONGEST_SESSION_MS:
            self.began_at = ended_at - timedelta(milliseconds=duration_ms)
