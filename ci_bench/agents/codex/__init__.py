"""Codex: the output of `exec --json`, and the rollouts in which it saves sessions."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from ci_bench.agents.agent import Agent, GuardSupport, Home, SessionHeader, SetupFiles, is_within
from ci_bench.agents.live_sessions import FileFollower, Pairing, ProcessMatch, read_first_record
from ci_bench.core.parse import lookup
from ci_bench.core.processes import Process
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
    if record.get("type") != "session_meta":
        return None
    ids = (lookup(record, f"payload.{name}") for name in ("session_id", "parent_thread_id", "id"))
    return SessionHeader(str(next(filter(None, ids), "")), is_within(lookup(record, "payload.cwd"), workspace))


def _match_process(process: Process, open_files: list[Path], pairing: Pairing) -> Iterator[ProcessMatch]:
    """Codex holds each thread's rollout open. Its launcher, a Node script, holds none."""
    from ci_bench.agents.codex.rollout import RolloutReader

    rollouts = [path for path in open_files if path.name.startswith("rollout-") and _HOME.sessions in path.parts]
    if process.is_hidden and process.name.startswith("codex"):
        rollouts = _find_locked_rollouts(process)
    by_session: dict[str, list[Path]] = defaultdict(list)
    for path in rollouts:
        header = _parse_header(read_first_record(path), path, process.cwd)
        if header:
            by_session[header.session_id].append(path)
    for session_id, files in by_session.items():
        yield ProcessMatch(session_id, AGENT.name, process, files, partial(FileFollower, RolloutReader))


def _find_locked_rollouts(process: Process) -> list[Path]:
    """codex-action gives Codex another group, which hides its open files. But it also locks a file for each thread."""
    with suppress(OSError):
        sessions = _HOME.find_sessions_folder(process)
        locks = process.files_locked(sessions.parent.glob("thread-writer-locks/*.lock"))
        if threads := [lock.stem for lock in locks]:
            return [path for path in sessions.rglob("rollout-*.jsonl") if any(id in path.name for id in threads)]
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
    guard=GuardSupport(match_process=_match_process, hiding_options=("--ephemeral",), tool_variable="CODEX_SESSION_ID"),
    homes=(_HOME,),
    parse_header=_parse_header,
)
