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
        if not self._fetched:
            self._refresh()
        unread = [
            segment
            for segment in self._segments
            if (not query.series or segment.series in ("_", layout.slug(query.series)))
            and (not query.repository or segment.repository in ("_", layout.slug(query.repository.lower())))
        ]
        read: list[Segment] = []
        batch = query.last // layout.SEGMENT_RUNS + 2 if query.last else len(unread)
        while True:
            read, unread = read + unread[-batch:], unread[:-batch]
            runs = query.answer(run for held in self._runs(_in_stored_order(read)).values() for run in held.values())
            if not unread or (len(runs) == query.last and layout.stamp(runs[0].date) >= unread[-1].newest):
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
        unique, deadline = by_key(runs), time.monotonic() + _PATIENCE_SECONDS
        added = stalled = 0
        self._refresh()
        for attempt in count():
            files, new = self._plan(unique)
            if not files:  # after a failure: the push landed, and only its reply was lost
                break
            tip, added = self._branch.tip, new
            try:
                self._branch.push(f"Record {counted(len(unique), 'run')}", files)
                break
            except PushFailed:
                if stalled >= _TRIES_WITHOUT_A_RIVAL - 1 or time.monotonic() > deadline:
                    raise
            time.sleep(random.uniform(0, min(15, 0.5 * 2**attempt)))
            self._refresh()
            stalled = stalled + 1 if self._branch.tip == tip else 0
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
        contents, blobs = self._branch.contents(segment.path for segment in segments), self._branch.files
        for path, content in contents.items():
            if blobs[path] not in self._parsed:
                self._parsed[blobs[path]] = self._decode(path, content)
        return {segment: self._parsed[blobs[segment.path]] for segment in segments}

    def _decode(self, path: str, content: bytes, *, keep_later_fields: bool = False) -> dict[int, Run]:
        text = (line.decode(errors="replace") for line in content.splitlines())
        return lines.decode_history(text, f"{self.name}: {path}", keep_later_fields=keep_later_fields)

    def _plan(self, runs: dict[str, Run]) -> tuple[dict[str, bytes | None], int]:
        """The files to write on the present tip, and how many runs are new."""
        folders: dict[str, dict[str, Run]] = defaultdict(dict)
        for key, run in runs.items():
            folders[layout.folder_of(run)][key] = run
        numbered: dict[str, dict[int, Segment]] = defaultdict(dict)
        for segment in self._segments:
            numbered[segment.folder][segment.number] = segment
        indexes = {layout.index_path(folder, key) for folder, held in folders.items() for key in held}
        tails = [numbered[folder][max(numbered[folder])].path for folder in folders if numbered[folder]]
        self._branch.contents([*indexes, *tails])  # one request for all folders

        files: dict[str, bytes | None] = {}
        added = sum(self._plan_folder(folder, held, numbered[folder], files) for folder, held in folders.items())
        if files and self._branch.tip is None:
            files["README.md"] = layout.README
        return files, added

    def _plan_folder(
        self, folder: str, runs: dict[str, Run], segments: dict[int, Segment], files: dict[str, bytes | None]
    ) -> int:
        indexes = self._branch.contents({layout.index_path(folder, key) for key in runs})
        suspects = {
            number
            for path, index in indexes.items()
            for number in layout.indexed_segments(
                index, {key for key in runs if layout.index_path(folder, key) == path}
            )
        }
        held = self._runs([segments[number] for number in suspects if number in segments])
        places = {run.key(): (segment, line) for segment, found in held.items() for line, run in found.items()}
        new, updated = changes(runs, {key: held[segment][line] for key, (segment, line) in places.items()})

        drafts: dict[int, list[bytes]] = {}

        def draft(number: int) -> list[bytes]:
            if number not in drafts:
                paths = [segments[number].path] if number in segments else []
                drafts[number] = b"".join(self._branch.contents(paths).values()).splitlines()
            return drafts[number]

        for key, run in updated.items():
            segment, line = places[key]
            draft(segment.number)[line] = lines.updated(
                draft(segment.number)[line].decode("utf-8-sig", "replace"), run
            ).encode()
        number = max(segments, default=1)
        newest = {number: segment.newest for number, segment in segments.items()}
        entries: dict[str, list[bytes]] = defaultdict(list)
        for key, run in new.items():
            number += len(draft(number)) >= layout.SEGMENT_RUNS
            draft(number).append(lines.encode(run).encode())
            newest[number] = max(newest.get(number, ""), layout.stamp(run.date))
            entries[layout.index_path(folder, key)].append(layout.index_entry(key, number))

        for number, content in drafts.items():
            if number in segments:
                files[segments[number].path] = None
            files[Segment(newest[number], number, *folder.split("/")[1:]).path] = b"\n".join([*content, b""])
        files |= {path: b"".join([indexes.get(path, b""), *added]) for path, added in entries.items()}
        return len(new)


def _in_stored_order(segments: list[Segment]) -> list[Segment]:
    return sorted(segments, key=lambda segment: (segment.folder, segment.number))
