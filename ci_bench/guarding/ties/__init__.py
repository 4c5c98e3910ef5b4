"""Ties a process to the session that it writes. Each agent gives another kind of proof; a name is never one."""

from collections.abc import Iterator

from ci_bench.guarding.processes import Process
from ci_bench.guarding.ties import claude, codex
from ci_bench.guarding.ties.gemini import GeminiTies
from ci_bench.guarding.ties.opencode import OpencodeTies
from ci_bench.guarding.ties.tie import Tie


class Ties:
    def __init__(self) -> None:
        self._gemini, self._opencode = GeminiTies(), OpencodeTies()

    def of(self, process: Process) -> Iterator[Tie]:
        files = process.files_being_written(".jsonl", ".db")
        yield from claude.ties(process)
        yield from codex.ties(process, files)
        yield from self._gemini.of(process)
        yield from self._opencode.of(process, files)
