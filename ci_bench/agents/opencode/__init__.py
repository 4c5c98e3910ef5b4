"""opencode: the output of `run --format json` and of `export`. Only the guard reads its database."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from ci_bench.agents.agent import Agent, GuardSupport, SetupFiles, is_within, user_home
from ci_bench.agents.live_sessions import Pairing, ProcessMatch
from ci_bench.core.processes import Process, all_processes
from ci_bench.parsing.reader import Format, Source
from ci_bench.parsing.values import Record


def is_event(record: Record, source: Source) -> bool:
    return "sessionID" in record and ("part" in record or record.get("type") == "error")


def _is_export(record: Record, source: Source) -> bool:
    info = record.get("info")
    return isinstance(info, dict) and "id" in info and isinstance(record.get("messages"), list)


def _find_unread_sessions(environ: Mapping[str, str], workspace: Path, since: float) -> list[str]:
    from ci_bench.agents.opencode.reader import list_sessions

    data = Path(environ.get("XDG_DATA_HOME") or user_home(environ) / ".local/share")
    files = list(data.glob("opencode/opencode.db*"))
    with suppress(OSError):
        if any(path.stat().st_mtime >= since for path in files):
            # A database that lists no session cannot be read, and may hold one.
            sessions = list_sessions(files[0].with_name("opencode.db")) or [("unknown", str(workspace), since)]
            return [id for id, cwd, updated_at in sessions if updated_at >= since and is_within(cwd, workspace)]
    return []


def _match_process(process: Process, open_files: list[Path], pairing: Pairing) -> Iterator[ProcessMatch]:
    """Every opencode with the same home holds the database open, so sessions are paired by folder and start time."""
    from ci_bench.agents.opencode.reader import DatabaseFollower, find_sessions

    for database in _find_open_databases(process, open_files):
        sessions = find_sessions(database, process.cwd, process.started_at)
        for session_id, writer in pairing.pair(process, sessions, partial(_find_peers, process.cwd, database)).items():
            yield ProcessMatch(session_id, AGENT.name, writer, [database], partial(DatabaseFollower, session_id))


def _find_open_databases(process: Process, open_files: list[Path]) -> set[Path]:
    """A client with `--attach` holds one too, but its server does the work."""
    return {path for path in open_files if path.name.startswith("opencode") and "--attach" not in process.arguments}


def _find_peers(cwd: Path, database: Path) -> list[Process]:
    in_folder = (each for each in all_processes() if each.cwd == cwd)
    return [each for each in in_folder if database in _find_open_databases(each, each.files_open_for_writing(".db"))]


AGENT = Agent(
    name="opencode",
    title="opencode",
    formats=(
        Format("opencode-run-json", "agents.opencode.reader.OpencodeEventsReader", is_event),
        Format("opencode-export", "agents.opencode.reader.OpencodeExportReader", _is_export),
    ),
    command="opencode",
    setup_files=SetupFiles(
        instructions=(("AGENTS.md",), ("CLAUDE.md",)),
        settings=("opencode.json",),
        model_keys=("model",),
        servers_key="mcp",
        instructions_key="instructions",
    ),
    guard=GuardSupport(
        match_process=_match_process,
        resume_options=("--continue", "-c", "--session", "-s"),
        tool_variable="OPENCODE_PID",
    ),
    export_command="opencode export SESSION > session.json",
    find_unread_sessions=_find_unread_sessions,
)
