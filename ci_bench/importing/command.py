"""One pass of an import: from the newest CI run back, until the end or until the rate limit says to stop.

Where an unfinished import stands.

The history cannot tell, since most CI runs leave nothing in it. Losing a bookmark costs requests, and never a run.
"""

import hashlib
import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from ci_bench.config.finding import resolve_thresholds
from ci_bench.core.errors import GitHubError
from ci_bench.core.run import Run, known_parts, oldest_first
from ci_bench.github.client import RateLimited
from ci_bench.history.aliases import WithLongNames
from ci_bench.history.store import History, Query
from ci_bench.importing.actions_api import Actions, BulkClient, CiRun
from ci_bench.importing.harvest import Harvest, Means, Sampler
from ci_bench.importing.matching import Stored
from ci_bench.importing.places import Naming, Places, names_no_agent
from ci_bench.importing.result import Counts, Imported, ImportRequest, Tally, beginning, not_listed, not_read, progress

log = logging.getLogger(__name__)
LAST_ID = 2**63 - 1


class Position(NamedTuple):
    """CI runs are ordered by this, since several can begin in one second."""

    created_at: datetime
    id: int


class Span(Struct):
    """CI runs, with both ends included."""

    first: Position
    last: Position


class Bookmark(Struct, kw_only=True):
    to_read: list[Span]
    planned_until: datetime
    stored_runs: int = 0  # a history with fewer is no longer the one that was imported into
    tally: Tally = field(default_factory=Tally)
    reads_without_an_agent: dict[str, int] = field(default_factory=dict)  # see `Sampler`


class BookmarkFile:
    def __init__(self, request: ImportRequest) -> None:
        choice = (request.workflow, request.job, request.artifacts, request.series, request.days, str(request.since))
        digest = hashlib.sha256(ascii((request.route, request.repository.lower(), choice)).encode()).hexdigest()
        self._path: Path = request.bookmarks / f"{digest[:32]}.json"
        self._has_warned = False

    def read(self) -> Bookmark | None:
        with suppress(OSError, ValueError):
            return msgspec.json.decode(self._path.read_bytes(), type=Bookmark)
        return None

    def write(self, bookmark: Bookmark) -> None:
        draft = self._path.with_suffix(".new")
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(msgspec.json.encode(bookmark))
            draft.replace(self._path)
        except OSError as error:
            if not self._has_warned:
                log.warning("%s cannot be written (%s), so going on takes longer", draft.parent, error.strerror)
            self._has_warned = True

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()


_BATCH_RUNS = 25
_BATCH_SECONDS = 30
_FAILURES_IN_A_ROW = 5
_SECOND = timedelta(seconds=1)


def import_runs(request: ImportRequest, github: BulkClient, history: History) -> Imported:
    thresholds = resolve_thresholds(request.thresholds).thresholds
    stored = Stored(history.read(Query(repository=request.repository)))
    file, now = BookmarkFile(request), datetime.now(UTC).replace(microsecond=0)
    earlier = file.read()
    bookmark = earlier if earlier and earlier.stored_runs <= stored.count else _plan(request, stored, now)
    if bookmark.planned_until < now:
        bookmark.to_read.append(_span(bookmark.planned_until + _SECOND, now))
        bookmark.planned_until = now
    counts = bookmark.tally.counts
    counts.ci_runs, counts.still_running = counts.ci_runs - counts.still_running, 0  # those are read again
    log.info("%s", beginning(request.repository, is_resumed=bookmark is earlier))

    actions = Actions(github, request.repository)
    with TemporaryDirectory(prefix="ci-bench-") as folder:
        means = Means(
            request=request,
            thresholds=thresholds,
            actions=actions,
            places=Places(actions, request.server_url),
            stored=stored,
            sampler=Sampler(bookmark.reads_without_an_agent, bookmark.tally.passed_over),
            scratch=Path(folder, "download"),
        )
        return _Pass(means, WithLongNames(history, request.series), bookmark, file).run()


def _plan(request: ImportRequest, stored: Stored, now: datetime) -> Bookmark:
    """If an earlier import's bookmark is lost, what that had not reached comes first."""
    since = (request.since or now - timedelta(days=request.days)).replace(microsecond=0)
    reached = (stored.oldest_imported or now).replace(microsecond=0)
    spans = [_span(since, reached), _span(reached + _SECOND, now)] if since < reached < now else [_span(since, now)]
    return Bookmark(to_read=spans if since <= now else [], planned_until=max(now, since))


def _span(first: datetime, last: datetime) -> Span:
    return Span(Position(first, 0), Position(last, LAST_ID))


class _Pass:
    def __init__(self, means: Means, history: History, bookmark: Bookmark, file: BookmarkFile) -> None:
        self._means, self._history, self._bookmark, self._file = means, history, bookmark, file
        self._result = Imported(tally=bookmark.tally)
        self._unsaved: list[Run] = []
        self._saved_at = time.monotonic()
        self._failures_in_a_row = 0
        self._names_no_agent: dict[tuple[str, str], bool] = {}

    def run(self) -> Imported:
        try:
            self._read_all()
        except RateLimited as error:
            log.warning("%s", error)
            self._result.resume_at = datetime.fromtimestamp((error.ends_at // 60 + 1) * 60, UTC)
        except GitHubError as error:
            problem = not_listed(self._means.request.repository, self._means.request.workflow, error)
            if self._result.reached is None:
                raise GitHubError(problem) from None
            log.warning("%s", problem)
        finally:
            self._save()
        if self._result.is_at_the_end:
            self._file.remove()
        return self._result

    def _read_all(self) -> None:
        for ci_run in self._ci_runs():
            self._read(ci_run)
            self._result.reached = ci_run.created_at
            self._bookmark.to_read[0].last = Position(ci_run.created_at, ci_run.id - 1)
            if self._failures_in_a_row >= _FAILURES_IN_A_ROW:
                return
            if len(self._unsaved) >= _BATCH_RUNS or time.monotonic() - self._saved_at >= _BATCH_SECONDS:
                self._save()
                log.info("%s", progress(self._result))
            elif self._result.tally.counts.ci_runs % 20 == 1:
                log.info("%s", progress(self._result))
        self._result.is_at_the_end = True

    def _ci_runs(self) -> Iterator[CiRun]:
        """Spans that are added meanwhile are for the next pass."""
        actions, workflow = self._means.actions, self._means.request.workflow
        route = actions.route_to_runs(workflow)
        for span in list(self._bookmark.to_read):
            for ci_run in actions.runs(route, span.first.created_at, span.last.created_at):
                if span.first <= Position(ci_run.created_at, ci_run.id) <= span.last and actions.is_of(
                    ci_run, workflow
                ):
                    yield ci_run
            self._bookmark.to_read.pop(0)

    def _read(self, ci_run: CiRun) -> None:
        counts = Counts(ci_runs=1)
        try:
            if ci_run.conclusion == "skipped" or self._is_passed_over(ci_run):
                pass
            elif self._means.places.is_a_forks(ci_run):
                counts.forks += 1
            elif ci_run.status != "completed":
                counts.still_running += 1
                self._leave_for_the_next_pass(ci_run)
            elif not self._harvest(ci_run):
                self._try_again_later(ci_run)
                return
        except GitHubError as error:
            if isinstance(error, RateLimited) or error.status == 401:
                raise
            log.warning("%s", not_read(f"CI run {ci_run.id}", error))
            self._try_again_later(ci_run)
            return
        self._result.tally.counts.add(counts)

    def _is_passed_over(self, ci_run: CiRun) -> bool:
        request = self._means.request
        if request.workflow or request.job or request.artifacts:
            return False
        return self._means.sampler.passes_over(Path(ci_run.file).name, partial(self._file_names_no_agent, ci_run))

    def _file_names_no_agent(self, ci_run: CiRun) -> bool:
        """It is read again for each week, in case it once had an agent."""
        key = (ci_run.file, f"{ci_run.created_at:%G-%V}")
        if key not in self._names_no_agent:
            self._names_no_agent[key] = names_no_agent(Naming(self._means.actions, ci_run).workflow)
        return self._names_no_agent[key]

    def _harvest(self, ci_run: CiRun) -> bool:
        """Returns whether GitHub handed over all that was asked for."""
        self._means.actions.github.require_room()
        harvest, tally = Harvest(self._means, ci_run), self._result.tally
        harvest.gather()
        self._keep(harvest.runs)
        if harvest.has_failed:
            return False
        self._failures_in_a_row = 0
        if harvest.has_an_agent is not None:
            self._means.sampler.note(Path(ci_run.file).name, has_an_agent=harvest.has_an_agent)
        tally.counts.add(harvest.counts)
        jobs = [(ci_run.file, job) for job in harvest.jobs_without_series]
        tally.jobs_without_series = list(dict.fromkeys(tally.jobs_without_series + jobs))
        return True

    def _keep(self, runs: list[Run]) -> None:
        tally, usd = self._result.tally, sum(known_parts(runs, "cost_usd"))
        self._unsaved += runs
        self._means.stored.note(runs)
        self._result.added_now += len(runs)
        tally.counts.add(Counts(added=len(runs), added_usd=usd, unpriced=sum(run.cost_usd is None for run in runs)))
        for run in runs:
            tally.series[run.series or ""] = tally.series.get(run.series or "", 0) + 1

    def _try_again_later(self, ci_run: CiRun) -> None:
        self._leave_for_the_next_pass(ci_run)
        self._result.failed += 1
        self._failures_in_a_row += 1

    def _leave_for_the_next_pass(self, ci_run: CiRun) -> None:
        position = Position(ci_run.created_at, ci_run.id)
        self._bookmark.to_read.append(Span(position, position))

    def _save(self) -> None:
        """The runs go first, so that the bookmark is never ahead of the history."""
        if self._unsaved:
            self._history.add(oldest_first(self._unsaved))
        self._unsaved, self._saved_at = [], time.monotonic()
        self._bookmark.stored_runs = self._means.stored.count
        if self._result.reached:
            self._file.write(self._bookmark)
