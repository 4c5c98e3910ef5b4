"""The `History` interface, its queries, and what its stores share."""

import errno
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from datetime import datetime
from functools import cache
from typing import NamedTuple, Self

from ci_bench.core.errors import HistoryError
from ci_bench.core.place import looks_truncated, series_name, stored_series_name
from ci_bench.core.progress import Progress, no_progress
from ci_bench.core.run import UNIX_EPOCH, Run, oldest_first
from ci_bench.core.text import clean, clean_name
from ci_bench.history.ledger import Changes, plan_changes, rename_series, unique_runs
from ci_bench.history.run_lines import encode, warn_of_skipped_lines
from ci_bench.history.sums import DailySums, SampleQuery, SumsQuery, sum_runs

log = logging.getLogger(__name__)

EarlierNames = Callable[[str], Sequence[str]]

_MAX_FILE_WARNINGS = 10
_MAX_RECORDS_IN_MEMORY = 60_000
_OS_ERROR_CAUSES = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "the disk is full",
    errno.EFBIG: "a file has reached the system's size limit",
    errno.EROFS: "the disk is read-only",
    errno.EACCES: "the file system denies access",
    errno.EPERM: "the file system denies access",
    errno.ENOENT: "a file or a folder is missing",
    errno.EISDIR: "a folder stands where a file should be",
    errno.ENOTDIR: "a file stands where a folder should be",
    errno.EEXIST: "a file stands where a folder should be",
}


class Query(NamedTuple):
    """Which runs to read. A field that is None matches every run.

    A run without a job name matches every job, and a run without a repository every repository.
    """

    series: str | None = None
    repository: str | None = None
    id: str | None = None
    last: int | None = None
    since: datetime | None = None  # runs that spent from then on, which leaves out the undated ones
    fields: tuple[tuple[str, object], ...] = ()  # other Run fields, each with the value that it must have
    aliases: tuple[str, ...] = ()  # the job's earlier names; `History.read` renames their runs to `series`

    def matches_job(self, series: str | None, repository: str | None) -> bool:
        if self.series is not None and series not in (None, self.series):
            return False
        return not (self.repository and repository) or repository.lower() == self.repository.lower()

    def matches_fields(self, run: Run) -> bool:
        return all(getattr(run, name) == value for name, value in self.fields)

    def answer(self, runs: Iterable[Run]) -> list[Run]:
        """Returns the last of the runs that match, oldest first."""
        matching = oldest_first(
            run
            for run in runs
            if self.matches_job(run.series, run.repository)
            and self.id in (None, run.id)
            and (self.since is None or (run.last_date or UNIX_EPOCH) >= self.since)
        )
        if self.fields:
            matching = list(filter(self.matches_fields, matching))
        return matching[-self.last :] if self.last else matching


class SkippedCounts(NamedTuple):
    """How much of a history could not be read. The log names each line and file."""

    lines: int = 0  # damaged lines
    files: int = 0  # files that may hold runs, but are in the wrong place


class Added(NamedTuple):
    new: int = 0
    replaced: int = 0  # runs that took the place of stored ones

    def plus(self, changes: Changes) -> "Added":
        return Added(self.new + changes.new_runs, self.replaced + changes.replaced_runs)


class Planner:
    """Tells a store what one write changes among the records of each id."""

    def __init__(self, removed: Sequence[Run], stored_names: EarlierNames) -> None:
        self._stored_names = stored_names
        self.removed = _group_by_id(removed)

    def group(self, incoming: Iterable[Run]) -> dict[str, list[Run]]:
        """Returns the incoming runs for each id that must be planned."""
        return {id: [] for id in self.removed} | _group_by_id(incoming)

    def plan(self, stored: Sequence[Run], incoming: Sequence[Run]) -> Changes:
        if not stored:
            return plan_changes((), incoming)
        removed = {encode(run) for run in self.removed.get(stored[0].id, ())}
        staying = [index for index, run in enumerate(stored) if not (removed and encode(run) in removed)]
        jobs = {run.series for run in incoming if run.series}
        renamed = {name: job for job in jobs for name in self._stored_names(job) if name not in jobs}
        changes = plan_changes([stored[index] for index in staying], incoming, renamed)
        edits: dict[int, Run | None] = dict.fromkeys(set(range(len(stored))) - set(staying))
        return changes._replace(edits=edits | {staying[index]: run for index, run in changes.edits.items()})


def _group_by_id(runs: Iterable[Run]) -> dict[str, list[Run]]:
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        groups[run.id].append(run)
    return dict(groups)


class History(AbstractContextManager["History"]):
    """A store implements `_read`, and `_add` unless it is read-only. A job's earlier names are handled here.

    A job name of over 200 characters is stored cut, but old histories can hold it whole, so the whole name is one
    more alias.
    """

    has_places = True  # its runs say where they happened; Agent Monitor's do not

    def __init__(self, name: str) -> None:
        self.name = name  # for messages, so it must hold no secret
        self._whole_names: dict[str, str | None] = {}  # by cut name
        # A job reads its history several times, but warns of each problem once.
        self._skipped_lines: set[Hashable] = set()
        self._skipped_files: set[str] = set()

    def read(self, query: Query) -> list[Run]:
        """Returns the runs, oldest first, or raises HistoryError. A store that does not exist yet is empty."""
        aliases, query = query.aliases, query._replace(aliases=())
        if not query.series or not self.has_places:
            return self._read(query)
        names = self._stored_names(query.series, aliases)
        if len(names) == 1:
            return self._read(query)
        runs = [run for name in names for run in self._read(query._replace(series=name))]
        return query.answer(rename_series(runs, query.series, names[:-1]))

    def add(
        self, runs: Iterable[Run], replacing: Sequence[Run] = (), earlier_names: EarlierNames = lambda series: ()
    ) -> Added:
        """Stores all of the runs or none, each once. The stored runs in `replacing` are removed with the same write."""

        def stored_names(series: str) -> list[str]:
            return self._stored_names(series, earlier_names(series))

        new, replaced = self._add(runs, Planner(replacing, cache(stored_names)))
        corrected = min(new, len(replacing))
        return Added(new - corrected, replaced + corrected)

    def register_series(self, typed: str | None) -> None:
        """Takes a job name as the user typed it. Otherwise a cut name's whole form is searched for in every run."""
        cut, whole = series_name(typed or ""), clean_name(typed or "")
        if cut != whole:
            self._whole_names[cut] = whole

    def records(self) -> Iterator[Run]:
        """Yields every record, in any order. Several may be of one run."""
        return iter(self._read(Query()))

    def scan(self) -> Iterator[Run]:
        """Yields each run once, in any order and in little memory: only the records of repeated ids are held."""
        import numpy as np

        hashes, counts = np.unique(np.fromiter((hash(run.id) for run in self.records()), np.int64), return_counts=True)
        repeated = set(hashes[counts > 1].tolist())
        passes = max(1, math.ceil(counts[counts > 1].sum() / _MAX_RECORDS_IN_MEMORY))
        for this_pass in range(passes):
            held = []
            for run in self.records():
                if hash(run.id) not in repeated:
                    if this_pass == 0:
                        yield run
                elif hash(run.id) % passes == this_pass:
                    held.append(run)
            yield from unique_runs(held)

    def owns_unnamed_runs(self, repository: str) -> bool:
        """Whether runs that name no repository count as this one's, which they do if the history has no other."""
        return all(run.scope in ("", repository.lower()) for run in self.records())

    def sums(self, breakdown: SumsQuery) -> DailySums:
        return sum_runs(self.scan(), breakdown)

    def sample(self, wanted: SampleQuery) -> list[Run]:
        return unique_runs(filter(wanted.includes, self.records()))

    def skipped(self) -> SkippedCounts:
        """Covers all reads so far, and counts each line or file once."""
        return SkippedCounts(lines=len(self._skipped_lines), files=len(self._skipped_files))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        return None

    def _read(self, query: Query) -> list[Run]:
        """Like `read`, for one job name."""
        raise NotImplementedError

    def _add(self, runs: Iterable[Run], planner: Planner) -> Added:
        message = f"{self.name} is read-only; store runs in a .jsonl file, a git branch or PostgreSQL"
        raise HistoryError(message, "this kind of history is read-only")

    def _skip_lines(self, problems: Mapping[Hashable, str]) -> None:
        """Warns of damaged lines. Each key identifies a line, and its value says where it is and what is wrong."""
        new = [problem for line, problem in problems.items() if line not in self._skipped_lines]
        warn_of_skipped_lines(self.name, new)
        self._skipped_lines.update(problems)

    def _skip_files(self, paths: list[str], problem: str) -> None:
        new = [path for path in paths if path not in self._skipped_files]
        for path in new[:_MAX_FILE_WARNINGS]:
            log.warning("%s: %s %s", self.name, clean(path, 300), problem)
        if len(new) > _MAX_FILE_WARNINGS:
            log.warning("%s: %d more files have the same problem", self.name, len(new) - _MAX_FILE_WARNINGS)
        self._skipped_files.update(new)

    def _stored_names(self, series: str, aliases: Iterable[str]) -> list[str]:
        """Returns every name that the job's runs can be stored under. Its own comes last."""
        return [form for name in (*aliases, series) for form in (self._whole_name(name), name) if form]

    def _whole_name(self, series: str) -> str | None:
        """Returns the uncut form of a job name, or None if it was not cut or no run has that form."""
        if series not in self._whole_names and looks_truncated(series):
            stored_names = {run.series for run in self.records() if run.series} - {series}
            matching = (name for name in stored_names if stored_series_name(name) == series)
            self._whole_names[series] = next(matching, None)
        return self._whole_names.get(series)


class UnopenedHistory(History):
    """Stands in for a history that could not be opened. It raises only when used, since a cap needs no history."""

    def __init__(self, error: HistoryError) -> None:
        super().__init__("the history")
        self._error = error

    def _read(self, query: Query) -> list[Run]:
        raise self._error

    def _add(self, runs: Iterable[Run], planner: Planner) -> Added:
        raise self._error


class CombinedHistory(History):
    """Several histories, read as one. A run that is in two of them counts once.

    If one cannot be read, the whole read fails, since a total without it would look complete.
    """

    def __init__(self, histories: Sequence[History], progress: Progress = no_progress) -> None:
        super().__init__(histories[0].name if len(histories) == 1 else f"{len(histories)} histories")
        self._histories, self._progress = histories, progress
        self._with_runs: set[History] = set()

    def __exit__(self, *exception: object) -> None:
        with ExitStack() as stack:
            for history in self._histories:
                stack.push(history.__exit__)

    def _read(self, query: Query) -> list[Run]:
        runs: list[Run] = []
        for history in self._with_progress():
            found = history._read(query)
            if found:
                self._with_runs.add(history)
            runs += found
        return runs if len(self._histories) == 1 else query.answer(unique_runs(runs))

    def owns_unnamed_runs(self, repository: str) -> bool:
        return all(history.owns_unnamed_runs(repository) for history in self._histories)

    def records(self) -> Iterator[Run]:
        for history in self._with_progress():
            for run in history.records():
                self._with_runs.add(history)
                yield run

    def sums(self, breakdown: SumsQuery) -> DailySums:
        if len(self._histories) > 1:  # a store cannot tell which of its runs another holds too
            return super().sums(breakdown)
        sums = self._histories[0].sums(breakdown)
        if sums.cells:
            self._with_runs.add(self._histories[0])
        return sums

    def sample(self, wanted: SampleQuery) -> list[Run]:
        return unique_runs(run for history in self._histories for run in history.sample(wanted))

    def skipped(self) -> SkippedCounts:
        counts = [history.skipped() for history in self._histories]
        return SkippedCounts(sum(each.lines for each in counts), sum(each.files for each in counts))

    def empty_history_names(self) -> list[str]:
        """Returns the names of the histories without any run, which may be mistyped. Call it after reading."""
        unknown = [history for history in self._histories if history not in self._with_runs]
        return [history.name for history in unknown if not history.read(Query(last=1))]

    def _with_progress(self) -> Iterable[History]:
        return self._progress(self._histories, len(self._histories), "Reading histories")


def describe_os_error(error: OSError) -> str:
    """Returns a cause that names no path, so that a public comment can show it."""
    return _OS_ERROR_CAUSES.get(error.errno or 0, "the file system reported an error")
