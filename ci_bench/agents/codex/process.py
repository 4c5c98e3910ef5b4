"""Codex holds each thread's rollout open. Its launcher, a Node script, holds none."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ci_bench.agents.codex import CODEX
from ci_bench.agents.codex.rollout import RolloutReader
from ci_bench.agents.process_match import ProcessMatch, first_record
from ci_bench.core.processes import Process
from ci_bench.parsing.following import FileFollower


def codex_matches(process: Process, open_files: list[Path]) -> Iterator[ProcessMatch]:
    by_session: dict[str, list[Path]] = defaultdict(list)
    for path in open_files:
        is_a_rollout = path.name.startswith("rollout-") and CODEX.sessions in path.parts
        owner = CODEX.owner(first_record(path), path, process.folder) if is_a_rollout else None
        if owner:
            by_session[owner.session].append(path)
    for session, files in by_session.items():
        yield ProcessMatch(session, "codex", process, files, partial(FileFollower, RolloutReader))
