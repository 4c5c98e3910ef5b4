"""Claude Code names its session, and its own start, in a file that is named after its process id."""

import re
from collections.abc import Iterator
from functools import partial

from ci_bench.agents.claude import CLAUDE
from ci_bench.agents.claude.transcript import TranscriptReader, subagent_files
from ci_bench.agents.process_match import ProcessMatch, first_record, sessions_folder
from ci_bench.core.processes import Process
from ci_bench.parsing.following import FileFollower


def claude_matches(process: Process) -> Iterator[ProcessMatch]:
    projects = sessions_folder(process, CLAUDE)
    record = first_record(projects.parent / f"sessions/{process.pid}.json")
    session = str(record.get("sessionId"))
    if str(record.get("procStart")) != str(process.start) or not re.fullmatch(r"[\w-]+", session):
        return
    files = [file for main in projects.glob(f"*/{session}.jsonl") for file in (main, *subagent_files(main))]
    if files:
        yield ProcessMatch(session, "claude-code", process, files, partial(FileFollower, TranscriptReader))
