"""For the guard: matches a running process to the session that it writes, and follows that session's files.

Each agent's `match_process` uses the evidence that the agent leaves. A process's name alone is never enough.
"""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Protocol

from ci_bench.core import size_limits
from ci_bench.core.parse import time_or_none
from ci_bench.core.processes import Process
from ci_bench.core.session import Activity
from ci_bench.parsing.reader import Source
from ci_bench.parsing.records import RecordSplitter
from ci_bench.parsing.values import BadValue, Record

SESSION_FILE_SUFFIXES = (".jsonl", ".db")
RECHECKED_ITEMS = 30  # a new record can still update this many of the requests and calls before it
_CHUNK_BYTES = 256 * 1024
_FORK_COPY_SECONDS = 2  # how long a fork may take to copy its parent's messages into a new file


class Follower(Protocol):
    @property
    def is_resumed(self) -> bool:
        """Whether the session had spent something before the guard began."""

    def read(self, paths: Iterable[Path]) -> Iterator[Activity]:
        """Yields what has happened since the last call."""


class ProcessMatch(NamedTuple):
    session_id: str
    agent: str
    process: Process | None  # None if more than one process could have written the session
    files: list[Path]  # including those of its subagents
    new_follower: Callable[[datetime], Follower]  # takes the time at which the guard began


class SessionTimes(NamedTuple):
    session_id: str
    began_at: float
    written_at: float


class Pairing:
    """Pairs sessions with processes by time, where neither the files nor the process name the other.

    A session gets a writer only if no other process could have written it.
    """

    def __init__(self, *resume_options: str) -> None:
        self._resume_options = resume_options
        self._writers: dict[str, Process | None] = {}  # by session id; once ambiguous, it stays None

    def pair(
        self, process: Process, sessions: list[SessionTimes], find_peers: Callable[[], list[Process]]
    ) -> dict[str, Process | None]:
        """Maps the id of the process's session to the process, and the ids of ambiguous sessions to None.

        `sessions` are those of its working directory. `find_peers` lists the agent's processes there, from any job.
        """
        possible = [session for session in sessions if self._could_have_written(process, session)]
        for session in sorted(possible, key=lambda session: session.began_at):
            if self._needs_writer(session.session_id, process):
                candidates = [peer for peer in {process, *find_peers()} if self._could_have_written(peer, session)]
                self._assign_writer(session.session_id, candidates)
        writers = {session.session_id: self._writers[session.session_id] for session in possible}
        return {id: writer for id, writer in writers.items() if writer in (process, None)}

    def _needs_writer(self, session_id: str, process: Process) -> bool:
        if session_id not in self._writers:
            return True
        writer = self._writers[session_id]
        return writer is not None and writer.start < process.start and not writer.is_alive  # it was resumed

    def _assign_writer(self, session_id: str, candidates: list[Process]) -> None:
        launchers = [each.parent for each in candidates]  # they have the command line of the agent that they start
        unpaired = [each for each in candidates if each not in launchers and each not in self._writers.values()]
        self._writers[session_id] = unpaired[0] if len(unpaired) == 1 else None
        if not unpaired:  # so a process that we cannot see wrote it, and may have written the earlier sessions too
            self._writers |= {other: None for other, writer in self._writers.items() if writer in candidates}

    def _could_have_written(self, process: Process, session: SessionTimes) -> bool:
        resumes = any(each.partition("=")[0] in self._resume_options for each in process.arguments)
        return process.started_at <= (session.written_at if resumes else session.began_at)


def read_first_record(path: Path) -> Record:
    """Returns an empty record if the file has none yet."""
    with suppress(OSError, ValueError, RecursionError), path.open("rb") as file:
        record = json.loads(file.readline(size_limits.MIB))
        return record if isinstance(record, dict) else {}
    return {}


class LiveReader(Protocol):
    """A Reader of the files that the guard follows."""

    def add(self, record: Record, line: int) -> None: ...

    def latest(self, count: int) -> Activity:
        """Returns the last `count` requests and tool calls. Its time must not grow with the session."""


class FileFollower:
    """Follows files that their agent appends to. It reads each byte once."""

    def __init__(self, new_reader: Callable[[Source], LiveReader], since: datetime) -> None:
        self._new_reader, self._since = new_reader, since
        self._files: dict[Path, _FollowedFile] = {}

    @property
    def is_resumed(self) -> bool:
        return any(file.earlier_ids for file in self._files.values())

    def read(self, paths: Iterable[Path]) -> Iterator[Activity]:
        for path in paths:
            with suppress(FileNotFoundError):
                size, file = path.stat().st_size, self._files.get(path)
                if file is None or size < file.position:  # it is new, or was rewritten
                    file = self._files[path] = _FollowedFile(path, self._new_reader(Source(path)), self._since)
                if size > file.position:
                    yield from file.read(size)


class _FollowedFile:
    def __init__(self, path: Path, reader: LiveReader, since: datetime) -> None:
        self.position = 0
        self.earlier_ids: set[str] = set()  # of the requests and calls that are older than `since`
        self._path, self._reader, self._since, self._splitter = path, reader, since, RecordSplitter(path.name)
        self._copy_deadline = time.monotonic() + _FORK_COPY_SECONDS

    def read(self, size: int) -> Iterator[Activity]:
        may_hold_earlier_records = time.monotonic() < self._copy_deadline
        with self._path.open("rb") as file:
            file.seek(self.position)
            while self.position < size and (chunk := file.read(_CHUNK_BYTES)):
                self.position += len(chunk)
                count = 0
                for line, record in self._splitter.add(chunk):
                    count += 1
                    with suppress(BadValue):
                        self._reader.add(record, line)
                    if may_hold_earlier_records and self._is_earlier(record):
                        last = self._reader.latest(1)
                        self.earlier_ids.update(last.requests, last.calls)
                yield self._drop_earlier(self._reader.latest(count + RECHECKED_ITEMS))

    def _is_earlier(self, record: Record) -> bool:
        return (time_or_none(record.get("timestamp")) or self._since) < self._since

    def _drop_earlier(self, activity: Activity) -> Activity:
        requests = {id: each for id, each in activity.requests.items() if id not in self.earlier_ids}
        calls = {id: each for id, each in activity.calls.items() if id not in self.earlier_ids}
        return Activity(requests, calls, lane=self._path.name)
