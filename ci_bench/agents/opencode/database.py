"""Reads opencode's database, read-only, for the guard. Nothing else shows a session and its subagents as they run."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from ci_bench.agents.opencode.reader import OpencodeBuilder
from ci_bench.agents.process_match import SessionTimes
from ci_bench.core.session import Activity
from ci_bench.parsing.following import RECHECKED_ITEMS
from ci_bench.parsing.values import BadValue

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


def find_sessions(database: Path, cwd: Path, since: float) -> list[SessionTimes]:
    """Returns the main sessions of a working directory that were written to since that Unix time."""
    return [SessionTimes(*row) for row in _query(database, _SESSIONS, (str(cwd), since * 1000))]


class DatabaseFollower:
    def __init__(self, session_id: str, since: datetime) -> None:
        self.is_resumed = False
        self._session_id, self._since = session_id, since.timestamp() * 1000
        self._read_up_to = self._since
        self._parts: dict[str, OpencodeBuilder] = {}  # by session
        self._changed_at: int | None = None

    def read(self, paths: Iterable[Path]) -> Iterator[Activity]:
        [database] = paths
        if not self._has_changed(database):
            return
        self.is_resumed = bool(_query(database, _BEGAN_BEFORE, (self._session_id, self._since)))
        parameters = {"root": self._session_id, "since": self._since, "read_up_to": self._read_up_to}
        rows = _query(database, _NEW_PARTS, parameters)
        for session, id, updated_at, data, model in rows:
            with suppress(BadValue):
                self._parts.setdefault(session, OpencodeBuilder(session, None)).add(
                    {"id": id, **json.loads(data)}, model
                )
            self._read_up_to = max(self._read_up_to, updated_at)
        for session in {row[0] for row in rows}:
            yield self._parts[session].latest(len(rows) + RECHECKED_ITEMS)

    def _has_changed(self, database: Path) -> bool:
        before = self._changed_at
        with suppress(FileNotFoundError):  # the write-ahead log exists for as long as opencode runs
            self._changed_at = Path(f"{database}-wal").stat().st_mtime_ns
        return self._changed_at != before


def _query(database: Path, statement: str, parameters: Any) -> list[Any]:
    """Returns no rows while the database is locked or has no tables yet."""
    uri = f"{database.as_uri()}?mode=ro"
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(uri, timeout=1, uri=True)) as connection:
        return connection.execute(statement, parameters).fetchall()
    return []
