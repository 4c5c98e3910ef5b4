"""A history on a git branch, which any number of jobs can add to at once.

The changes that one push makes to the folder of one series and repository.

An index says which segment holds a run, so that finding a repeat does not take reading them all.

Where runs lie on the data branch. docs/history.md describes the layout.
"""

import hashlib
import random
import re
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from ci_bench.core.errors import HistoryError
from ci_bench.core.run import LONG_AGO, Run, deduplicate
from ci_bench.core.text import counted
from ci_bench.history.git.branch import Branch, PushFailed
from ci_bench.history.run_lines import decode_history, encode, updated_line
from ci_bench.history.store import History, Query, unique_by_key

_INDEXES = 64  # more would lengthen the list of files, which every job fetches
_WELL_FORMED = re.compile(rb"(?:[0-9a-f]{8} [0-9]{1,9}\n)+")


def path_of(folder: str, key: str) -> str:
    return f"{folder}/index/{int(key[:2], 16) % _INDEXES:02}"


def keys_by_path(folder: str, keys: Iterable[str]) -> dict[str, set[str]]:
    by_path: dict[str, set[str]] = defaultdict(set)
    for key in keys:
        by_path[path_of(folder, key)].add(key)
    return by_path


def entry(key: str, number: int) -> bytes:
    return f"{key[2:10]} {number}\n".encode()


def is_well_formed(index: bytes) -> bool:
    return bool(_WELL_FORMED.fullmatch(index))


def segment_numbers(index: bytes, keys: set[str]) -> set[int]:
    """The segments that may hold these keys, by a well-formed index. It has only a part of each key."""
    wanted = {key[2:10].encode() for key in keys}
    return {int(line[9:]) for line in index.splitlines() if line[:8] in wanted}


# An append rewrites one segment, its folder and one index, so these keep all three short.
SEGMENT_RUNS = 100
_SEGMENTS_A_FOLDER = 100
_UNNAMED = "_"  # the folder of runs without a series, or without a repository
README = b"""# ci-bench history

ci-bench keeps the figures of agent runs on this branch, and compares each new run with them.
They are numbers and names only: no prompt, command or output.

Each `.jsonl` file under `runs/SERIES/REPOSITORY/` holds up to 100 runs, one a line.
Do not merge this branch. Deleting it is safe: the gate starts learning again.
"""
_SLUG = r"(_|(?:[a-z0-9-]+-)?[0-9a-f]{8})"
_FOLDER = rf"runs/{_SLUG}/{_SLUG}/"
_SEGMENT = re.compile(_FOLDER + r"\d+/(\d{6,9})-(\d{8}T\d{6})Z\.jsonl")
_RENAMED_SEGMENT = re.compile(r"runs/[^/]+/[^/]+/\d+/[^./][^/]*")  # whatever its ending, but not a hidden file


@lru_cache(maxsize=1024)  # a read asks for the same names once for each segment
def slug(name: str | None) -> str:
    """A folder name that is readable, distinct, and legal on any system."""
    if not name:
        return _UNNAMED
    readable = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:40]
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:8]}".lstrip("-")


def folder_of(run: Run) -> str:
    return f"runs/{slug(run.series)}/{slug(run.scope)}"


class Segment(NamedTuple):
    """A file of runs. Its name has its newest run's date, so the latest runs are found even after an import."""

    newest: str
    number: int
    series: str
    repository: str

    @property
    def folder(self) -> str:
        return f"runs/{self.series}/{self.repository}"

    def may_hold(self, series: str | None, repository: str | None) -> bool:
        """None stands for any series or repository."""
        if series and self.series not in (_UNNAMED, slug(series)):
            return False
        return not repository or self.repository in (_UNNAMED, slug(repository.lower()))

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.number // _SEGMENTS_A_FOLDER:04}/{self.number:06}-{self.newest}Z.jsonl"


def date_stamp(date: datetime | None) -> str:
    return (date or LONG_AGO).astimezone(UTC).strftime("%Y%m%dT%H%M%S")


def _segment_at(path: str) -> Segment | None:
    """None unless the path is exactly one that we would write."""
    found = _SEGMENT.fullmatch(path)
    if not found:
        return None
    segment = Segment(found[4], int(found[3]), found[1], found[2])
    return segment if segment.path == path else None


def segments_and_strays(paths: Iterable[str]) -> tuple[list[Segment], list[str]]:
    """The segments, oldest first, and the other files that may hold runs."""
    segments, strays = [], []
    for path in paths:
        segment = _segment_at(path)
        if segment:
            segments.append(segment)
        elif ".jsonl" in path.lower() or _RENAMED_SEGMENT.fullmatch(path):
            strays.append(path)
    return sorted(segments), strays


def is_in_a_folder_of_ours(path: str) -> bool:
    return bool(re.match(_FOLDER, path))


def in_stored_order(segments: Iterable[Segment]) -> list[Segment]:
    return sorted(segments, key=lambda segment: (segment.folder, segment.number))


FileChanges = dict[str, bytes | None]  # by path; None deletes the file
SegmentRuns = dict[Segment, dict[int, Run]]  # each segment's runs, by line index
_NEAREST_SEGMENTS = 3


class FolderDraft:
    def __init__(self, branch: Branch, folder: str, segments: list[Segment], runs: dict[str, Run]) -> None:
        """`segments` are the folder's, oldest first, and `runs` those to add to it, by key."""
        self._branch, self._folder, self._segments, self._runs = branch, folder, segments, runs
        self._keys_by_index = keys_by_path(folder, runs)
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
        places = {bisect_left(dates, date_stamp(run.date)) for run in self._runs.values()}
        return {segment for place in places for segment in self._segments[place : place + _NEAREST_SEGMENTS]}

    def segments_to_search(self) -> list[Segment]:
        """Those that may hold one of the runs. Without sound indexes, any may."""
        if not self._has_sound_indexes():
            return self._segments
        numbers: set[int] = set()
        for path, content in self._branch.contents(self._keys_by_index).items():
            numbers |= segment_numbers(content, self._keys_by_index[path])
        nearest = self._nearest_by_date()
        return [segment for segment in self._segments if segment.number in numbers or segment in nearest]

    def _has_sound_indexes(self) -> bool:
        contents = self._branch.contents(self._keys_by_index)
        return all(is_well_formed(contents.get(path, b"")) for path in self._keys_by_index)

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
            content[line] = updated_line(content[line], updated).encode()

    def _start_indexes(self, searched: SegmentRuns) -> None:
        """If one index is unsound, all are made anew, so that the next append need not search every segment."""
        if self._has_sound_indexes():
            for path, content in self._branch.contents(self._keys_by_index).items():
                self._indexes[path].append(content)
            return
        for segment in in_stored_order(searched):
            for run in searched[segment].values():
                self._add_to_index(run.key(), segment)

    def _add_to_index(self, key: str, segment: Segment) -> None:
        self._indexes[path_of(self._folder, key)].append(entry(key, segment.number))

    def _append(self, key: str, run: Run) -> None:
        if len(self._lines_of(self._last)) >= SEGMENT_RUNS:
            self._last = self._empty_segment(self._last.number + 1)
        last = self._last
        self._lines_to_edit(last).append(encode(run).encode())
        self._newest[last] = max(self._newest.get(last, last.newest), date_stamp(run.date))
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


_PATIENCE_SECONDS = 240
_TRIES_WITHOUT_A_RIVAL = 4
_STRAY_ADVICE = "bring its runs in with `ci-bench record`, and delete it"


class GitHistory(History):
    def __init__(self, branch: Branch) -> None:
        self.name, self._branch = branch.name, branch
        self._fetched = False
        self._parsed: dict[tuple[Segment, str], dict[int, Run]] = {}

    def __exit__(self, *exception: object) -> None:
        self._branch.close()

    def _read(self, query: Query) -> list[Run]:
        """Fetches files from the newest on, until the others can hold none of the latest runs."""
        if not self._fetched:
            self._refresh()
        unread = [segment for segment in self._segments if segment.may_hold(query.series, query.repository)]
        if query.since:
            unread = [segment for segment in unread if segment.newest >= date_stamp(query.since)]
        read: list[Segment] = []
        batch = query.last // SEGMENT_RUNS + 2 if query.last else len(unread)
        while True:
            read, unread = read + unread[-batch:], unread[:-batch]
            runs = query.answer(_all_runs(self._runs(in_stored_order(read))))
            if not unread:
                return runs
            if len(runs) == query.last and date_stamp(runs[0].date) >= unread[-1].newest:
                return runs
            batch *= 4

    def _add(self, runs: Iterable[Run]) -> int:
        """A push that loses a race is planned again on the new tip."""
        unique, deadline = unique_by_key(runs), time.monotonic() + _PATIENCE_SECONDS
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
        self._segments, strays = segments_and_strays(self._branch.files)
        if any(path.endswith(".jsonl") for path in strays) and not self._is_our_branch():
            raise HistoryError(
                f"{self.name}: the branch holds .jsonl files, but no ci-bench history; "
                "name a new branch, and bring runs in with `ci-bench record`",
                "the branch is not a ci-bench history",
            )
        self._skip_log.add_files(strays, f"is not named as a file of runs, so it is skipped; {_STRAY_ADVICE}")
        self._fetched = True

    def _is_our_branch(self) -> bool:
        if any(map(is_in_a_folder_of_ours, self._branch.files)):
            return True
        readme = self._branch.contents(["README.md"]).get("README.md", b"")
        return readme.splitlines()[:1] == README.splitlines()[:1]

    def _runs(self, segments: list[Segment]) -> SegmentRuns:
        contents = self._branch.contents(segment.path for segment in segments)
        by_segment = {}
        for segment in segments:
            version = (segment, self._branch.files[segment.path])
            if version not in self._parsed:
                self._parsed[version] = self._decode(segment, contents[segment.path])
            by_segment[segment] = self._parsed[version]
        return by_segment

    def _decode(self, segment: Segment, content: bytes) -> dict[int, Run]:
        name = f"{self.name}: {segment.path}"
        text = [line.decode(errors="replace") for line in content.splitlines()]
        runs, problems = decode_history(text, name)
        # An append renames the file, so a line is known by the file's number.
        self._skip_log.add_lines(
            {
                (segment.folder, segment.number, line): f"{name}, line {line + 1}: {problem}"
                for line, problem in problems.items()
            }
        )
        if not all(segment.may_hold(run.series, run.repository) for run in runs.values()):
            problem = f"holds runs of another series or repository, whose checks miss them; {_STRAY_ADVICE}"
            self._skip_log.add_files([segment.path], problem)
        return runs

    def _plan(self, runs: dict[str, Run]) -> tuple[FileChanges, int]:
        """The files to write on the present tip, and how many of the runs are new."""
        runs_by_folder: dict[str, dict[str, Run]] = defaultdict(dict)
        for key, run in runs.items():
            runs_by_folder[folder_of(run)][key] = run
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
            files["README.md"] = README
        return files, added


def _all_runs(by_segment: SegmentRuns) -> list[Run]:
    """A run is there twice if a file was copied, or if release 1.0.0 missed it for want of an index."""
    return deduplicate([run for by_line in by_segment.values() for run in by_line.values()])
