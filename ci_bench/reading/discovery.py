"""Finds the session files that agents wrote during a job, for `session: auto`.

A runner can serve several jobs with one home directory, in turn or at once. A file belongs to this job if it was
written to since the job began, and its agent worked in this job's workspace.
"""

import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field

from ci_bench.agents import AGENTS
from ci_bench.agents.agent import Agent, Home, SessionHeader, user_home
from ci_bench.core import size_limits
from ci_bench.core.parse import time_or_none
from ci_bench.parsing.paths import walk_files
from ci_bench.parsing.values import Record


class SearchWindow(Struct, frozen=True, kw_only=True):
    """Where and when to look. Times are Unix timestamps, like those of files."""

    environ: Mapping[str, str]
    workspace: Path
    since: float  # the job's start, or the time of the last step that searched
    sizes: Mapping[str, int] = field(default_factory=dict)  # of the files that earlier steps found, by path
    taken: Mapping[str, float] = field(default_factory=dict)  # when an earlier step judged each session, by id
    is_new_workspace: bool = False  # so none of its sessions can have come from a cache


class SessionFile(NamedTuple):
    path: Path
    size: int
    earlier_bytes: int = 0  # the length of the part that was written before the window


class Discovery(Struct):
    transcripts: list[SessionFile] = field(default_factory=list)
    outputs: list[SessionFile] = field(default_factory=list)  # of agents' Actions; these may be more complete
    unreadable: list[str] = field(default_factory=list)
    elsewhere: int = 0  # the number of files that agents in other workspaces wrote meanwhile
    unread_agents: list[Agent] = field(default_factory=list)  # they ran, but keep their sessions in a database

    @property
    def files(self) -> list[SessionFile]:
        return self.transcripts + self.outputs


def discover(window: SearchWindow) -> Discovery:
    found, environ, workspace = Discovery(), window.environ, window.workspace
    for folder, home, agent in _list_session_folders(environ):
        _search_folder(found, folder, home, agent, window)
    outputs = (path for agent in AGENTS for path in agent.find_outputs(environ, workspace))
    found.outputs = [SessionFile(path, size) for path in outputs if (size := _size_if_written(path, window))]

    if not found.files:  # a proxy logs the same requests as the agent, under other ids
        for agent in AGENTS:
            for path in agent.find_proxy_logs(environ, workspace):
                try:
                    _add_transcript(found, path, agent, window)
                except OSError:
                    found.unreadable.append(str(path))

    for agent in AGENTS:
        if any(id not in window.taken for id in agent.find_unread_sessions(environ, workspace, window.since)):
            found.unread_agents.append(agent)
    return found


def _list_session_folders(environ: Mapping[str, str]) -> list[tuple[Path, Home, Agent]]:
    """Lists the folders of every agent's main home first. Two homes of one agent can share a folder."""
    homes = [(home, agent) for agent in AGENTS for home in agent.homes[:1]]
    homes += [(home, agent) for agent in AGENTS for home in agent.homes[1:]]
    unique = {
        (folder, agent.name): (folder, home, agent) for home, agent in homes for folder in _resolve_home(home, environ)
    }
    return list(unique.values())


def _resolve_home(home: Home, environ: Mapping[str, str]) -> list[Path]:
    """Includes the default folder even if the home was moved, since some steps may not have had the variable."""
    roots = [user_home(environ) / home.default]
    moved_to = environ.get(home.variable, "").strip()
    if moved_to:
        roots.append(user_home(environ) / moved_to[2:] if moved_to.startswith("~/") else Path(moved_to))
    folders = (Path(os.path.realpath(root / home.sessions)) for root in roots)
    return [folder for folder in folders if not _is_missing(folder)]


def _is_missing(folder: Path) -> bool:
    """A folder that we lack permission to see does not count as missing."""
    try:
        folder.stat()
    except OSError as error:
        return not isinstance(error, PermissionError)
    return False


def _search_folder(found: Discovery, folder: Path, home: Home, agent: Agent, window: SearchWindow) -> None:
    unreadable: list[str] = []
    for path in walk_files(folder, unreadable):
        try:
            if re.fullmatch(home.pattern, path.relative_to(folder).as_posix()):
                _add_transcript(found, path, agent, window)
        except OSError:
            unreadable.append(str(path))
    found.unreadable += [name for name in unreadable if not os.path.islink(name)]  # noqa: PTH114 - no agent writes one


def _size_if_written(path: Path, window: SearchWindow) -> int | None:
    """Returns the file's size if it was written to within the window."""
    with suppress(OSError):
        status = path.stat()
        if status.st_mtime > window.since or (status.st_mtime == window.since and str(path) not in window.sizes):
            return status.st_size
    return None


def _add_transcript(found: Discovery, path: Path, agent: Agent, window: SearchWindow) -> None:
    """Adds the file if it belongs to this job."""
    size = _size_if_written(path, window)
    if not size:
        return
    for record, _ in _read_records(path):
        header = agent.parse_header(record, path, window.workspace)
        if header is None:
            continue
        if header.is_in_workspace:
            file = _mark_earlier_part(SessionFile(path, size), header, record, agent, window)
            found.transcripts += filter(None, [file])
        else:
            found.elsewhere += 1
        return


def _mark_earlier_part(
    file: SessionFile, header: SessionHeader, first: Record, agent: Agent, window: SearchWindow
) -> SessionFile | None:
    """A resumed session continues its old file, and a fork starts with a copy of its parent's messages.

    Returns None if all of the messages are older. The file was then only copied here, as from a cache.
    """
    if str(file.path) in window.sizes:
        return file._replace(earlier_bytes=window.sizes[str(file.path)])
    taken_at = window.taken.get(header.session_id, 0)
    since = max(math.floor(window.since), taken_at)  # some agents write whole seconds
    if (_parse_time(first, agent) or since) >= since and not header.is_fork:
        return file
    if file.path.suffix == ".json":  # Gemini CLI's chat in one document
        updated_at = time_or_none(first.get("lastUpdated"))
        return None if updated_at and updated_at.timestamp() < since else file

    earlier_bytes, is_earlier = 0, True
    for record, end in _read_records(file.path):
        time = _parse_time(record, agent)
        if time is not None:  # a record without a time, such as the closing totals, goes with the one before
            is_earlier = time < since
        if is_earlier:
            earlier_bytes = end
    if is_earlier and not taken_at:
        return file if window.is_new_workspace else None
    return file._replace(earlier_bytes=earlier_bytes)


def _parse_time(record: Record, agent: Agent) -> float | None:
    time = time_or_none(agent.get_timestamp(record))
    return time.timestamp() if time else None


def _read_records(path: Path) -> Iterator[tuple[Record, int]]:
    """Yields each record with the offset of its end. A `.json` file is one record."""
    with path.open("rb") as file:
        read = file.read if path.suffix == ".json" else file.readline
        for text in iter(partial(read, size_limits.LINE_CHARS), b""):
            try:
                record = json.loads(text.decode(errors="replace"))
            except (ValueError, RecursionError):
                continue
            if isinstance(record, dict):
                yield record, file.tell()
