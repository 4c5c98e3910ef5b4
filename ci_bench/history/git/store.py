"""A history on a git branch, which any number of jobs can add to at once."""

import random
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import count

from ci_bench.errors import HistoryError
from ci_bench.history.codec import lines
from ci_bench.history.damage import Damage
from ci_bench.history.git import layout
from ci_bench.history.git.branch import Branch, PushFailed
from ci_bench.history.git.draft import FileChanges, FolderDraft, SegmentRuns
from ci_bench.history.git.layout import Segment
from ci_bench.history.protocol import History, Query, Skipped, by_key
from ci_bench.model.run import Run, oldest_first, once_each
from ci_bench.text.phrases import counted

_PATIENCE_SECONDS = 240
_TRIES_WITHOUT_A_RIVAL = 4
_STRAY_ADVICE = "bring its runs in with `ci-bench record`, and delete it"


class GitHistory(History):
    def __init__(self, branch: Branch) -> None:
        self.name, self._branch = branch.name, branch
        self._fetched = False
        self._parsed: dict[tuple[Segment, str, bool], dict[int, Run]] = {}
        self._damage = Damage(self.name)

    def __exit__(self, *exception: object) -> None:
        self._branch.close()

    def read(self, query: Query) -> list[Run]:
        """Fetches files from the newest on, until the others can hold none of the latest runs."""
        if not self._fetched:
            self._refresh()
        unread = [segment for segment in self._segments if segment.may_hold(query.series, query.repository)]
        if query.since:
            unread = [segment for segment in unread if segment.newest >= layout.date_stamp(query.since)]
        read: list[Segment] = []
        batch = query.last // layout.SEGMENT_RUNS + 2 if query.last else len(unread)
        while True:
            read, unread = read + unread[-batch:], unread[:-batch]
            runs = query.answer(_all_runs(self._runs(layout.in_stored_order(read))))
            if not unread:
                return runs
            if len(runs) == query.last and layout.date_stamp(runs[0].date) >= unread[-1].newest:
                return runs
            batch *= 4

    def read_whole(self) -> list[Run]:
        self._refresh()
        return oldest_first(_all_runs(self._runs(layout.in_stored_order(self._segments), keep_later_fields=True)))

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

    def skipped(self) -> Skipped:
        return self._damage.skipped()

    def _refresh(self) -> None:
        self._branch.refresh()
        self._segments, strays = layout.segments_and_strays(self._branch.files)
        if any(path.endswith(".jsonl") for path in strays) and not self._is_our_branch():
            raise HistoryError(
                f"{self.name}: the branch holds .jsonl files, but no ci-bench history; "
                "name a new branch, and bring runs in with `ci-bench record`",
                "the branch is not a ci-bench history",
            )
        self._damage.note_files(strays, f"is not named as a file of runs, so it is skipped; {_STRAY_ADVICE}")
        self._fetched = True

    def _is_our_branch(self) -> bool:
        if any(map(layout.is_in_a_folder_of_ours, self._branch.files)):
            return True
        readme = self._branch.contents(["README.md"]).get("README.md", b"")
        return readme.splitlines()[:1] == layout.README.splitlines()[:1]

    def _runs(self, segments: list[Segment], *, keep_later_fields: bool = False) -> SegmentRuns:
        contents = self._branch.contents(segment.path for segment in segments)
        by_segment = {}
        for segment in segments:
            version = (segment, self._branch.files[segment.path], keep_later_fields)
            if version not in self._parsed:
                self._parsed[version] = self._decode(segment, contents[segment.path], keep_later_fields)
            by_segment[segment] = self._parsed[version]
        return by_segment

    def _decode(self, segment: Segment, content: bytes, keep_later_fields: bool) -> dict[int, Run]:
        name = f"{self.name}: {segment.path}"
        text = [line.decode(errors="replace") for line in content.splitlines()]
        runs, problems = lines.decode_history(text, name, keep_later_fields=keep_later_fields)
        # An append renames the file, so a line is known by the file's number.
        self._damage.note_lines(
            {
                (segment.folder, segment.number, line): f"{name}, line {line + 1}: {problem}"
                for line, problem in problems.items()
            }
        )
        if not all(segment.may_hold(run.series, run.repository) for run in runs.values()):
            problem = f"holds runs of another series or repository, whose checks miss them; {_STRAY_ADVICE}"
            self._damage.note_files([segment.path], problem)
        return runs

    def _plan(self, runs: dict[str, Run]) -> tuple[FileChanges, int]:
        """The files to write on the present tip, and how many of the runs are new."""
        runs_by_folder: dict[str, dict[str, Run]] = defaultdict(dict)
        for key, run in runs.items():
            runs_by_folder[layout.folder_of(run)][key] = run
        segments_by_folder: dict[str, list[Segment]] = defaultdict(list)
        for segment in self._segments:
            segments_by_folder[segment.folder].append(segment)
        drafts = [
            FolderDraft(self._branch, folder, segments_by_folder[folder], runs_to_add)
            for folder, runs_to_add in runs_by_folder.items()
        ]
        self._branch.contents(path for draft in drafts for path in draft.paths_needed())  # in one request

        files: FileChanges = {}
        added = 0
        for draft in drafts:
            added += draft.add(self._runs(draft.segments_to_search()))
            files |= draft.file_changes()
        if files and self._branch.tip is None:
            files["README.md"] = layout.README
        return files, added


def _all_runs(by_segment: SegmentRuns) -> list[Run]:
    """A run is there twice if a file was copied, or if release 1.0.0 missed it for want of an index."""
    return once_each([run for by_line in by_segment.values() for run in by_line.values()])
