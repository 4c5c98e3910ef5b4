"""Claude Code names its session, and its own start, in a file that is named after its process id."""

import re
from collections.abc import Iterator
from functools import partial

from ci_bench.guarding.processes import Process
from ci_bench.guarding.ties.tie import Tie, first_record, sessions_folder
from ci_bench.readers.agents.claude.families import subagent_files
from ci_bench.readers.agents.claude.transcript import TranscriptReader
from ci_bench.readers.following import FileFollower
from ci_bench.readers.homes import CLAUDE


def ties(process: Process) -> Iterator[Tie]:
    projects = sessions_folder(process, CLAUDE)
    record = first_record(projects.parent / f"sessions/{process.pid}.json")
    session = str(record.get("sessionId"))
    if str(record.get("procStart")) != str(process.start) or not re.fullmatch(r"[\w-]+", session):
        return
    files = [file for main in projects.glob(f"*/{session}.jsonl") for file in (main, *subagent_files(main))]
    if files:
        yield Tie(session, "claude-code", process, files, partial(FileFollower, TranscriptReader))
