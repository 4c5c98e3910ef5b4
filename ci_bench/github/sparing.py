"""The client for work that takes many requests. It spares the rate limit, and its token follows no redirect."""

import time
from collections.abc import Callable
from contextlib import closing
from functools import cached_property, partial
from typing import BinaryIO

import httpx

from ci_bench import size_limits
from ci_bench.errors import GitHubError
from ci_bench.github.client import GitHub, RateLimited, refusal_in

_SHARE_TO_STOP_AT = 0.6  # of the hourly limit: with no more left, no new piece of work is begun
_SHARE_NEVER_USED = 0.5
_JOB_TOKENS_LIMIT = 1000


class Gone(GitHubError):
    """A log or an artifact has expired, or was deleted."""


class DownloadTooLarge(GitHubError):
    is_outage = False


class SparingGitHub(GitHub):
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
