"""The runs of `session: auto`: what the files that were found have spent within this job."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path

from msgspec import Struct

from ci_bench.config.thresholds import Thresholds
from ci_bench.errors import NotASession
from ci_bench.measuring.continued import run_since
from ci_bench.measuring.runs import runs_of
from ci_bench.model.run import DATED_EARLIER, Run
from ci_bench.readers.discovery import Discovery
from ci_bench.readers.files import read_listing
from ci_bench.readers.format import ReadOptions
from ci_bench.readers.paths import Listing, expand
from ci_bench.workflows.run_sources import with_what_was_left_out


class FoundSessions(Struct, frozen=True, kw_only=True):
    found: Discovery
    since: datetime
    taken: Mapping[str, float]  # when earlier steps of this job judged these sessions, by id
    more_paths: Sequence[str] = ()  # named beside `auto`
    model: str | None = None
    workers: int = 1

    @property
    def is_empty(self) -> bool:
        return not (self.found.files or self.more_paths)

    def read(self, thresholds: Thresholds) -> list[Run]:
        """Empty if no agent ran."""
        named = expand(self.more_paths)
        files: dict[Path | None, bool] = {file.path: False for file in self.found.files}
        listing = Listing(files | named.files, self.found.unreadable + named.unreadable)
        read = read_listing(listing, ReadOptions(step_fields=thresholds.fields), self.workers)
        if not read.items and read.has_unread and not self.is_empty:
            raise NotASession("an agent has written a file during this job, but no session can be read from it")

        continued = self._continued(thresholds)
        # Only a transcript shows what is new in it. The other files' runs count again once any of them has changed.
        others = [file.path for file in self.found.files if file.path.suffix != ".jsonl"]
        others += filter(None, named.files)
        rewritten_at = max((path.stat().st_mtime for path in others), default=0)
        runs: list[Run] = []
        for run in runs_of(read.items, thresholds.prices, self.model):
            if run.id in continued:
                runs += filter(None, [continued[run.id]])
            elif rewritten_at > self.taken.get(run.id, -1):
                runs.append(run)
        return with_what_was_left_out(list(map(self._with_doubts, runs)), read)

    def _continued(self, thresholds: Thresholds) -> dict[str, Run | None]:
        """By id, the new part of each session that began before the window."""
        transcripts = self.found.transcripts
        listing = Listing({file.path: False for file in transcripts if file.earlier_bytes})

        def runs_by_id(options: ReadOptions) -> dict[str, Run]:
            runs = runs_of(read_listing(listing, options).items, thresholds.prices, self.model)
            return {run.id: run for run in runs}

        whole = runs_by_id(ReadOptions())
        earlier = runs_by_id(ReadOptions(lengths={file.path: file.earlier_bytes for file in transcripts}))
        return {id: run_since(whole[id], earlier[id], self.since) for id in whole.keys() & earlier.keys()}

    def _with_doubts(self, run: Run) -> Run:
        has_geminis_totals = any(file.path.name == "stdout.log" for file in self.found.outputs)
        if run.agent == "gemini-cli" and run.started_at and not has_geminis_totals:  # a chat omits the model router
            run = run.with_note("no_totals")
        if any(file.is_dated_earlier for file in self.found.transcripts) and run.date and run.date < self.since:
            run = run.with_note(DATED_EARLIER)
        return run
