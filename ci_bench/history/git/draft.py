"""The changes that one push makes to the folder of one series and repository."""

from collections import defaultdict
from collections.abc import Iterable

from ci_bench.history.codec import lines
from ci_bench.history.git import layout
from ci_bench.history.git.branch import Branch
from ci_bench.history.git.layout import Segment
from ci_bench.model.run import Run

FileChanges = dict[str, bytes | None]  # by path; None deletes the file


class FolderDraft:
    def __init__(self, branch: Branch, folder: str, segments: list[Segment]) -> None:
        self.folder, self._branch = folder, branch
        self._segments = {segment.number: segment for segment in segments}
        self._last_number = max(self._segments, default=1)
        self._newest = {segment.number: segment.newest for segment in segments}
        self._edited_lines: dict[int, list[bytes]] = {}  # by segment number
        self._index_additions: dict[str, list[bytes]] = defaultdict(list)  # by path

    def paths_needed_for(self, keys: Iterable[str]) -> list[str]:
        """The indexes of these keys, and the segment that new runs go into."""
        paths = list(self._by_index(keys))
        if self._segments:
            paths.append(self._segments[self._last_number].path)
        return paths

    def segments_that_may_hold(self, keys: Iterable[str]) -> list[Segment]:
        by_index = self._by_index(keys)
        numbers: set[int] = set()
        for path, index in self._branch.contents(by_index).items():
            numbers |= layout.indexed_segments(index, by_index[path])
        return [self._segments[number] for number in numbers if number in self._segments]

    def update(self, segment: Segment, line: int, run: Run) -> None:
        stored = self._lines_of(segment.number)
        stored[line] = lines.updated(stored[line].decode("utf-8-sig", "replace"), run).encode()

    def append(self, key: str, run: Run) -> None:
        if len(self._lines_of(self._last_number)) >= layout.SEGMENT_RUNS:
            self._last_number += 1
        number = self._last_number
        self._lines_of(number).append(lines.encode(run).encode())
        self._newest[number] = max(self._newest.get(number, ""), layout.date_stamp(run.date))
        self._index_additions[layout.index_path(self.folder, key)].append(layout.index_entry(key, number))

    def file_changes(self) -> FileChanges:
        files: FileChanges = {}
        _, series, repository = self.folder.split("/")
        for number, content in self._edited_lines.items():
            if number in self._segments:  # its name changes with the date of its newest run
                files[self._segments[number].path] = None
            files[Segment(self._newest[number], number, series, repository).path] = b"\n".join([*content, b""])
        indexes = self._branch.contents(self._index_additions)
        for path, additions in self._index_additions.items():
            files[path] = indexes.get(path, b"") + b"".join(additions)
        return files

    def _by_index(self, keys: Iterable[str]) -> dict[str, set[str]]:
        by_index: dict[str, set[str]] = defaultdict(set)
        for key in keys:
            by_index[layout.index_path(self.folder, key)].add(key)
        return by_index

    def _lines_of(self, number: int) -> list[bytes]:
        if number not in self._edited_lines:
            self._edited_lines[number] = []
            if number in self._segments:
                path = self._segments[number].path
                self._edited_lines[number] = self._branch.contents([path])[path].splitlines()
        return self._edited_lines[number]
