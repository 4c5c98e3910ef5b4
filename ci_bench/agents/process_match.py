"""For agents whose files name no process. A session is tied only where no other process can have written it."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from ci_bench.agents.agent import Home
from ci_bench.core import size_limits
from ci_bench.core.processes import Process
from ci_bench.parsing.following import Follower
from ci_bench.parsing.values import Record


class ProcessMatch(NamedTuple):
    session: str
    agent: str
    process: Process | None  # None if more than one could have written the session
    files: list[Path]  # subagents' too
    new_follower: Callable[[datetime], Follower]


def sessions_folder(process: Process, home: Home) -> Path:
    """A step can give its agent another home than the guard has."""
    variables = process.variables(home.variable, "HOME")
    root = variables.get(home.variable) or Path(variables.get("HOME") or os.path.expanduser("~"), home.default)  # noqa: PTH111
    return process.folder / root / home.sessions


def first_record(path: Path) -> Record:
    """Empty if there is none yet."""
    with suppress(OSError, ValueError, RecursionError), path.open("rb") as file:
        record = json.loads(file.readline(size_limits.MIB))
        return record if isinstance(record, dict) else {}
    return {}


class Written(NamedTuple):
    session: str
    began_at: float
    written_at: float


class Pairing:
    def __init__(self, *resuming_options: str) -> None:
        self._resuming_options = resuming_options
        self._writers: dict[str, Process | None] = {}  # by session; None once it has been in doubt

    def sessions_of(
        self, process: Process, in_its_folder: list[Written], peers: Callable[[], list[Process]]
    ) -> dict[str, Process | None]:
        """Its session, or those that may be its. `peers` finds the agent's processes in that folder, of any job."""
        possible = [each for each in in_its_folder if self._can_have_written(process, each)]
        for each in sorted(possible, key=lambda each: each.began_at):
            if self._is_open(each.session, process):
                self._settle(each.session, [peer for peer in {process, *peers()} if self._can_have_written(peer, each)])
        writers = {each.session: self._writers[each.session] for each in possible}
        return {session: writer for session, writer in writers.items() if writer in (process, None)}

    def _is_open(self, session: str, process: Process) -> bool:
        if session not in self._writers:
            return True
        writer = self._writers[session]
        return writer is not None and writer.start < process.start and not writer.is_alive  # it was resumed

    def _settle(self, session: str, candidates: list[Process]) -> None:
        without_a_session = [each for each in candidates if each not in self._writers.values()]
        self._writers[session] = without_a_session[0] if len(without_a_session) == 1 else None
        if not without_a_session:  # so there is a process that we cannot see, and the earlier sessions may be its
            self._writers |= {other: None for other, writer in self._writers.items() if writer in candidates}

    def _can_have_written(self, process: Process, written: Written) -> bool:
        resumes = any(each.partition("=")[0] in self._resuming_options for each in process.arguments)
        return process.started_at <= (written.written_at if resumes else written.began_at)
