"""A history on a git branch, which any number of jobs can add to at once. docs/history.md describes the layout.

Each job has a folder of segments, which hold its runs, and of indexes. An index says which segment holds a run, so
that a repeat is found without reading them all.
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
from typing import NamedTuple

from ci_bench.core.errors import HistoryError
from ci_bench.core.retry import retry
from ci_bench.core.run import UNIX_EPOCH, Run, deduplicate
from ci_bench.core.text import counted
from ci_bench.history.git.branch import Branch, PushFailed
from ci_bench.history.run_lines import decode_lines, encode, updated_line
from ci_bench.history.store import History, Query, unique_by_key

# An append rewrites one segment, its folder and one index, so these keep all three short.
_RUNS_PER_SEGMENT = 100
_SEGMENTS_PER_FOLDER = 100
_INDEXES_PER_JOB = 64  # more would lengthen the list of files, which every job fetches

_NEARBY_SEGMENTS = 3
_RETRY_SECONDS = 240
_MAX_PUSHES_ON_ONE_TIP = 4  # if the tip stays the same, it is not another writer that makes them fail

_UNNAMED = "_"  # the folder of runs without a series, or without a repository
_SLUG = r"(_|(?:[a-z0-9-]+-)?[0-9a-f]{8})"
_JOB_FOLDER = re.compile(rf"runs/{_SLUG}/{_SLUG}/")
_SEGMENT = re.compile(_JOB_FOLDER.pattern + r"\d+/(\d{6,9})-(\d{8}T\d{6})Z\.jsonl")
_RENAMED_SEGMENT = re.compile(r"runs/[^/]+/[^/]+/\d+/[^./][^/]*")  # whatever its ending, but not a hidden file
_INDEX = re.compile(rb"(?:[0-9a-f]{8} [0-9]{1,9}\n)+")  # part of a run's key, and its segment's number

_STRAY_ADVICE = "bring its runs in with `ci-bench record`, and delete it"
_README = b"""# ci-bench history

ci-bench keeps the figures of agent runs on this branch, and compares each new run with them.
They are numbers and names only: no prompt, command or output.

Each `.jsonl` file under `runs/SERIES/REPOSITORY/` holds up to 100 runs, one a line.
Do not merge this branch. Deleting it is safe: the gate starts learning again.
"""


class _Segment(NamedTuple):
    """A file of runs. Its name has its newest run's date, so the latest runs are found even after an import."""

    newest: str
    number: int
    series: str
    repository: str

    @property
    def folder(self) -> str:
        return f"runs/{self.series}/{self.repository}"

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.number // _SEGMENTS_PER_FOLDER:04}/{self.number:06}-{self.newest}Z.jsonl"

    def may_hold(self, series: str | None, repository: str | None) -> bool:
        """Whether runs of this job belong here. None stands for any series or repository."""
        if series and self.series not in (_UNNAMED, _slug(series)):
            return False
        return not repository or self.repository in (_UNNAMED, _slug(repository.lower()))


_FileChanges = dict[str, bytes | None]  # by path; None deletes the file
_SegmentRuns = dict[_Segment, dict[int, Run]]  # each segment's runs, by line index


class GitHistory(History):
    def __init__(self, branch: Branch) -> None:
        super().__init__(branch.name)
        self._branch = branch
        self._is_fetched = False
        self._segments: list[_Segment] = []  # oldest first
        self._decoded: dict[tuple[_Segment, str], dict[int, Run]] = {}  # by segment and blob id

    def __exit__(self, *exception: object) -> None:
        self._branch.close()

    def _read(self, query: Query) -> list[Run]:
        """Fetches segments from the newest back, until the rest can hold none of the latest runs."""
        if not self._is_fetched:
            self._refresh()
        unread = [segment for segment in self._segments if segment.may_hold(query.series, query.repository)]
        if query.since:
            unread = [segment for segment in unread if segment.newest >= _date_stamp(query.since)]
        read: list[_Segment] = []
        batch = query.last // _RUNS_PER_SEGMENT + 2 if query.last else len(unread)
        while True:
            read, unread = read + unread[-batch:], unread[:-batch]
            records = [run for by_line in self._load_runs(_in_stored_order(read)).values() for run in by_line.values()]
            runs = query.answer(deduplicate(records))  # a copied file or a lost index can leave a run there twice
            if not unread:
                return runs
            if len(runs) == query.last and _date_stamp(runs[0].date) >= unread[-1].newest:
                return runs
            batch *= 4

    def _add(self, runs: Iterable[Run]) -> int:
        """Pushes one commit. If another writer came first, plans it again on the new tip."""
        unique, deadline = unique_by_key(runs), time.monotonic() + _RETRY_SECONDS
        tips: list[str | None] = []
        added = 0

        def plan_and_push() -> None:
            nonlocal added
            self._refresh()
            tips.append(self._branch.tip)
            files, new_runs = self._plan(unique)
            if files:  # if not, nothing is new, or the last push landed and only its reply was lost
                added = new_runs
                self._branch.push(f"Record {counted(len(unique), 'run')} [skip ci]", files)

        def pause_after(error: PushFailed, tries: int) -> float | None:
            if tips.count(tips[-1]) >= _MAX_PUSHES_ON_ONE_TIP or time.monotonic() > deadline:
                return None
            return random.uniform(0, min(15, 0.25 * 2**tries))

        retry(plan_and_push, PushFailed, pause_after)
        self._is_fetched = False
        return added

    def _refresh(self) -> None:
        self._branch.refresh()
        self._segments, strays = _segments_and_strays(self._branch.files)
        if any(path.endswith(".jsonl") for path in strays) and not self._is_our_branch():
            raise HistoryError(
                f"{self.name}: the branch holds .jsonl files, but no ci-bench history; "
                "name a new branch, and bring runs in with `ci-bench record`",
                "the branch is not a ci-bench history",
            )
        self._skip_files(strays, f"is not named as a file of runs, so it is skipped; {_STRAY_ADVICE}")
        self._is_fetched = True

    def _is_our_branch(self) -> bool:
        if any(map(_JOB_FOLDER.match, self._branch.files)):
            return True
        readme = self._branch.contents(["README.md"]).get("README.md", b"")
        return readme.splitlines()[:1] == _README.splitlines()[:1]

    def _load_runs(self, segments: list[_Segment]) -> _SegmentRuns:
        contents = self._branch.contents(segment.path for segment in segments)
        by_segment = {}
        for segment in segments:
            version = (segment, self._branch.files[segment.path])
            if version not in self._decoded:
                self._decoded[version] = self._decode(segment, contents[segment.path])
            by_segment[segment] = self._decoded[version]
        return by_segment

    def _decode(self, segment: _Segment, content: bytes) -> dict[int, Run]:
        name = f"{self.name}: {segment.path}"
        runs, problems = decode_lines((line.decode(errors="replace") for line in content.splitlines()), name)
        # An append renames the file, so a line is identified by the file's number.
        self._skip_lines(
            {
                (segment.folder, segment.number, line): f"{name}, line {line + 1}: {problem}"
                for line, problem in problems.items()
            }
        )
        if not all(segment.may_hold(run.series, run.repository) for run in runs.values()):
            problem = f"holds runs of another series or repository, whose checks miss them; {_STRAY_ADVICE}"
            self._skip_files([segment.path], problem)
        return runs

    def _plan(self, runs: dict[str, Run]) -> tuple[_FileChanges, int]:
        """Returns the files to write on the current tip, and how many of the runs are new."""
        runs_by_folder: dict[str, dict[str, Run]] = defaultdict(dict)
        for key, run in runs.items():
            runs_by_folder[f"runs/{_slug(run.series)}/{_slug(run.scope)}"][key] = run
        segments_by_folder: dict[str, list[_Segment]] = defaultdict(list)
        for segment in self._segments:
            segments_by_folder[segment.folder].append(segment)
        updates = [
            _FolderUpdate(self._branch, folder, segments_by_folder[folder], runs_to_add)
            for folder, runs_to_add in runs_by_folder.items()
        ]
        self._branch.contents(path for update in updates for path in update.paths_to_prefetch())  # in one request

        files: _FileChanges = {}
        added = 0
        for update in updates:
            added += update.apply(self._load_runs(update.segments_to_search()))
            files |= update.file_changes()
        if files and self._branch.tip is None:
            files["README.md"] = _README
        return files, added


class _FolderUpdate:
    """The changes that one push makes to one job's folder."""

    def __init__(self, branch: Branch, folder: str, segments: list[_Segment], runs: dict[str, Run]) -> None:
        """`segments` are the folder's, oldest first, and `runs` those to add to it, by key."""
        self._branch, self._folder, self._segments, self._runs = branch, folder, segments, runs
        self._index_paths = {self._index_path(key) for key in runs}
        self._last = self._segment_to_append_to()
        self._edited_lines: dict[_Segment, list[bytes]] = {}
        self._newest: dict[_Segment, str] = {}  # of the segments that gain runs
        self._indexes: dict[str, list[bytes]] = defaultdict(list)  # those to write, in pieces, by path

    def paths_to_prefetch(self) -> list[str]:
        """Returns the files that a usual append needs."""
        has_indexes = all(path in self._branch.files for path in self._index_paths)
        segments = [self._last, *self._nearest_by_date()] if has_indexes else self._segments
        return [*self._index_paths, *(segment.path for segment in segments)]

    def segments_to_search(self) -> list[_Segment]:
        """Returns the segments that may hold one of the runs. Without valid indexes, any may."""
        indexes = self._valid_indexes()
        if indexes is None:
            return self._segments
        wanted = {(self._index_path(key), key[2:10].encode()) for key in self._runs}
        numbers = {
            int(line[9:])
            for path, index in indexes.items()
            for line in index.splitlines()
            if (path, line[:8]) in wanted
        }
        nearest = self._nearest_by_date()
        return [segment for segment in self._segments if segment.number in numbers or segment in nearest]

    def apply(self, searched: _SegmentRuns) -> int:
        """Takes the content of `segments_to_search`. Returns how many of the runs are new."""
        stored_keys = self._update_stored_runs(searched)
        new = {key: run for key, run in self._runs.items() if key not in stored_keys}
        if new:
            self._start_indexes(searched)
        for key, run in new.items():
            self._append(key, run)
        return len(new)

    def file_changes(self) -> _FileChanges:
        files: _FileChanges = {path: b"".join(pieces) for path, pieces in self._indexes.items()}
        for segment, content in self._edited_lines.items():
            if segment.path in self._branch.files:  # its name changes with the date of its newest run
                files[segment.path] = None
            renamed = segment._replace(newest=self._newest.get(segment, segment.newest))
            files[renamed.path] = b"\n".join([*content, b""])
        return files

    def _segment_to_append_to(self) -> _Segment:
        number = max((segment.number for segment in self._segments), default=0)
        last = [segment for segment in self._segments if segment.number == number]
        # After a copy, two files have this number, and an append could give one of them the other's name.
        return last[0] if len(last) == 1 else self._empty_segment(number + 1)

    def _empty_segment(self, number: int) -> _Segment:
        _, series, repository = self._folder.split("/")
        return _Segment("", number, series, repository)

    def _nearest_by_date(self) -> set[_Segment]:
        """Returns the segments most likely to hold the runs, in case an index has lost whole lines.

        A segment's name has its newest run's date, so there is none for a run that has only just started.
        """
        dates = [segment.newest for segment in self._segments]
        starts = {bisect_left(dates, _date_stamp(run.date)) for run in self._runs.values()}
        return {segment for start in starts for segment in self._segments[start : start + _NEARBY_SEGMENTS]}

    def _update_stored_runs(self, searched: _SegmentRuns) -> set[str]:
        """Returns the keys of the runs that are stored already."""
        ids, found = {run.id for run in self._runs.values()}, set()
        for segment, by_line in searched.items():
            for line, stored in by_line.items():
                if stored.id not in ids or (key := stored.key()) not in self._runs:  # keys are slow to compute
                    continue
                found.add(key)
                updated = stored.updated_by(self._runs[key])
                if updated != stored:
                    lines = self._lines_to_edit(segment)
                    lines[line] = updated_line(lines[line], updated).encode()
        return found

    def _append(self, key: str, run: Run) -> None:
        if len(self._current_lines(self._last)) >= _RUNS_PER_SEGMENT:
            self._last = self._empty_segment(self._last.number + 1)
        last = self._last
        self._lines_to_edit(last).append(encode(run).encode())
        self._newest[last] = max(self._newest.get(last, last.newest), _date_stamp(run.date))
        self._add_to_index(key, last)

    def _current_lines(self, segment: _Segment) -> list[bytes]:
        if segment in self._edited_lines:
            return self._edited_lines[segment]
        return self._branch.contents([segment.path]).get(segment.path, b"").splitlines()

    def _lines_to_edit(self, segment: _Segment) -> list[bytes]:
        return self._edited_lines.setdefault(segment, self._current_lines(segment))

    def _index_path(self, key: str) -> str:
        return f"{self._folder}/index/{int(key[:2], 16) % _INDEXES_PER_JOB:02}"

    def _valid_indexes(self) -> dict[str, bytes] | None:
        """Returns the indexes that the runs belong in, or None if one is missing or malformed."""
        indexes = self._branch.contents(self._index_paths)
        return indexes if all(_INDEX.fullmatch(indexes.get(path, b"")) for path in self._index_paths) else None

    def _start_indexes(self, searched: _SegmentRuns) -> None:
        """Loads the indexes to extend. If one is invalid, rebuilds all, so that the next append can rely on them."""
        indexes = self._valid_indexes()
        if indexes is not None:
            self._indexes.update({path: [index] for path, index in indexes.items()})
            return
        for segment in _in_stored_order(searched):
            for run in searched[segment].values():
                self._add_to_index(run.key(), segment)

    def _add_to_index(self, key: str, segment: _Segment) -> None:
        self._indexes[self._index_path(key)].append(f"{key[2:10]} {segment.number}\n".encode())


def _segments_and_strays(paths: Iterable[str]) -> tuple[list[_Segment], list[str]]:
    """Returns the segments, oldest first, and the other files that may hold runs."""
    segments, strays = [], []
    for path in paths:
        found = _SEGMENT.fullmatch(path)
        segment = _Segment(found[4], int(found[3]), found[1], found[2]) if found else None
        if segment and segment.path == path:  # exactly the path that we would write
            segments.append(segment)
        elif ".jsonl" in path.lower() or _RENAMED_SEGMENT.fullmatch(path):
            strays.append(path)
    return sorted(segments), strays


def _in_stored_order(segments: Iterable[_Segment]) -> list[_Segment]:
    return sorted(segments, key=lambda segment: (segment.folder, segment.number))


@lru_cache(maxsize=1024)  # a read asks for the same names once for each segment
def _slug(name: str | None) -> str:
    """Returns a folder name that is readable, distinct, and legal on any system."""
    if not name:
        return _UNNAMED
    readable = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:40]
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:8]}".lstrip("-")


def _date_stamp(date: datetime | None) -> str:
    return (date or UNIX_EPOCH).astimezone(UTC).strftime("%Y%m%dT%H%M%S")
