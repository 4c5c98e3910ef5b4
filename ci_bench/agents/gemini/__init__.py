"""Gemini CLI: json, stream-json and chat files. None holds a cost, and each counts thinking apart from output."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from ci_bench.agents.agent import Agent, GuardSupport, Home, SessionHeader, SetupFiles, is_within
from ci_bench.agents.claude import is_result as is_claude_result
from ci_bench.agents.live_sessions import FileFollower, Pairing, ProcessMatch, SessionTimes, read_first_record
from ci_bench.core.parse import time_or_none
from ci_bench.core.processes import Process, all_processes
from ci_bench.parsing.reader import Format, Source
from ci_bench.parsing.values import Record, has_field

_HOME = Home("GEMINI_CLI_HOME", "", ".gemini/tmp", r"[^/]+/chats/.+\.jsonl?")
_ACTION_OUTPUT = "gemini-artifacts/stdout.log"  # within the workspace


def is_summary(record: Record, source: Source) -> bool:
    has_totals = has_field(record.get("stats"), "models")
    is_only_an_error = isinstance(record.get("error"), dict) and set(record) == {"session_id", "error"}
    return "type" not in record and (has_totals or is_only_an_error)


def _is_event(record: Record, source: Source) -> bool:
    if record.get("type") == "result":
        return "status" in record and has_field(record.get("stats"), "total_tokens")
    return record.get("type") == "init" and record.keys() >= {"session_id", "model", "timestamp"}


def _may_be_event(record: Record, source: Source) -> bool:
    kind = record.get("type")
    if kind == "result":
        return "subtype" not in record and not is_claude_result(record, source)
    if kind == "message":
        return "role" in record and "content" in record
    return kind in ("init", "tool_use", "tool_result") and "sessionID" not in record and "sessionId" not in record


def is_chat_header(record: Record, source: Source) -> bool:
    return "sessionId" in record and "projectHash" in record and "type" not in record


def _may_be_chat(record: Record, source: Source) -> bool:
    is_a_message = record.get("type") in ("user", "gemini", "error") and "message" not in record
    return is_a_message or is_chat_header(record, source) or any(name.startswith("$") for name in record)


def _hash_project(folder: str | Path) -> str:
    return hashlib.sha256(os.fsencode(folder)).hexdigest()


def _parse_header(record: Record, path: Path, workspace: Path) -> SessionHeader | None:
    """A chat holds only the hash of its working directory. Later versions also write the path to `.project_root`."""
    if "projectHash" not in record:
        return None
    is_in_workspace = record["projectHash"] in {_hash_project(workspace), _hash_project(os.path.realpath(workspace))}
    project = next(folder.parent for folder in path.parents if folder.name == "chats")
    with suppress(OSError):
        is_in_workspace |= is_within(os.fsdecode((project / ".project_root").read_bytes().strip()), workspace)
    session_id = path.parent.name if record.get("kind") == "subagent" else str(record.get("sessionId"))
    return SessionHeader(session_id, is_in_workspace)


def _get_timestamp(record: Record) -> object:
    is_header = "projectHash" in record
    return record.get("startTime" if is_header else "timestamp")


def _find_action_output(environ: Mapping[str, str], workspace: Path) -> list[Path]:
    """Returns the path at which run-gemini-cli saves its output, unless that file is committed and untouched."""
    output, index = workspace / _ACTION_OUTPUT, workspace / ".git/index"
    with suppress(OSError):
        # A checkout writes git's index last, and the index names every committed file.
        if output.stat().st_mtime <= index.stat().st_mtime and _ACTION_OUTPUT.encode() in index.read_bytes():
            return []
    return [output]


def _match_process(process: Process, open_files: list[Path], pairing: Pairing) -> Iterator[ProcessMatch]:
    """Gemini CLI keeps no file open, so chats are paired with its processes by folder and start time."""
    from ci_bench.agents.gemini.reader import GeminiChatReader, subagent_files

    if not _is_agent_process(process):
        return
    try:
        chats = dict(_find_chats(process))
    except PermissionError:  # the home of another user
        return
    for session_id, writer in pairing.pair(process, list(chats), partial(_find_peers, process.cwd)).items():
        files = [path for chat, path in chats.items() if chat.session_id == session_id]
        files += subagent_files(files[0], session_id)
        yield ProcessMatch(session_id, AGENT.name, writer, files, partial(FileFollower, GeminiChatReader))


def _is_agent_process(process: Process) -> bool:
    """The launcher runs the same script, but forwards no signals. It sets this variable only for the real agent."""
    if not (process.read_environ("GEMINI_CLI_NO_RELAUNCH") or process.is_hidden):
        return False
    script = next((each for each in process.arguments[1:] if not each.startswith("-")), "")
    path = Path(os.path.realpath(process.cwd / script))
    return "gemini-cli" in path.parts or path.name == "gemini.js"


def _find_peers(cwd: Path) -> list[Process]:
    return [process for process in all_processes() if process.cwd == cwd and _is_agent_process(process)]


def _find_chats(process: Process) -> Iterator[tuple[SessionTimes, Path]]:
    """Yields the main chats of the process's working directory that were written to since it started."""
    project, started_at = _hash_project(process.cwd), process.started_at
    for path in _HOME.find_sessions_folder(process).glob("*/chats/*.jsonl"):
        with suppress(FileNotFoundError):
            written_at = path.stat().st_mtime
            header = read_first_record(path) if written_at >= started_at else {}
            began_at = time_or_none(header.get("startTime"))
            if began_at and header.get("projectHash") == project and header.get("kind") != "subagent":
                yield SessionTimes(str(header.get("sessionId")), began_at.timestamp(), written_at), path


AGENT = Agent(
    name="gemini-cli",
    title="Gemini CLI",
    formats=(
        Format("gemini-json", "agents.gemini.reader.GeminiSummaryReader", is_summary),
        Format("gemini-stream-json", "agents.gemini.reader.GeminiStreamReader", _is_event, _may_be_event),
        Format("gemini-chat", "agents.gemini.reader.GeminiChatFileReader", is_chat_header, _may_be_chat),
    ),
    command="gemini",
    setup_files=SetupFiles(
        instructions=(("GEMINI.md",),),
        settings=(".gemini/settings.json",),
        model_keys=("model", "model.name"),
        servers_key="mcpServers",
        instructions_key="context.fileName",
        import_depth=5,
        own_folder=".gemini/",
    ),
    guard=GuardSupport(
        match_process=_match_process,
        resume_options=("--resume", "-r"),
        hiding_options=("--sandbox", "-s"),
        sandbox_variable="GEMINI_SANDBOX",
        tool_variable="GEMINI_CLI",
    ),
    output_name=Path(_ACTION_OUTPUT).name,
    homes=(_HOME,),
    parse_header=_parse_header,
    has_partial_transcripts=True,  # a chat omits the model router's requests
    get_timestamp=_get_timestamp,
    find_outputs=_find_action_output,
)
