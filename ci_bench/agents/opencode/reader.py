"""Reads opencode's `run --format json` and `export`, and its database for the guard.

The first two omit what subagents spent. Only the database shows a session and its subagents while they run.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from ci_bench.agents.live_sessions import RECHECKED_ITEMS, SessionTimes
from ci_bench.agents.opencode import AGENT, is_event
from ci_bench.core.parse import lookup, time_or_none
from ci_bench.core.session import Activity, Message, Session, Spend, Usage
from ci_bench.parsing import values
from ci_bench.parsing.builder import MAIN_LANE, DocumentReader, SessionBuilder, build_tool_call
from ci_bench.parsing.grouping import NestedPart, reconcile_subagent_count
from ci_bench.parsing.reader import FileDamage, Source, last_items
from ci_bench.parsing.usage import get_counts
from ci_bench.parsing.values import BadValue, Record

_SESSIONS = """
    SELECT id, time_created / 1e3, time_updated / 1e3 FROM session
    WHERE parent_id IS NULL AND directory = ? AND time_updated >= ?
"""
# A fork copies its parent's messages with their original times, so `:since` leaves those out.
_NEW_PARTS = """
    WITH RECURSIVE family(id) AS (SELECT :root UNION SELECT session.id FROM session, family WHERE parent_id = family.id)
    SELECT part.session_id, part.id, part.time_updated, part.data, json_extract(message.data, '$.modelID')
    FROM part JOIN message ON message.id = part.message_id
    WHERE part.session_id IN family AND part.time_updated >= :read_up_to
        AND json_extract(message.data, '$.time.created') >= :since
    ORDER BY part.id
"""
_BEGAN_BEFORE = "SELECT 1 FROM session WHERE id = ? AND time_created < ?"


class OpencodeEventsReader:
    """Reads the output of `run --format json`."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._builders: dict[str | None, _OpencodeBuilder] = {}  # by session

    def add(self, record: Record, line: int) -> None:
        if not is_event(record, self._source):
            return
        key = values.key(record["sessionID"])
        if key not in self._builders:
            self._builders[key] = _OpencodeBuilder(record["sessionID"], first_time=record.get("timestamp"))
        builder = self._builders[key]
        builder.last_time = record.get("timestamp")
        builder.add(values.record(record.get("part")))
        if record.get("type") == "error":
            builder.outcome = "error"

    def contents(self, damage: FileDamage) -> list[Session]:
        return [damage.apply_to(reconcile_subagent_count(builder.build())) for builder in self._builders.values()]


class OpencodeExport(NestedPart):
    """An export. Each subagent has its own."""


class OpencodeExportReader(DocumentReader):
    def parse_document(self, record: Record, line: int) -> OpencodeExport:
        info = values.required_record(record.get("info"))
        times = values.record(info.get("time"))
        builder = _OpencodeBuilder(info.get("id"), first_time=times.get("created"))
        builder.agent_version = values.name(info.get("version"))
        for message in values.records(record.get("messages")):
            builder.add_exported_message(values.record(message.get("info")), message.get("parts"))
        builder.last_time = times.get("updated") or builder.last_time
        return OpencodeExport(builder.build(), values.name(info.get("parentID")))


class _OpencodeBuilder(SessionBuilder):
    """Builds a session from what opencode calls parts: the start or end of a step, a tool call, or text."""

    def __init__(self, session_id: object, first_time: object) -> None:
        super().__init__(values.name(session_id) or "unknown", AGENT.name)
        self.first_time = first_time
        self._conversation = self.conversations[MAIN_LANE]
        self._reply = Message("assistant", 0)  # of the current step; it continues after its tools' results

    def add_exported_message(self, info: Record, parts: object) -> None:
        self.last_time = lookup(info, "time.created") or self.last_time
        if info.get("role") == "user":
            self.add_message("user", parts)
            return
        self.host = values.name(info.get("providerID"))
        for part in values.records(parts):
            self.add(part, values.name(info.get("modelID")))
        if info.get("error"):
            self.outcome = "error"

    def add(self, part: Record, model: str | None = None) -> None:
        kind = part.get("type")
        if kind == "step-start":
            self.outcome, self._reply = "incomplete", Message("assistant", 0)
            self._conversation.append(self._reply)
        elif kind == "step-finish":
            self.outcome = "incomplete" if part.get("reason") == "tool-calls" else "ok"
            usage, cost = _parse_usage(values.record(part.get("tokens"))), values.amount(part.get("cost"))
            request = Spend(model, usage, cost=cost, time=time_or_none(self.last_time), host=self.host)
            self.requests[values.key(part.get("id")) or str(len(self.requests))] = request
        elif kind == "tool":
            self._add_tool_part(part)
        else:
            self._reply.length += values.length(part)

    def _add_tool_part(self, part: Record) -> None:
        state = values.record(part.get("state"))
        call, length = build_tool_call(part.get("tool"), state.get("input"))
        call.failed = state.get("status") == "error" or bool(values.record(state.get("metadata")).get("exit"))
        call.result = values.result_checksum(state.get("error") or state.get("output"))
        self.put_call(part.get("callID"), call)
        self._reply.length += length
        self._conversation.append(Message("tool", values.length(state.get("output")), call.name))

    def latest(self, count: int) -> Activity:
        """opencode writes a request only after its tools have run, so no later call shows that the agent continues."""
        requests, calls = last_items(self.requests, count), last_items(self.calls, count)
        return Activity(requests, calls, self.outcome == "incomplete", self.id)

    def build(self) -> Session:
        session = super().build()
        session.subagents = sum(call.name == "task" for call in self.calls.values())
        session.depth = min(session.subagents, 1)
        return session


def _parse_usage(tokens: Record) -> Usage:
    uncached, output, total = get_counts(tokens, "input", "output", "total")
    read, written = get_counts(values.record(tokens.get("cache")), "read", "write")
    # Whether `output` includes `reasoning` depends on the provider. The total shows which it is.
    if total != uncached + read + written + output:
        output += values.count(tokens.get("reasoning"))
    return Usage(uncached, output, read, written)


def find_sessions(database: Path, cwd: Path, since: float) -> list[SessionTimes]:
    """Returns the main sessions of a working directory that were written to since that Unix time."""
    return [SessionTimes(*row) for row in _query(database, _SESSIONS, (str(cwd), since * 1000))]


def list_sessions(database: Path) -> list[tuple[str, str, float]]:
    """Returns each main session's id and working directory, and the Unix time at which it was last written to."""
    return _query(database, "SELECT id, directory, time_updated / 1e3 FROM session WHERE parent_id IS NULL", ())


class DatabaseFollower:
    """Follows one session and its subagents. It opens the database read-only."""

    def __init__(self, session_id: str, since: datetime) -> None:
        self.is_resumed = False
        self._session_id, self._since = session_id, since.timestamp() * 1000
        self._read_up_to = self._since
        self._builders: dict[str, _OpencodeBuilder] = {}  # by session
        self._changed_at: int | None = None

    def read(self, paths: Iterable[Path]) -> Iterator[Activity]:
        [database] = paths
        if not self._has_changed(database):
            return
        self.is_resumed = bool(_query(database, _BEGAN_BEFORE, (self._session_id, self._since)))
        parameters = {"root": self._session_id, "since": self._since, "read_up_to": self._read_up_to}
        rows = _query(database, _NEW_PARTS, parameters)
        for session, id, updated_at, data, model in rows:
            builder = self._builders.setdefault(session, _OpencodeBuilder(session, None))
            with suppress(BadValue):
                builder.add({"id": id, **json.loads(data)}, model)
            self._read_up_to = max(self._read_up_to, updated_at)
        for session in {row[0] for row in rows}:
            yield self._builders[session].latest(len(rows) + RECHECKED_ITEMS)

    def _has_changed(self, database: Path) -> bool:
        before = self._changed_at
        with suppress(FileNotFoundError):  # the write-ahead log exists for as long as opencode runs
            self._changed_at = Path(f"{database}-wal").stat().st_mtime_ns
        return self._changed_at != before


def _query(database: Path, statement: str, parameters: Any) -> list[Any]:
    """Returns no rows while the database is locked or has no tables yet."""
    import sqlite3

    uri = f"{database.as_uri()}?mode=ro"
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(uri, timeout=1, uri=True)) as connection:
        return connection.execute(statement, parameters).fetchall()
    return []
