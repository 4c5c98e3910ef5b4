"""A history on a git branch, which any number of jobs can add to at once. docs/history.md describes the layout.

Each job has a folder of segments, which hold its runs. The index says which segments hold an id, in any job, so that
a run's earlier records are found without reading them all.
"""

import hashlib
import random
import re
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from ci_bench.core.errors import HistoryError
from ci_bench.core.retry import retry
from ci_bench.core.run import UNIX_EPOCH, Run
from ci_bench.core.text import counted
from ci_bench.history.git.branch import Branch, PushFailed
from ci_bench.history.ledger import tidy, unique_runs
from ci_bench.history.run_lines import decode_lines, encode, updated_line
from ci_bench.history.store import Added, History, Planner, Query

# An append rewrites one segment, its folder and one index, so these keep all three short.
_RUNS_PER_SEGMENT = 100
_SEGMENTS_PER_FOLDER = 100
_INDEX_FILES = 256

_SEGMENTS_PER_READ = 200
_RETRY_SECONDS = 240
_MAX_PUSHES_ON_ONE_TIP = 4  # if the tip stays the same, it is not another writer that makes them fail

_UNNAMED = "_"  # the folder of runs without a job name, or without a repository
_SLUG = r"(_|(?:[a-z0-9-]+-)?[0-9a-f]{8})"
_JOB_FOLDER = re.compile(rf"runs/{_SLUG}/{_SLUG}/")
_SEGMENT = re.compile(_JOB_FOLDER.pattern + r"\d+/(\d{6,9})-(\d{8}T\d{6})Z\.jsonl")
_RENAMED_SEGMENT = re.compile(r"runs/[^/]+/[^/]+/\d+/[^./][^/]*")  # whatever its ending, but not a hidden file
_VERSION_1_INDEX = re.compile(_JOB_FOLDER.pattern + r"index/\d\d")

_STRAY_ADVICE = "add its runs with `ci-bench record`, then delete it"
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

    @property
    def index_name(self) -> bytes:
        """Stays the same when an append renames the file. Two segments that share it are both searched."""
        return f"{self.series[-4:]}{self.repository[-4:]}-{self.number}".encode()

    def may_hold(self, series: str | None, repository: str | None) -> bool:
        """Whether runs of this job belong here. None stands for any job or repository."""
        if series and self.series not in (_UNNAMED, _slug(series)):
            return False
        return not repository or self.repository in (_UNNAMED, _slug(repository.lower()))


class _StoredRecord(NamedTuple):
    segment: _Segment
    line: int
    run: Run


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
        if query.id and (indexed := _find_in_index(self._branch, unread, [query.id])) is not None:
            unread = indexed
        if query.since:
            unread = [segment for segment in unread if segment.newest >= _date_stamp(query.since)]
        read: list[_Segment] = []
        batch = query.last // _RUNS_PER_SEGMENT + 2 if query.last else len(unread)
        while True:
            read, unread = read + unread[-batch:], unread[:-batch]
            records = [run for by_line in self._load_runs(_in_stored_order(read)).values() for run in by_line.values()]
            runs = query.answer(unique_runs(records))
            if not unread:
                return runs
            if len(runs) == query.last and _date_stamp(runs[0].date) >= unread[-1].newest:
                return runs
            batch *= 4

    def records(self) -> Iterator[Run]:
        if not self._is_fetched:
            self._refresh()
        segments = _in_stored_order(self._segments)
        self._branch.fetch(segment.path for segment in segments)
        for start in range(0, len(segments), _SEGMENTS_PER_READ):
            batch = segments[start : start + _SEGMENTS_PER_READ]
            contents = self._branch.contents((segment.path for segment in batch), keep=False)
            for segment in batch:
                yield from self._decode(segment, contents[segment.path]).values()

    def owns_unnamed_runs(self, repository: str) -> bool:
        if not self._is_fetched:
            self._refresh()
        return all(segment.may_hold(None, repository) for segment in self._segments)

    def _add(self, runs: Iterable[Run], planner: Planner) -> Added:
        """Pushes one commit. If another writer came first, plans it again on the new tip."""
        incoming, deadline = list(runs), time.monotonic() + _RETRY_SECONDS
        tips: list[str | None] = []
        added = Added()

        def plan_and_push() -> None:
            nonlocal added
            self._refresh()
            tips.append(self._branch.tip)
            commit = _Commit(self._branch, self._segments, self._load_runs)
            planned = commit.plan(incoming, planner)
            if planned is not None:  # if not, nothing is new, or the last push landed and only its reply was lost
                added = planned
                self._branch.push(f"Record {counted(len(incoming), 'run')} [skip ci]", commit.file_changes())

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
                "name a new branch, and add the runs to it with `ci-bench record`",
                "the branch is not a ci-bench history",
            )
        self._skip_files(strays, f"does not have the name of a history file, so it is skipped; {_STRAY_ADVICE}")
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
            problem = f"holds runs of another job or repository, where checks do not look for them; {_STRAY_ADVICE}"
            self._skip_files([segment.path], problem)
        return runs


class _Commit:
    """The changes that one push makes.

    Without a valid index, it reads every segment, applies the ledger to all records, and writes the index anew. That
    is also how a branch of version 1, which has an index in each job's folder, is migrated.
    """

    def __init__(
        self, branch: Branch, segments: list[_Segment], load: Callable[[list[_Segment]], _SegmentRuns]
    ) -> None:
        self._branch, self._segments, self._load = branch, segments, load
        self._by_folder: dict[str, list[_Segment]] = defaultdict(list)
        for segment in segments:
            self._by_folder[segment.folder].append(segment)
        self._last: dict[str, _Segment] = {}  # by folder, the segment to append to
        self._edited_lines: dict[_Segment, list[bytes]] = {}  # a removed line is empty, so the others keep their index
        self._newest: dict[_Segment, str] = {}  # of the segments that gain runs
        self._index: dict[str, list[bytes]] = {}  # the files to write, in pieces, by path

    def plan(self, incoming: list[Run], planner: Planner) -> Added | None:
        """Returns None if the runs change nothing."""
        by_id = planner.group(incoming)
        last_segments = [self._segment_to_append_to(folder) for folder in set(map(_folder_of, incoming))]
        found = _find_in_index(self._branch, self._segments, by_id, last_segments)
        records = self._rebuild_index() if found is None else _list_records(self._load(found))
        stored: dict[str, list[_StoredRecord]] = defaultdict(list)
        for record in records:
            if record.run.id in by_id:
                stored[record.run.id].append(record)

        added, has_changes = Added(), False
        for id, runs in by_id.items():
            changes = planner.plan([record.run for record in stored[id]], runs)
            for index, run in changes.edits.items():
                self._edit(stored[id][index], run)
            for run in changes.added:
                self._append(run)
            added, has_changes = added.plus(changes), has_changes or bool(changes.edits or changes.added)
        return added if has_changes else None

    def file_changes(self) -> _FileChanges:
        files: _FileChanges = dict.fromkeys(filter(_VERSION_1_INDEX.fullmatch, self._branch.files))
        files |= {path: _with_checksum(b"".join(dict.fromkeys(lines))) for path, lines in self._index.items()}
        for segment, lines in self._edited_lines.items():
            if segment.path in self._branch.files:  # its name changes with the date of its newest run
                files[segment.path] = None
            if any(lines):
                renamed = segment._replace(newest=self._newest.get(segment, segment.newest))
                files[renamed.path] = b"\n".join([*filter(None, lines), b""])
        if self._branch.tip is None:
            files["README.md"] = _README
        return files

    def _rebuild_index(self) -> list[_StoredRecord]:
        """Returns the records that count."""
        self._index = {f"index/{number:02x}": [] for number in range(_INDEX_FILES)}
        records = _list_records(self._load(self._segments))
        edits = tidy([record.run for record in records])
        kept = []
        for position, record in enumerate(records):
            edited = self._edit(record, edits[position]) if position in edits else record
            if edited:
                kept.append(edited)
                self._add_to_index(edited.run, edited.segment)
        return kept

    def _edit(self, record: _StoredRecord, run: Run | None) -> _StoredRecord | None:
        lines = self._lines_to_edit(record.segment)
        line, lines[record.line] = lines[record.line], b""
        if run is None:
            return None
        line = updated_line(line, run).encode()
        if (_folder_of(run), run.last_date) != (_folder_of(record.run), record.run.last_date):
            return self._append(run, line)
        lines[record.line] = line
        return record._replace(run=run)

    def _append(self, run: Run, line: bytes | None = None) -> _StoredRecord:
        last = self._segment_to_append_to(_folder_of(run))
        if len(self._current_lines(last)) >= _RUNS_PER_SEGMENT:
            last = self._last[last.folder] = last._replace(newest="", number=last.number + 1)
        lines = self._lines_to_edit(last)
        lines.append(line or encode(run).encode())
        self._newest[last] = max(self._newest.get(last, last.newest), _date_stamp(run.last_date))
        self._add_to_index(run, last)
        return _StoredRecord(last, len(lines) - 1, run)

    def _segment_to_append_to(self, folder: str) -> _Segment:
        if folder not in self._last:
            number = max((segment.number for segment in self._by_folder[folder]), default=0)
            last = [segment for segment in self._by_folder[folder] if segment.number == number]
            # After a copy, two files have this number, and an append could give one of them the other's name.
            self._last[folder] = last[0] if len(last) == 1 else _Segment("", number + 1, *folder.split("/")[1:])
        return self._last[folder]

    def _current_lines(self, segment: _Segment) -> list[bytes]:
        if segment in self._edited_lines:
            return self._edited_lines[segment]
        return self._branch.contents([segment.path]).get(segment.path, b"").splitlines()

    def _lines_to_edit(self, segment: _Segment) -> list[bytes]:
        return self._edited_lines.setdefault(segment, self._current_lines(segment))

    def _add_to_index(self, run: Run, segment: _Segment) -> None:
        path, digits = _index_key(run.id)
        if path not in self._index:
            self._index[path] = self._branch.contents([path])[path].splitlines(keepends=True)[1:]
        self._index[path].append(b"%s %s\n" % (digits, segment.index_name))


def _find_in_index(
    branch: Branch, segments: list[_Segment], ids: Iterable[str], also: Collection[_Segment] = ()
) -> list[_Segment] | None:
    """Returns the segments that may hold one of the ids, and those in `also`. None if the index is not valid."""
    wanted = set(map(_index_key, ids))
    paths = {path for path, _ in wanted}
    if not paths <= branch.files.keys() or any(map(_VERSION_1_INDEX.fullmatch, branch.files)):
        return None
    contents = branch.contents([*paths, *(segment.path for segment in also)])  # in one request
    if not all(contents[path] == _with_checksum(contents[path].partition(b"\n")[2]) for path in paths):
        return None
    names = {line[9:] for path in paths for line in contents[path].splitlines() if (path, line[:8]) in wanted}
    return [segment for segment in segments if segment.index_name in names or segment in also]


def _list_records(by_segment: _SegmentRuns) -> list[_StoredRecord]:
    return [
        _StoredRecord(segment, line, run)
        for segment in _in_stored_order(by_segment)
        for line, run in by_segment[segment].items()
    ]


def _folder_of(run: Run) -> str:
    return f"runs/{_slug(run.series)}/{_slug(run.scope)}"


def _with_checksum(index: bytes) -> bytes:
    """An index that has been edited or cut could hide a record, so its first line vouches for the rest."""
    return b"%08x\n%s" % (zlib.crc32(index), index)


def _index_key(id: str) -> tuple[str, bytes]:
    """Returns the index file for an id, and the digits that start its lines there."""
    digest = hashlib.sha256(id.encode()).hexdigest()
    return f"index/{digest[:2]}", digest[2:10].encode()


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
