"""opencode holds its database open. That is shared by all who use the home, so the session is told by its folder.

opencode's database, which alone shows a session and its subagents while they run. It is only ever read.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from ci_bench.agents.opencode.reader import Parts
from ci_bench.agents.process_match import Pairing, ProcessMatch, Written
from ci_bench.core.processes import Process, all_processes
from ci_bench.core.session import Activity
from ci_bench.parsing.following import STILL_CHANGING
from ci_bench.parsing.values import BadValue

_SESSIONS = """
    SELECT id, time_created / 1e3, time_updated / 1e3 FROM session
    WHERE parent_id IS NULL AND directory = ? AND time_updated >= ?
"""
# A fork copies its parent's messages with the time that they hold.
_NEW_PARTS = """
    WITH RECURSIVE family(id) AS (SELECT :root UNION SELECT session.id FROM session, family WHERE parent_id = family.id)
    SELECT part.session_id, part.id, part.time_updated, part.data, json_extract(message.data, '$.modelID')
    FROM part JOIN message ON message.id = part.message_id
    WHERE part.session_id IN family AND part.time_updated >= :read_up_to
        AND json_extract(message.data, '$.time.created') >= :since
    ORDER BY part.id
"""
_BEGAN_BEFORE = "SELECT 1 FROM session WHERE id = ? AND time_created < ?"


def sessions_in(database: Path, folder: Path, since: float) -> list[tuple[str, float, float]]:
    """The id of each, when it began, and when it was last written."""
    return _rows(database, _SESSIONS, (str(folder), since * 1000))


class DatabaseFollower:
    def __init__(self, session: str, since: datetime) -> None:
        self.is_resumed = False
        self._session, self._since = session, since.timestamp() * 1000
        self._read_up_to = self._since
        self._parts: dict[str, Parts] = {}  # by session
        self._changed_at: int | None = None

    def read(self, paths: Iterable[Path]) -> Iterator[Activity]:
        [database] = paths
        if not self._has_changed(database):
            return
        self.is_resumed = bool(_rows(database, _BEGAN_BEFORE, (self._session, self._since)))
        rows = _rows(
            database, _NEW_PARTS, {"root": self._session, "since": self._since, "read_up_to": self._read_up_to}
        )
        for session, id, updated_at, data, model in rows:
            with suppress(BadValue):
                self._parts.setdefault(session, Parts(session, None)).add({"id": id, **json.loads(data)}, model)
            self._read_up_to = max(self._read_up_to, updated_at)
        for session in {row[0] for row in rows}:
            yield self._parts[session].latest(len(rows) + STILL_CHANGING)

    def _has_changed(self, database: Path) -> bool:
        before = self._changed_at
        with suppress(FileNotFoundError):  # the log is there for as long as opencode runs
            self._changed_at = Path(f"{database}-wal").stat().st_mtime_ns
        return self._changed_at != before


def _rows(database: Path, statement: str, parameters: Any) -> list[Any]:
    """There are none while the database is locked, or is yet to get its tables."""
    uri = f"{database.as_uri()}?mode=ro"
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(uri, timeout=1, uri=True)) as connection:
        return connection.execute(statement, parameters).fetchall()
    return []


class OpencodeTies:
    def __init__(self) -> None:
        self._pairing = Pairing("--continue", "-c", "--session", "-s")

    def of(self, process: Process, open_files: list[Path]) -> Iterator[ProcessMatch]:
        for database in {path for path in open_files if path.name.startswith("opencode")}:
            written = [Written(*row) for row in sessions_in(database, process.folder, process.started_at)]
            peers = partial(_peers, process.folder, database)
            for session, writer in self._pairing.sessions_of(process, written, peers).items():
                yield ProcessMatch(session, "opencode", writer, [database], partial(DatabaseFollower, session))


def _peers(folder: Path, database: Path) -> list[Process]:
    return [each for each in all_processes() if each.folder == folder and database in each.files_being_written(".db")]
