"""Codex: the output of `exec --json`, and the rollouts in which it saves sessions."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from ci_bench.agents.agent import Agent, GuardSupport, Home, SessionHeader, SetupFiles, is_within
from ci_bench.agents.live_sessions import FileFollower, Pairing, ProcessMatch, SessionTimes, read_first_record
from ci_bench.core.parse import lookup, time_or_none
from ci_bench.core.processes import Process, all_processes
from ci_bench.parsing.reader import Format, Source
from ci_bench.parsing.values import Record

_HOME = Home("CODEX_HOME", ".codex", "sessions", r"(.+/)?rollout-[^/]+\.jsonl")
_TURN_EVENTS = ("thread.started", "turn.started", "turn.completed", "turn.failed")
_ITEM_EVENTS = ("item.started", "item.updated", "item.completed")


def _is_event(record: Record, source: Source) -> bool:
    return record.get("type") == "thread.started"


def _may_be_event(record: Record, source: Source) -> bool:
    return record.get("type") in _TURN_EVENTS + _ITEM_EVENTS


def _is_rollout(record: Record, source: Source) -> bool:
    return record.get("type") == "session_meta" and "payload" in record


def _may_be_rollout(record: Record, source: Source) -> bool:
    return "type" in record and isinstance(record.get("payload"), dict)


def _parse_header(record: Record, path: Path, workspace: Path) -> SessionHeader | None:
    id = _parse_session_id(record)
    return None if id is None else SessionHeader(id, is_within(lookup(record, "payload.cwd"), workspace))


def _parse_session_id(record: Record) -> str | None:
    """For a subagent's rollout, returns the id of the session that started it."""
    if record.get("type") != "session_meta":
        return None
    ids = (lookup(record, f"payload.{name}") for name in ("session_id", "parent_thread_id", "id"))
    return str(next(filter(None, ids), ""))


def _match_process(process: Process, open_files: list[Path], pairing: Pairing) -> Iterator[ProcessMatch]:
    """Codex holds each thread's rollout open. Where Linux hides that, sessions are paired by folder and start time."""
    from ci_bench.agents.codex.rollout import RolloutReader

    if process.is_hidden and _runs_codex(process):  # as under codex-action, which changes its group
        folder, headers = _find_folder(process), _read_headers(_find_recent_rollouts(process))
        sessions = list(_find_main_sessions(headers.values(), folder))
        writers = pairing.pair(process, sessions, partial(_find_peers, folder))
        files = _group_by_session(headers)
    else:
        files = _group_by_session(_read_headers(_select_rollouts(open_files)))
        writers = dict.fromkeys(files, process)
    for id, writer in writers.items():
        yield ProcessMatch(id, AGENT.name, writer, files[id], partial(FileFollower, RolloutReader))


def _read_headers(rollouts: list[Path]) -> dict[Path, Record]:
    return {path: read_first_record(path) for path in rollouts}


def _group_by_session(headers: dict[Path, Record]) -> dict[str, list[Path]]:
    files = defaultdict(list)
    for path, record in headers.items():
        if id := _parse_session_id(record):
            files[id].append(path)
    return files


def _find_main_sessions(headers: Iterable[Record], folder: Path) -> Iterator[SessionTimes]:
    """Yields the sessions that began in the folder, without their subagents."""
    for record in headers:
        id, began_at = _parse_session_id(record), time_or_none(record.get("timestamp"))
        cwd = lookup(record, "payload.cwd")
        is_in_folder = is_within(cwd, folder) and Path(os.path.realpath(str(cwd))) == folder
        if id and began_at and is_in_folder and lookup(record, "payload.id") == id:
            yield SessionTimes(id, began_at.timestamp(), written_at=time.time())


def _select_rollouts(paths: list[Path]) -> list[Path]:
    return [path for path in paths if path.name.startswith("rollout-") and _HOME.sessions in path.parts]


def _runs_codex(process: Process) -> bool:
    """Its helpers have names such as `codex-linux-sandbox`, so a renamed Codex counts only with `--cd`."""
    names = [Path(each).name for each in process.arguments[:2]]
    is_renamed = "--cd" in process.arguments and any("codex" in name for name in names)
    return ("codex" in names or is_renamed) and "--ephemeral" not in process.arguments


def _find_folder(process: Process) -> Path:
    option = re.search(r"\0(?:--cd[=\0]|-C\0?)([^\0]+)", "\0".join(process.arguments))
    return Path(os.path.realpath(process.cwd / (option[1] if option else "")))


def _find_peers(folder: Path) -> list[Process]:
    in_folder = (each for each in all_processes() if _find_folder(each) == folder)
    return [each for each in in_folder if _runs_codex(each) or _select_rollouts(each.files_open_for_writing(".jsonl"))]


def _find_recent_rollouts(process: Process) -> list[Path]:
    with suppress(OSError):
        rollouts, started_at = _HOME.find_sessions_folder(process).rglob("rollout-*.jsonl"), process.started_at
        return [path for path in rollouts if path.stat().st_mtime >= started_at]
    return []


AGENT = Agent(
    name="codex",
    title="Codex",
    formats=(
        Format("codex-exec-json", "agents.codex.events.CodexEventsReader", _is_event, _may_be_event),
        Format("codex-rollout", "agents.codex.rollout.RolloutFileReader", _is_rollout, _may_be_rollout),
    ),
    command="codex",
    setup_files=SetupFiles(
        instructions=(("AGENTS.override.md",), ("AGENTS.md",)),
        settings=(".codex/config.toml",),
        model_keys=("model",),
        servers_key="mcp_servers",
        max_bytes=32 * 1024,
        own_folder=".codex/",
    ),
    guard=GuardSupport(
        match_process=_match_process,
        resume_options=("resume",),
        hiding_options=("--ephemeral",),
        tool_variable="CODEX_SESSION_ID",
    ),
    homes=(_HOME,),
    parse_header=_parse_header,
)
