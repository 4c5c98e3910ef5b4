"""Runs one pass of an import: from the newest CI run back, until the end or until the rate limit stops it.

A bookmark file records what is left to read. The history cannot show that, since most CI runs add nothing to it.
Losing a bookmark costs requests, but never a run.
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

from ci_bench.config.lookup import resolve_thresholds
from ci_bench.core.errors import GitHubError
from ci_bench.core.files import write_atomically
from ci_bench.core.run import Run, oldest_first
from ci_bench.core.text import code, counted
from ci_bench.github.client import RateLimited
from ci_bench.history.store import History, Query
from ci_bench.importing.actions_api import SECOND, ActionsApi, BulkClient, CiRun, stops_import
from ci_bench.importing.collect import CiRunCollector, ImportContext, JobSampler
from ci_bench.importing.matching import has_figures
from ci_bench.importing.place import is_from_fork
from ci_bench.importing.result import ImportCounts, ImportRequest, ImportResult, ImportTotals, describe_failure
from ci_bench.importing.series import CiRunWorkflow
from ci_bench.importing.stored import StoredRunIndex, Update

log = logging.getLogger(__name__)

_BATCH_RUNS = 25
_BATCH_SECONDS = 30
_MAX_FAILURES_IN_A_ROW = 5
_MAX_ID = 2**63 - 1


class _CiRunKey(NamedTuple):
    """Orders CI runs. The date is not enough, since several can start in one second."""

    created_at: datetime
    id: int


class _CiRunRange(Struct):
    """Both ends are included."""

    first: _CiRunKey
    last: _CiRunKey


class _Bookmark(Struct, kw_only=True):
    to_read: list[_CiRunRange]
    planned_until: datetime
    stored_runs: int = 0  # a history with fewer runs has been replaced, so the bookmark no longer applies
    totals: ImportTotals = field(default_factory=ImportTotals, name="tally")
    reads_without_an_agent: dict[str, int] = field(default_factory=dict)  # see `JobSampler`


def import_runs(request: ImportRequest, client: BulkClient, history: History) -> ImportResult:
    thresholds = resolve_thresholds(request.thresholds).thresholds
    query = Query(repository=request.repository)
    stored = StoredRunIndex([run for run in history.records() if query.matches_job(run.series, run.repository)])
    history.register_series(request.series)
    bookmark = _open_bookmark(request, stored)
    with TemporaryDirectory(prefix="ci-bench-") as folder:
        context = ImportContext(
            request=request,
            thresholds=thresholds,
            api=ActionsApi(client, request.repository, request.thresholds.remote_file_at),
            stored=stored,
            sampler=JobSampler(bookmark.reads_without_an_agent, bookmark.totals.passed_over),
            download_path=Path(folder, "download"),
        )
        return _ImportPass(context, history, bookmark).run()


def _open_bookmark(request: ImportRequest, stored: StoredRunIndex) -> _Bookmark:
    """Returns the saved bookmark, extended to the present, or else a new one."""
    now = datetime.now(UTC).replace(microsecond=0)
    try:
        bookmark = msgspec.json.decode(_bookmark_path(request).read_bytes(), type=_Bookmark)
    except (OSError, ValueError):
        bookmark = None
    if bookmark is None or bookmark.stored_runs > stored.count:
        log.info("Reading the CI runs of %s", request.repository)
        return _new_bookmark(request, stored, now)

    log.info("Continuing with the CI runs of %s", request.repository)
    if bookmark.planned_until < now:
        bookmark.to_read.append(_date_range(bookmark.planned_until + SECOND, now))
        bookmark.planned_until = now
    counts = bookmark.totals.counts
    counts.ci_runs, counts.still_running = counts.ci_runs - counts.still_running, 0  # those are read again
    return bookmark


def _new_bookmark(request: ImportRequest, stored: StoredRunIndex, now: datetime) -> _Bookmark:
    """If an earlier import lost its bookmark, the dates that it had not reached come first."""
    since = (request.since or now - timedelta(days=request.days)).replace(microsecond=0)
    reached = (stored.oldest_imported or now).replace(microsecond=0)
    if since > now:
        return _Bookmark(to_read=[], planned_until=since)
    if since < reached < now:
        return _Bookmark(to_read=[_date_range(since, reached), _date_range(reached + SECOND, now)], planned_until=now)
    return _Bookmark(to_read=[_date_range(since, now)], planned_until=now)


def _bookmark_path(request: ImportRequest) -> Path:
    options = (request.workflow, request.job, request.artifacts, request.series, request.days, str(request.since))
    digest = hashlib.sha256(ascii((request.bookmark_key, request.repository.lower(), options)).encode()).hexdigest()
    return request.bookmark_folder / f"{digest[:32]}.json"


def _date_range(first: datetime, last: datetime) -> _CiRunRange:
    return _CiRunRange(_CiRunKey(first, 0), _CiRunKey(last, _MAX_ID))


class _ImportPass:
    def __init__(self, context: ImportContext, history: History, bookmark: _Bookmark) -> None:
        self._context, self._request, self._history = context, context.request, history
        self._bookmark, self._totals = bookmark, bookmark.totals
        self._result = ImportResult(totals=bookmark.totals)
        self._unsaved: list[Run] = []
        self._replaced: list[Run] = []  # stored runs that the next write removes
        self._saved_at = time.monotonic()
        self._failures_in_a_row = 0
        self._has_warned_of_bookmark = False
        self._mentions_no_agent: dict[tuple[str, str], bool] = {}  # by workflow file and week

    def run(self) -> ImportResult:
        try:
            self._import_all()
        except RateLimited as error:
            log.warning("%s", error)
            self._result.resume_at = datetime.fromtimestamp((error.ends_at // 60 + 1) * 60, UTC)
        except GitHubError as error:
            problem = _describe_listing_failure(self._request, error)
            if self._result.reached is None:
                raise GitHubError(problem) from None
            log.warning("%s", problem)
        finally:
            self._save()
        if self._result.reached_end:
            with suppress(OSError):
                _bookmark_path(self._request).unlink()
        return self._result

    def _import_all(self) -> None:
        counts = self._totals.counts
        for ci_run in self._ci_runs():
            try:
                succeeded = self._import_one(ci_run)
            except GitHubError as error:
                if stops_import(error):
                    raise
                log.warning("%s", describe_failure(f"CI run {ci_run.id}", error))
                succeeded = False
            if succeeded:
                counts.ci_runs += 1
            else:
                self._defer(ci_run)
                self._result.failed += 1
                self._failures_in_a_row += 1

            self._result.reached = ci_run.created_at
            self._bookmark.to_read[0].last = _CiRunKey(ci_run.created_at, ci_run.id - 1)
            if self._failures_in_a_row >= _MAX_FAILURES_IN_A_ROW:
                return
            is_batch_full = len(self._unsaved) >= _BATCH_RUNS or time.monotonic() - self._saved_at >= _BATCH_SECONDS
            if is_batch_full:
                self._save()
            if is_batch_full or counts.ci_runs % 20 == 1:
                read, added = counted(counts.ci_runs, "CI run"), counted(counts.added, "new run")
                log.info("Read %s, back to %s, and found %s", read, f"{ci_run.created_at:%F}", added)
        self._result.reached_end = True

    def _ci_runs(self) -> Iterator[CiRun]:
        """Ranges that are added during the loop are left for the next pass."""
        api, workflow = self._context.api, self._request.workflow
        path = api.runs_path(workflow)
        for unread in list(self._bookmark.to_read):
            for ci_run in api.runs(path, unread.first.created_at, unread.last.created_at):
                is_unread = unread.first <= _CiRunKey(ci_run.created_at, ci_run.id) <= unread.last
                if is_unread and api.belongs_to(ci_run, workflow):
                    yield ci_run
            self._bookmark.to_read.pop(0)

    def _import_one(self, ci_run: CiRun) -> bool:
        """Returns False if a download failed, so that the CI run must be read again."""
        if ci_run.conclusion == "skipped" or self._skips_workflow(ci_run):
            return True
        if is_from_fork(self._context.api, ci_run):
            self._totals.counts.forks += 1
            return True
        if ci_run.status != "completed":
            self._totals.counts.still_running += 1
            self._defer(ci_run)
            return True

        self._context.api.client.check_rate_limit()
        collector = CiRunCollector(self._context, ci_run)
        self._add(collector.collect())
        if collector.download_failed:
            return False
        self._failures_in_a_row = 0
        if collector.has_agent is not None:
            self._context.sampler.record(Path(ci_run.file).name, has_agent=collector.has_agent)
        self._totals.counts.add(collector.counts)
        for job in collector.jobs_without_series:
            if (ci_run.file, job) not in self._totals.jobs_without_series:
                self._totals.jobs_without_series.append((ci_run.file, job))
        return True

    def _skips_workflow(self, ci_run: CiRun) -> bool:
        if self._request.workflow or self._request.job or self._request.artifacts:
            return False
        return self._context.sampler.skips(Path(ci_run.file).name, partial(self._workflow_mentions_no_agent, ci_run))

    def _workflow_mentions_no_agent(self, ci_run: CiRun) -> bool:
        """The file is read again for each week, in case it once had an agent."""
        key = (ci_run.file, f"{ci_run.created_at:%G-%V}")
        if key not in self._mentions_no_agent:
            self._mentions_no_agent[key] = CiRunWorkflow(self._context.api, ci_run).mentions_no_agent()
        return self._mentions_no_agent[key]

    def _add(self, update: Update) -> None:
        for run in update.removed:
            if run in self._unsaved:
                self._unsaved.remove(run)
            else:
                self._replaced.append(run)
        runs = update.new
        self._unsaved += update.revised + runs
        self._result.added_now += len(runs)
        counts = ImportCounts(
            added=len(runs),
            added_usd=update.added_usd,
            unpriced=sum(run.cost_usd is None for run in runs),
            without_figures=sum(not has_figures(run) for run in runs),
        )
        self._totals.counts.add(counts)
        for series in (run.series or "" for run in runs):
            self._totals.series[series] = self._totals.series.get(series, 0) + 1

    def _defer(self, ci_run: CiRun) -> None:
        """Leaves the CI run for the next pass."""
        key = _CiRunKey(ci_run.created_at, ci_run.id)
        self._bookmark.to_read.append(_CiRunRange(key, key))

    def _save(self) -> None:
        """Saves the runs first, so that the bookmark is never ahead of the history."""
        if self._unsaved or self._replaced:
            self._history.add(oldest_first(self._unsaved), replacing=self._replaced)
        self._unsaved, self._replaced, self._saved_at = [], [], time.monotonic()
        if self._result.reached is None:
            return
        self._bookmark.stored_runs = self._context.stored.count
        path = _bookmark_path(self._request)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, [msgspec.json.encode(self._bookmark)])
        except OSError as error:
            if not self._has_warned_of_bookmark:
                log.warning("Progress cannot be saved in %s (%s); check XDG_CACHE_HOME", path.parent, error.strerror)
            self._has_warned_of_bookmark = True


def _describe_listing_failure(request: ImportRequest, error: GitHubError) -> str:
    what = f"the CI runs of {request.repository}"
    if request.workflow:
        what = f"the CI runs of {code(request.workflow)} in {request.repository}"
    if error.status in (301, 307, 308):
        return f"{what} have moved; give the repository's new name in --repository"
    return describe_failure(what, error) + (". Also check the spelling of the names" if error.status == 404 else "")
