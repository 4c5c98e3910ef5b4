"""The changes that one push makes to the folder of one series and repository."""

from bisect import bisect_left
from collections import defaultdict

from ci_bench.history.codec import lines
from ci_bench.history.git import index, layout
from ci_bench.history.git.branch import Branch
from ci_bench.history.git.layout import Segment
from ci_bench.model.run import Run

FileChanges = dict[str, bytes | None]  # by path; None deletes the file
SegmentRuns = dict[Segment, dict[int, Run]]  # each segment's runs, by line index
_NEAREST_SEGMENTS = 3


class FolderDraft:
    def __init__(self, branch: Branch, folder: str, segments: list[Segment], runs: dict[str, Run]) -> None:
        """`segments` are the folder's, oldest first, and `runs` those to add to it, by key."""
        self._branch, self._folder, self._segments, self._runs = branch, folder, segments, runs
        self._keys_by_index = index.keys_by_path(folder, runs)
        self._last = self._segment_to_append_to()
        self._edited_lines: dict[Segment, list[bytes]] = {}
        self._newest: dict[Segment, str] = {}  # of the segments that gain runs
        self._indexes: dict[str, list[bytes]] = defaultdict(list)  # those to write, in pieces, by path

    def _segment_to_append_to(self) -> Segment:
        number = max((segment.number for segment in self._segments), default=0)
        last = [segment for segment in self._segments if segment.number == number]
        # After a copy, two files have this number, and an append could give one of them the other's name.
        return last[0] if len(last) == 1 else self._empty_segment(number + 1)

    def _empty_segment(self, number: int) -> Segment:
        _, series, repository = self._folder.split("/")
        return Segment("", number, series, repository)

    def paths_needed(self) -> list[str]:
        """What a usual append needs, so that one request can fetch it."""
        has_indexes = all(path in self._branch.files for path in self._keys_by_index)
        segments = [self._last, *self._nearest_by_date()] if has_indexes else self._segments
        return [*self._keys_by_index, *(segment.path for segment in segments)]

    def _nearest_by_date(self) -> set[Segment]:
        """Where the runs most likely are if an index has lost lines, which its form does not show.

        A segment's name has its newest run's date, so for a run that has only just started there is none.
        """
        dates = [segment.newest for segment in self._segments]
        places = {bisect_left(dates, layout.date_stamp(run.date)) for run in self._runs.values()}
        return {segment for place in places for segment in self._segments[place : place + _NEAREST_SEGMENTS]}

    def segments_to_search(self) -> list[Segment]:
        """Those that may hold one of the runs. Without sound indexes, any may."""
        if not self._has_sound_indexes():
            return self._segments
        numbers: set[int] = set()
        for path, content in self._branch.contents(self._keys_by_index).items():
            numbers |= index.segment_numbers(content, self._keys_by_index[path])
        nearest = self._nearest_by_date()
        return [segment for segment in self._segments if segment.number in numbers or segment in nearest]

    def _has_sound_indexes(self) -> bool:
        contents = self._branch.contents(self._keys_by_index)
        return all(index.is_well_formed(contents.get(path, b"")) for path in self._keys_by_index)

    def add(self, searched: SegmentRuns) -> int:
        """`searched` is the content of `segments_to_search`. Returns how many of the runs are new."""
        stored_keys = self._update_stored_runs(searched)
        new = {key: run for key, run in self._runs.items() if key not in stored_keys}
        if new:
            self._start_indexes(searched)
        for key, run in new.items():
            self._append(key, run)
        return len(new)

    def _update_stored_runs(self, searched: SegmentRuns) -> set[str]:
        """Returns the keys of the runs that are there already."""
        ids, found = {run.id for run in self._runs.values()}, set()
        for segment, by_line in searched.items():
            for line, stored in by_line.items():
                if stored.id not in ids:  # this spares most runs the making of a key
                    continue
                key = stored.key()
                if key in self._runs:
                    found.add(key)
                    self._update(segment, line, stored, stored.updated_by(self._runs[key]))
        return found

    def _update(self, segment: Segment, line: int, stored: Run, updated: Run) -> None:
        if updated != stored:
            content = self._lines_to_edit(segment)
            content[line] = lines.updated(content[line].decode("utf-8-sig", "replace"), updated).encode()

    def _start_indexes(self, searched: SegmentRuns) -> None:
        """If one index is unsound, all are made anew, so that the next append need not search every segment."""
        if self._has_sound_indexes():
            for path, content in self._branch.contents(self._keys_by_index).items():
                self._indexes[path].append(content)
            return
        for segment in layout.in_stored_order(searched):
            for run in searched[segment].values():
                self._add_to_index(run.key(), segment)

    def _add_to_index(self, key: str, segment: Segment) -> None:
        self._indexes[index.path_of(self._folder, key)].append(index.entry(key, segment.number))

    def _append(self, key: str, run: Run) -> None:
        if len(self._lines_of(self._last)) >= layout.SEGMENT_RUNS:
            self._last = self._empty_segment(self._last.number + 1)
        last = self._last
        self._lines_to_edit(last).append(lines.encode(run).encode())
        self._newest[last] = max(self._newest.get(last, last.newest), layout.date_stamp(run.date))
        self._add_to_index(key, last)

    def _lines_of(self, segment: Segment) -> list[bytes]:
        if segment in self._edited_lines:
            return self._edited_lines[segment]
        return self._branch.contents([segment.path]).get(segment.path, b"").splitlines()

    def _lines_to_edit(self, segment: Segment) -> list[bytes]:
        return self._edited_lines.setdefault(segment, self._lines_of(segment))

    def file_changes(self) -> FileChanges:
        files: FileChanges = {path: b"".join(pieces) for path, pieces in self._indexes.items()}
        for segment, content in self._edited_lines.items():
            if segment.path in self._branch.files:  # its name changes with the date of its newest run
                files[segment.path] = None
            renamed = segment._replace(newest=self._newest.get(segment, segment.newest))
            files[renamed.path] = b"\n".join([*content, b""])
        return files
