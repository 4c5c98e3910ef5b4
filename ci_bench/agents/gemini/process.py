"""Gemini CLI keeps no file open. A chat is its own if it began in its folder while it ran, and can be nobody else's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from ci_bench.agents.gemini import GEMINI, gemini_project_hash
from ci_bench.agents.gemini.reader import ChatReader, subagent_files
from ci_bench.agents.process_match import Pairing, ProcessMatch, Written, first_record, sessions_folder
from ci_bench.core.parse import time_or_none
from ci_bench.core.processes import Process, all_processes
from ci_bench.parsing.following import FileFollower


class GeminiTies:
    def __init__(self) -> None:
        self._pairing = Pairing("--resume", "-r")

    def of(self, process: Process) -> Iterator[ProcessMatch]:
        if not _is_the_agent(process):
            return
        chats = dict(_chats_beside(process))
        for session, writer in self._pairing.sessions_of(process, list(chats), partial(_peers, process.folder)).items():
            files = [path for written, path in chats.items() if written.session == session]
            subagents = subagent_files(files[0], session)
            yield ProcessMatch(session, "gemini-cli", writer, files + subagents, partial(FileFollower, ChatReader))


def _peers(folder: Path) -> list[Process]:
    return [process for process in all_processes() if process.folder == folder and _is_the_agent(process)]


def _is_the_agent(process: Process) -> bool:
    """The launcher runs the same script, but passes no signal on. It sets this variable only for the real agent."""
    if not process.variables("GEMINI_CLI_NO_RELAUNCH"):
        return False
    script = next((each for each in process.arguments[1:] if not each.startswith("-")), "")
    path = Path(os.path.realpath(process.folder / script))
    return "gemini-cli" in path.parts or path.name == "gemini.js"


def _chats_beside(process: Process) -> Iterator[tuple[Written, Path]]:
    project, started_at = gemini_project_hash(process.folder), process.started_at
    for path in sessions_folder(process, GEMINI).glob("*/chats/*.jsonl"):
        with suppress(FileNotFoundError):
            written_at = path.stat().st_mtime
            header = first_record(path) if written_at >= started_at else {}
            began_at = time_or_none(header.get("startTime"))
            if began_at and header.get("projectHash") == project and header.get("kind") != "subagent":
                yield Written(str(header.get("sessionId")), began_at.timestamp(), written_at), path
