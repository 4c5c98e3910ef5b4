"""What GitHub keeps of a repository's CI runs.

The client for work that takes many requests. It spares the rate limit, and its token follows no redirect.
"""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import datetime, timedelta
from functools import cached_property, partial
from itertools import chain
from pathlib import PurePosixPath
from typing import Any, BinaryIO, TypeVar
from urllib.parse import quote

import httpx
import msgspec
from msgspec import Struct, field

from ci_bench.core import size_limits
from ci_bench.core.errors import GitHubError, InputError
from ci_bench.core.text import code
from ci_bench.github.client import GitHub, RateLimited, expecting_the_api, refusal_in
from ci_bench.github.repository import file_at

log = logging.getLogger(__name__)

_SHARE_TO_STOP_AT = 0.6  # of the hourly limit: with no more left, no new piece of work is begun
_SHARE_NEVER_USED = 0.5
_JOB_TOKENS_LIMIT = 1000


class Gone(GitHubError):
    """A log or an artifact has expired, or was deleted."""


class DownloadTooLarge(GitHubError):
    is_outage = False


class BulkClient(GitHub):
    _limit, _remaining, _resets_at = _JOB_TOKENS_LIMIT, _JOB_TOKENS_LIMIT, 0.0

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

    def require_room(self, share: float = _SHARE_TO_STOP_AT) -> None:
        """Call it where stopping loses no work."""
        if self._remaining <= self._limit * share:
            left = f"{self._remaining:,} of this hour's {self._limit:,} requests to GitHub are left"
            raise RateLimited(f"{left}, and are kept for the live jobs", self._resets_at)

    def _answer_to(self, method: str, request: Callable[[], httpx.Response]) -> httpx.Response:
        self.require_room(_SHARE_NEVER_USED + 1 / self._limit)
        response = super()._answer_to(method, request)
        limit, remaining, reset = (
            response.headers.get(f"x-ratelimit-{name}", "") for name in ("limit", "remaining", "reset")
        )
        if remaining.isdecimal():  # an Enterprise server may have no limit
            self._limit = max(1, int(limit)) if limit.isdecimal() else self._limit
            self._remaining = int(remaining)
            self._resets_at = float(reset) if reset.isdecimal() else time.time() + 3600
        return response

    def download(self, path: str, file: BinaryIO) -> None:
        """GitHub answers with a signed address. No message may hold that, since it gives access to the file."""
        try:
            response = self._answer_to("GET", partial(_save, self._client, path, file, follow_redirects=False))
            is_from_storage = response.next_request is not None
            if response.next_request:
                fetch = partial(_save, self._storage, response.next_request.url, file, follow_redirects=True)
                response = super()._answer_to("GET", fetch)
        except (httpx.InvalidURL, ValueError):
            raise GitHubError("GitHub redirected to an address that cannot be used") from None
        if response.status_code in (404, 410):
            raise Gone(f"HTTP {response.status_code}", response.status_code)
        if is_from_storage and not response.is_success:  # its own message can quote the address
            raise GitHubError(f"GitHub's storage answered HTTP {response.status_code}")
        if not response.is_success:
            raise refusal_in(response)


def _save(client: httpx.Client, address: str | httpx.URL, file: BinaryIO, *, follow_redirects: bool) -> httpx.Response:
    """The file gets the body of a successful answer, and nothing of an earlier try."""
    file.seek(0)
    file.truncate()
    request = client.build_request("GET", address)
    with closing(client.send(request, stream=True, follow_redirects=follow_redirects)) as response:
        if not response.is_success:
            response.read()
            return response
        for piece in response.iter_bytes():
            file.write(piece)
            if file.tell() > size_limits.DOWNLOAD_BYTES:
                raise DownloadTooLarge(f"larger than the limit of {size_limits.DOWNLOAD_BYTES // size_limits.MIB} MiB")
    return response


T = TypeVar("T")
_MOST_RESULTS = 1000  # GitHub lists no more for one range of dates
_SECOND = timedelta(seconds=1)


class Repository(Struct):
    full_name: str = ""
    id: int | None = None
    default_branch: str | None = None


class Workflow(Struct):
    id: int
    name: str
    path: str = ""


class CiRun(Struct, kw_only=True):
    id: int
    created_at: datetime
    workflow_id: int | None = None
    name: str | None = None
    display_title: str | None = None
    path: str = ""
    event: str = ""
    status: str | None = "completed"
    conclusion: str | None = None
    head_sha: str | None = None
    head_branch: str | None = None
    html_url: str | None = None
    repository: Repository = field(default_factory=Repository)
    head_repository: Repository | None = field(default_factory=Repository)  # None is a deleted fork
    pull_requests: list[dict[str, Any]] | None = None

    @property
    def file(self) -> str:
        """The workflow's path, which GitHub may give with a repository and a ref."""
        found = re.search(r"\.github/workflows/[^@]+", self.path)
        return found[0] if found else self.path


class Job(Struct, frozen=True, kw_only=True):
    id: int
    name: str
    run_attempt: int = 1
    conclusion: str | None = None
    started_at: datetime | None = None
    completed_at: datetime | None = None

    def was_running_at(self, time: datetime) -> bool:
        """The API gives whole seconds."""
        return (self.started_at or time) - _SECOND <= time <= (self.completed_at or time) + _SECOND


class Artifact(Struct, kw_only=True):
    id: int
    name: str
    expired: bool = False
    size_in_bytes: int = 0
    created_at: datetime | None = None


class Actions:
    def __init__(self, github: BulkClient, repository: str) -> None:
        self.github, self._name, self._root = github, repository, f"/repos/{repository}"
        self._workflows: dict[int, Workflow | None] = {}
        self._files: dict[tuple[str, str, str], bytes | None] = {}
        self._missing_permissions: set[str] = set()

    @cached_property
    def repository(self) -> Repository:
        return _typed(self.look_up("") or {"full_name": self._name}, Repository)

    def look_up(self, path: str, permission: str = "", **parameters: str | int) -> Any:
        """For an answer that only adds detail. None if GitHub does not give it. An outage is still an error."""
        try:
            return self.github.request("GET", f"{self._root}{path}", **parameters)
        except GitHubError as error:
            self._do_without(error, permission)
            return None

    def file(self, path: str, ref: str, repository: str | None = None) -> bytes | None:
        key = (repository or self._name, path, ref)
        if key not in self._files:
            try:
                self._files[key] = file_at(self.github, *key)
            except GitHubError as error:
                self._do_without(error, "contents: read")
                self._files[key] = None
        return self._files[key]

    def _do_without(self, error: GitHubError, permission: str) -> None:
        if error.is_outage or error.status == 401:
            raise error
        if error.status == 403 and permission and permission not in self._missing_permissions:
            self._missing_permissions.add(permission)
            log.warning("Without `%s`, runs are placed less exactly (%s)", permission, error)

    def workflow_name(self, run: CiRun) -> str | None:
        if run.workflow_id is None:
            return None
        if run.workflow_id not in self._workflows:
            listed = [each for each in self._listed_workflows or () if each.id == run.workflow_id]
            found = listed[0] if listed else self.look_up(f"/actions/workflows/{run.workflow_id}")
            self._workflows[run.workflow_id] = _typed(found, Workflow) if isinstance(found, dict) else found
        workflow = self._workflows[run.workflow_id]
        return workflow.name if workflow else None

    @cached_property
    def _listed_workflows(self) -> list[Workflow] | None:
        return self._list("/actions/workflows", "workflows", Workflow)

    def route_to_runs(self, workflow: str | None) -> str:
        """The narrowest list that holds the runs of this workflow, which is given by its file or its name."""
        if workflow is None:
            return "/actions/runs"
        if _is_a_file(workflow):
            return f"/actions/workflows/{quote(PurePosixPath(workflow).name)}/runs"
        if self._listed_workflows is None:
            return "/actions/runs"
        files = [each.path for each in self._listed_workflows if _names(workflow, each.path, each.name)]
        if not files:
            names = ", ".join(code(each.name) for each in self._listed_workflows[:20]) or "none"
            raise InputError(f"{self._name} has no workflow {code(workflow)}; it has {names}")
        return self.route_to_runs(files[0] if len(files) == 1 and _is_a_file(files[0]) else None)

    def is_of(self, run: CiRun, workflow: str | None) -> bool:
        if workflow is None or _is_a_file(workflow):
            return True
        return _names(workflow, run.file, self.workflow_name(run) or run.name or "")

    def runs(self, route: str, first: datetime, last: datetime) -> Iterator[CiRun]:
        """Newest first. Both times are whole seconds, and are included."""
        pages = self.github.whole_pages(self._root + route, created=f"{first:%FT%TZ}..{last:%FT%TZ}")
        with expecting_the_api():
            start = next(pages)
            runs = _typed(start["workflow_runs"], list[CiRun])
            is_capped = start.get("total_count", 0) >= _MOST_RESULTS
            can_be_split = first < last and all(first <= run.created_at <= last for run in runs)
            if not (is_capped and can_be_split):
                runs += _typed(list(chain.from_iterable(page["workflow_runs"] for page in pages)), list[CiRun])
        if is_capped and can_be_split:
            middle = (first + (last - first) / 2).replace(microsecond=0)
            yield from self.runs(route, middle + _SECOND, last)
            yield from self.runs(route, first, middle)
            return
        if is_capped and len(runs) < start["total_count"]:
            log.warning("GitHub lists only %d of the CI runs up to %s", len(runs), f"{last:%F %T} UTC")
        within = {run.id: run for run in runs if first <= run.created_at <= last}
        yield from sorted(within.values(), key=lambda run: (run.created_at, run.id), reverse=True)

    def jobs(self, run: CiRun) -> list[Job]:
        """Those that ran, in any attempt."""
        jobs = self._list(f"/actions/runs/{run.id}/jobs", "jobs", Job, filter="all") or []
        return sorted((job for job in jobs if job.conclusion != "skipped"), key=lambda job: (job.run_attempt, job.id))

    def artifacts(self, run: CiRun) -> list[Artifact]:
        return self._list(f"/actions/runs/{run.id}/artifacts", "artifacts", Artifact) or []

    def download(self, source: Job | Artifact, file: BinaryIO) -> None:
        path = f"jobs/{source.id}/logs" if isinstance(source, Job) else f"artifacts/{source.id}/zip"
        self.github.download(f"{self._root}/actions/{path}", file)

    def _list(self, path: str, key: str, kind: type[T], **parameters: str) -> list[T] | None:
        """None if there is no such list, as for a run that has just been deleted."""
        try:
            with expecting_the_api():
                pages = self.github.whole_pages(self._root + path, **parameters)
                return [_typed(item, kind) for page in pages for item in page[key]]
        except GitHubError as error:
            if error.status in (404, 410):
                return None
            raise


def _typed(answer: object, kind: type[T]) -> T:
    with expecting_the_api():
        return msgspec.convert(answer, kind)


def _is_a_file(workflow: str) -> bool:
    return workflow.endswith((".yml", ".yaml"))


def _names(typed: str, path: str, name: str) -> bool:
    return typed.casefold() in (name.casefold(), PurePosixPath(path).name.partition(".")[0].casefold())
