"""A history on a git branch, which any number of jobs can add to at once."""

import random
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import count

from ci_bench.errors import HistoryError
from ci_bench.history.codec import lines
from ci_bench.history.git import layout
from ci_bench.history.git.branch import Branch, PushFailed
from ci_bench.history.git.draft import FileChanges, FolderDraft
from ci_bench.history.git.layout import Segment
from ci_bench.history.protocol import History, Query, by_key, changes
from ci_bench.model.run import Run, oldest_first
from ci_bench.text.phrases import counted

_PATIENCE_SECONDS = 240
_TRIES_WITHOUT_A_RIVAL = 4


class GitHistory(History):
    def __init__(self, branch: Branch) -> None:
        self.name, self._branch = branch.name, branch
        self._fetched = False
        self._parsed: dict[str, dict[int, Run]] = {}  # by blob id

    def __exit__(self, *exception: object) -> None:
        self._branch.close()

    def read(self, query: Query) -> list[Run]:
        """Fetches files from the newest on, until the others can hold none of the latest runs."""
        if not self._fetched:
            self._refresh()
        unread = [segment for segment in self._segments if segment.may_hold(query.series, query.repository)]
        read: list[Segment] = []
        batch = query.last // layout.SEGMENT_RUNS + 2 if query.last else len(unread)
        while True:
            read, unread = read + unread[-batch:], unread[:-batch]
            by_segment = self._runs(_in_stored_order(read))
            runs = query.answer(run for by_line in by_segment.values() for run in by_line.values())
            if not unread:
                return runs
            if len(runs) == query.last and layout.date_stamp(runs[0].date) >= unread[-1].newest:
                return runs
            batch *= 4

    def read_whole(self) -> list[Run]:
        self._refresh()
        runs: list[Run] = []
        for path, content in self._branch.contents(
            segment.path for segment in _in_stored_order(self._segments)
        ).items():
            runs += self._decode(path, content, keep_later_fields=True).values()
        return oldest_first(runs)

    def add(self, runs: Sequence[Run]) -> int:
        """A push that loses a race is planned again on the new tip."""
        unique, deadline = by_key(runs), time.monotonic() + _PATIENCE_SECONDS
        added = failures_without_a_rival = 0
        self._refresh()
        for attempt in count():
            files, new_runs = self._plan(unique)
            if not files:  # nothing is new; or a push that seemed to fail has landed, and only its reply was lost
                break
            tip, added = self._branch.tip, new_runs
            try:
                self._branch.push(f"Record {counted(len(unique), 'run')} [skip ci]", files)
                break
            except PushFailed:
                if failures_without_a_rival >= _TRIES_WITHOUT_A_RIVAL - 1 or time.monotonic() > deadline:
                    raise
            time.sleep(random.uniform(0, min(15, 0.5 * 2**attempt)))
            self._refresh()
            failures_without_a_rival = failures_without_a_rival + 1 if self._branch.tip == tip else 0
        self._fetched = False
        return added

    def _refresh(self) -> None:
        self._branch.refresh()
        self._segments, self._fetched = layout.segments(list(self._branch.files)), True
        if not self._segments and any(path.endswith(".jsonl") for path in self._branch.files):
            raise HistoryError(
                f"{self.name}: the branch holds .jsonl files, but no ci-bench history; "
                "name a new branch, and bring runs in with `ci-bench record`"
            )

    def _runs(self, segments: list[Segment]) -> dict[Segment, dict[int, Run]]:
        """Each segment's runs, by line index."""
        contents, blobs = self._branch.contents(segment.path for segment in segments), self._branch.files
        for path, content in contents.items():
            if blobs[path] not in self._parsed:
                self._parsed[blobs[path]] = self._decode(path, content)
        return {segment: self._parsed[blobs[segment.path]] for segment in segments}

    def _decode(self, path: str, content: bytes, *, keep_later_fields: bool = False) -> dict[int, Run]:
        text = (line.decode(errors="replace") for line in content.splitlines())
        return lines.decode_history(text, f"{self.name}: {path}", keep_later_fields=keep_later_fields)

    def _plan(self, runs: dict[str, Run]) -> tuple[FileChanges, int]:
        """The files to write on the present tip, and how many of the runs are new."""
        runs_by_folder: dict[str, dict[str, Run]] = defaultdict(dict)
        for key, run in runs.items():
            runs_by_folder[layout.folder_of(run)][key] = run
        segments_by_folder: dict[str, list[Segment]] = defaultdict(list)
        for segment in self._segments:
            segments_by_folder[segment.folder].append(segment)
        drafts = [FolderDraft(self._branch, folder, segments_by_folder[folder]) for folder in runs_by_folder]
        # One request fetches what all of the folders will need.
        self._branch.contents(path for draft in drafts for path in draft.paths_needed_for(runs_by_folder[draft.folder]))

        files: FileChanges = {}
        added = 0
        for draft in drafts:
            added += self._add_to(draft, runs_by_folder[draft.folder])
            files |= draft.file_changes()
        if files and self._branch.tip is None:
            files["README.md"] = layout.README
        return files, added

    def _add_to(self, draft: FolderDraft, runs: dict[str, Run]) -> int:
        stored: dict[str, Run] = {}
        places: dict[str, tuple[Segment, int]] = {}
        for segment, by_line in self._runs(draft.segments_that_may_hold(runs)).items():
            for line, run in by_line.items():
                key = run.key()
                stored[key], places[key] = run, (segment, line)
        new, updated = changes(runs, stored)
        for key, run in updated.items():
            draft.update(*places[key], run)
        for key, run in new.items():
            draft.append(key, run)
        return len(new)


def _in_stored_order(segments: list[Segment]) -> list[Segment]:
    return sorted(segments, key=lambda segment: (segment.folder, segment.number))
