"""Matches a running process to the session that it writes, so that the guard knows which process to stop.

Each agent's `match_process` uses the evidence that the agent leaves. A process's name alone is never enough.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from ci_bench.core import size_limits
from ci_bench.core.processes import Process
from ci_bench.parsing.following import Follower
from ci_bench.parsing.values import Record

SESSION_FILE_SUFFIXES = (".jsonl", ".db")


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
    """Pairs sessions with processes by time, for agents whose files name no process.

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
        unpaired = [each for each in candidates if each not in self._writers.values()]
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
