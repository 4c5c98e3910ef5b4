"""GitHub's Actions API: lists a repository's past CI runs, and downloads their logs and artifacts."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import datetime, timedelta
from functools import cached_property, partial
from pathlib import PurePosixPath
from typing import Any, BinaryIO, TypeVar
from urllib.parse import quote

import httpx
import msgspec
from msgspec import Struct, field

from ci_bench.config.files import RemoteFileAt
from ci_bench.core import size_limits
from ci_bench.core.errors import GitHubError, InputError
from ci_bench.core.text import code
from ci_bench.github.client import GitHub, RateLimited, error_from_response, expect_api_format
from ci_bench.github.repository import file_at

log = logging.getLogger(__name__)

SECOND = timedelta(seconds=1)  # the resolution of the API's times
_MAX_LISTED_RUNS = 1000  # GitHub lists no more for one range of dates
_JOB_TOKEN_RATE_LIMIT = 1000  # assumed until a response gives the real one
# Shares of the hourly rate limit that are left for live jobs.
_RESERVE_BEFORE_CI_RUN = 0.6
_RESERVE_BEFORE_REQUEST = 0.5

_Item = TypeVar("_Item")


class RepositoryInfo(Struct):
    full_name: str = ""
    id: int | None = None
    default_branch: str | None = None


class WorkflowInfo(Struct):
    id: int
    name: str
    path: str = ""


class CiRun(Struct, kw_only=True):
    id: int
    created_at: datetime
    workflow_id: int | None = None
    name: str | None = None
    path: str = ""
    event: str = ""
    status: str | None = "completed"
    conclusion: str | None = None
    head_sha: str | None = None
    head_branch: str | None = None
    html_url: str | None = None
    repository: RepositoryInfo = field(default_factory=RepositoryInfo)
    head_repository: RepositoryInfo | None = field(default_factory=RepositoryInfo)  # None for a deleted fork
    pull_requests: list[dict[str, Any]] | None = None

    @property
    def file(self) -> str:
        """The workflow's path, without the repository and ref that GitHub may add."""
        found = re.search(r"\.github/workflows/[^@]+", self.path)
        return found[0] if found else self.path


class CiStep(Struct, frozen=True):
    name: str = ""
    conclusion: str | None = None
    started_at: datetime | None = None
    completed_at: datetime | None = None


class CiJob(Struct, frozen=True, kw_only=True):
    id: int
    name: str
    run_attempt: int = 1
    conclusion: str | None = None
    started_at: datetime | None = None
    completed_at: datetime | None = None
    steps: tuple[CiStep, ...] | None = None

    def is_listed_again_as(self, other: "CiJob") -> bool:
        return (self.name, self.started_at) == (other.name, other.started_at)

    def was_running_at(self, time: datetime) -> bool:
        return (self.started_at or time) - SECOND <= time <= (self.completed_at or time) + SECOND


class Artifact(Struct, kw_only=True):
    id: int
    name: str
    expired: bool = False
    size_in_bytes: int = 0
    created_at: datetime | None = None


class DownloadExpired(GitHubError):
    """A log or an artifact has expired, or was deleted."""


class DownloadTooLarge(GitHubError):
    is_outage = False


class ActionsApi:
    """The requests that an import makes about one repository."""

    def __init__(self, client: "BulkClient", repository: str, remote_file_at: RemoteFileAt | None) -> None:
        self.client, self._name, self._root = client, repository, f"/repos/{repository}"
        self._remote_file_at = remote_file_at  # also has the policy's token
        self._cache: dict[tuple[object, ...], Any] = {}
        self._missing_permissions: set[str] = set()

    @cached_property
    def repository(self) -> RepositoryInfo:
        return _convert(self.look_up("") or {"full_name": self._name}, RepositoryInfo)

    def look_up(self, path: str, permission: str = "", **parameters: str | int) -> Any:
        """Gets an optional detail from a path under the repository. Returns None if GitHub refuses."""
        request = partial(self.client.request, "GET", self._root + path, **parameters)
        return self._get_optional((path, *parameters.values()), request, permission)

    def file(self, path: str, ref: str, repository: str | None = None) -> bytes | None:
        key = (repository or self._name, path, ref)
        read = self._read_called_file if repository else partial(file_at, self.client)
        return self._get_optional(key, partial(read, *key), "contents: read")

    def _read_called_file(self, repository: str, path: str, ref: str) -> bytes | None:
        try:
            return self._remote_file_at(repository, path, ref) if self._remote_file_at else None
        except GitHubError as error:
            if error.is_outage:
                raise
            name = code(f"{repository}/{path}@{ref}", 200)
            log.warning("%s cannot be read (%s); set CI_BENCH_BASELINE_TOKEN to a token that can read it", name, error)
            return None

    def _get_optional(self, key: tuple[object, ...], request: Callable[[], _Item], permission: str) -> _Item | None:
        """Returns None if GitHub refuses the request, and caches the result. An outage or a bad token raises."""
        if key not in self._cache:
            try:
                self._cache[key] = request()
            except GitHubError as error:
                if error.is_outage or error.status == 401:
                    raise
                if error.status == 403 and permission and permission not in self._missing_permissions:
                    self._missing_permissions.add(permission)
                    log.warning("Runs may lack their job, branch or pull request (%s); grant `%s`", error, permission)
                self._cache[key] = None
        result: _Item | None = self._cache[key]
        return result

    @cached_property
    def _workflows(self) -> list[WorkflowInfo] | None:
        return self._list("/actions/workflows", "workflows", WorkflowInfo)

    def workflow_name(self, run: CiRun) -> str | None:
        if run.workflow_id is None:
            return None
        for workflow in self._workflows or ():
            if workflow.id == run.workflow_id:
                return workflow.name
        found = self.look_up(f"/actions/workflows/{run.workflow_id}")
        return _convert(found, WorkflowInfo).name if isinstance(found, dict) else None

    def runs_path(self, workflow: str | None) -> str:
        """Returns the path of the shortest list that holds the runs of a workflow, given by its file or name."""
        if workflow and _is_file_name(workflow):
            return f"/actions/workflows/{quote(PurePosixPath(workflow).name)}/runs"
        if workflow is None or self._workflows is None:
            return "/actions/runs"
        files = [each.path for each in self._workflows if _matches_workflow(workflow, each.path, each.name)]
        if not files:
            names = ", ".join(code(each.name) for each in self._workflows[:20]) or "none"
            raise InputError(f"{self._name} has no workflow {code(workflow)} (it has {names}); check --workflow")
        return self.runs_path(files[0] if len(files) == 1 and _is_file_name(files[0]) else None)

    def belongs_to(self, run: CiRun, workflow: str | None) -> bool:
        """Whether a run from the list at `runs_path(workflow)` is that workflow's."""
        if workflow is None or _is_file_name(workflow):
            return True
        return _matches_workflow(workflow, run.file, self.workflow_name(run) or run.name or "")

    def runs(self, path: str, first: datetime, last: datetime) -> Iterator[CiRun]:
        """Yields the runs from `first` to `last` inclusive, newest first. A range with too many to list is halved."""
        pages = self.client.whole_pages(self._root + path, created=f"{first:%FT%TZ}..{last:%FT%TZ}")
        with expect_api_format():
            first_page = next(pages)
            runs = _convert(first_page["workflow_runs"], list[CiRun])
            is_capped = first_page.get("total_count", 0) >= _MAX_LISTED_RUNS
        if is_capped and first < last and all(first <= run.created_at <= last for run in runs):
            middle = (first + (last - first) / 2).replace(microsecond=0)
            yield from self.runs(path, middle + SECOND, last)
            yield from self.runs(path, first, middle)
            return
        with expect_api_format():
            runs += [_convert(run, CiRun) for page in pages for run in page["workflow_runs"]]
        if is_capped and len(runs) < first_page["total_count"]:
            log.warning("GitHub lists only %d CI runs up to %s, so some are missed", len(runs), f"{last:%F %T} UTC")
        by_id = {run.id: run for run in runs if first <= run.created_at <= last}
        yield from sorted(by_id.values(), key=lambda run: (run.created_at, run.id), reverse=True)

    def jobs(self, run: CiRun) -> list[CiJob]:
        """Returns the jobs that ran, in all attempts."""
        jobs = self._list(f"/actions/runs/{run.id}/jobs", "jobs", CiJob, filter="all") or []
        return sorted((job for job in jobs if job.conclusion != "skipped"), key=lambda job: (job.run_attempt, job.id))

    def artifacts(self, run: CiRun) -> list[Artifact]:
        return self._list(f"/actions/runs/{run.id}/artifacts", "artifacts", Artifact) or []

    def download(self, source: CiJob | Artifact, file: BinaryIO) -> None:
        path = f"jobs/{source.id}/logs" if isinstance(source, CiJob) else f"artifacts/{source.id}/zip"
        self.client.download(f"{self._root}/actions/{path}", file)

    def _list(self, path: str, key: str, kind: type[_Item], **parameters: str) -> list[_Item] | None:
        """Returns None if the list does not exist, as for a run that has just been deleted."""
        try:
            with expect_api_format():
                pages = self.client.whole_pages(self._root + path, **parameters)
                return [_convert(item, kind) for page in pages for item in page[key]]
        except GitHubError as error:
            if error.status in (404, 410):
                return None
            raise


def _convert(data: object, kind: type[_Item]) -> _Item:
    with expect_api_format():
        return msgspec.convert(data, kind)


def _is_file_name(workflow: str) -> bool:
    return workflow.endswith((".yml", ".yaml"))


def _matches_workflow(text: str, path: str, name: str) -> bool:
    return text.casefold() in (name.casefold(), PurePosixPath(path).name.partition(".")[0].casefold())


def stops_import(error: GitHubError) -> bool:
    """Whether every further request would fail too."""
    return isinstance(error, RateLimited) or error.status == 401


class BulkClient(GitHub):
    """A client for many requests. It leaves half of the rate limit unused, and its token follows no redirect."""

    _limit, _remaining, _resets_at = _JOB_TOKEN_RATE_LIMIT, _JOB_TOKEN_RATE_LIMIT, 0.0

    def _new_client(self, token: str | None) -> httpx.Client:
        client = super()._new_client(token)
        client.follow_redirects = token is None  # httpx would pass a token on within one origin
        return client

    @cached_property
    def _storage(self) -> httpx.Client:
        client = self._new_client(None)
        client.headers["Accept"] = "*/*"
        return client

    def close(self) -> None:
        super().close()
        if "_storage" in vars(self):
            self._storage.close()

    def check_rate_limit(self, reserve: float = _RESERVE_BEFORE_CI_RUN) -> None:
        """Raises RateLimited once only the reserve is left. Call it where stopping loses no work."""
        if self._remaining <= self._limit * reserve:
            left = f"{self._remaining:,} of this hour's {self._limit:,} GitHub API requests"
            raise RateLimited(f"The import leaves the last {left} to your workflows", self._resets_at)

    def _send_with_retries(self, method: str, request: Callable[[], httpx.Response]) -> httpx.Response:
        self.check_rate_limit(_RESERVE_BEFORE_REQUEST + 1 / self._limit)
        response = super()._send_with_retries(method, request)
        limit, remaining, reset = (
            response.headers.get(f"x-ratelimit-{name}", "") for name in ("limit", "remaining", "reset")
        )
        if remaining.isdecimal():  # an Enterprise server may have no limit
            self._limit = max(1, int(limit)) if limit.isdecimal() else self._limit
            self._remaining = int(remaining)
            self._resets_at = float(reset) if reset.isdecimal() else time.time() + 3600
        return response

    def download(self, path: str, file: BinaryIO) -> None:
        """GitHub redirects to a signed URL. That gives access to the file, so no error message may hold it."""
        try:
            response = self._send_with_retries("GET", partial(_stream_to_file, self._client, path, file, follow=False))
            redirect = response.next_request
            if redirect:
                fetch = partial(_stream_to_file, self._storage, redirect.url, file, follow=True)
                response = super()._send_with_retries("GET", fetch)
        except (httpx.InvalidURL, ValueError):
            raise GitHubError("GitHub redirected to an address that cannot be used") from None
        if response.status_code in (404, 410):
            raise DownloadExpired(f"HTTP {response.status_code}", response.status_code)
        if redirect and not response.is_success:  # the storage's own message can quote the URL
            raise GitHubError(f"GitHub's storage answered HTTP {response.status_code}")
        if not response.is_success:
            raise error_from_response(response)


def _stream_to_file(client: httpx.Client, url: str | httpx.URL, file: BinaryIO, *, follow: bool) -> httpx.Response:
    """Empties the file of any earlier try, and writes the body to it if the request succeeds."""
    file.seek(0)
    file.truncate()
    with closing(client.send(client.build_request("GET", url), stream=True, follow_redirects=follow)) as response:
        if not response.is_success:
            response.read()
            return response
        for chunk in response.iter_bytes():
            file.write(chunk)
            if file.tell() > size_limits.DOWNLOAD_BYTES:
                raise DownloadTooLarge(f"larger than the limit of {size_limits.DOWNLOAD_BYTES // size_limits.MIB} MiB")
    return response
