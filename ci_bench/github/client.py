"""The client for GitHub's REST API: requests, pagination, retries and rate limits."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import httpx

from ci_bench.core.errors import GitHubError
from ci_bench.core.http import Attempt, new_client, send_with_retries
from ci_bench.core.text import clean

_MAX_WAIT_SECONDS = 130  # over all requests; a check should not hold a runner until the hourly limit resets
_TIMEOUT_SECONDS = 15
_MAX_PAGES = 100


class RateLimited(GitHubError):
    """Carries no HTTP status, since a 403 would be taken for a missing permission."""

    def __init__(self, message: str, ends_at: float) -> None:
        super().__init__(message)
        self.ends_at = ends_at  # in Unix time


class GitHub:
    def __init__(self, api_url: str | None, token: str | None) -> None:
        self._api_url, self._token = api_url or "https://api.github.com", token
        self._wait_seconds_left: float = _MAX_WAIT_SECONDS

    @cached_property
    def _client(self) -> httpx.Client:
        return self._new_client(self._token)

    def _new_client(self, token: str | None) -> httpx.Client:
        try:
            return new_client(self._api_url, token, _TIMEOUT_SECONDS, "application/vnd.github+json")
        except ValueError as error:
            raise GitHubError(str(error)) from None

    def close(self) -> None:
        if "_client" in vars(self):
            self._client.close()

    def request(self, method: str, path: str, body: object = None, **parameters: str | int) -> Any:
        return _json(self._send(method, path, body, parameters))

    def delete(self, path: str) -> None:
        self._send("DELETE", path, None, {})

    def pages(self, path: str, **parameters: str | int) -> Iterator[Any]:
        """Yields every item of a list, fetching its pages as they are needed."""
        for page in self.whole_pages(path, **parameters):
            yield from page

    def whole_pages(self, path: str, **parameters: str | int) -> Iterator[Any]:
        """Yields each page's body, for a list that comes wrapped in an object."""
        response = self._send("GET", path, None, {**parameters, "per_page": 100})
        for _ in range(_MAX_PAGES):
            yield _json(response)
            next_url = response.links.get("next", {}).get("url")
            if not next_url:
                return
            if httpx.URL(next_url).netloc not in (b"", response.url.netloc):  # the token goes with every request
                break
            response = self._send("GET", next_url, None, {})
        raise GitHubError(f"the list at {path} is too long, or continues on another host")

    def _send(self, method: str, path: str, body: object, parameters: dict[str, str | int]) -> httpx.Response:
        request = partial(self._client.request, method, path, json=body, params=parameters or None)
        response = self._send_with_retries(method, request)
        if not response.is_success:
            raise error_from_response(response)
        return response

    def _send_with_retries(self, method: str, request: Callable[[], httpx.Response]) -> httpx.Response:
        attempt = send_with_retries(request, partial(self._pause_after, method))
        if isinstance(attempt, httpx.HTTPError):
            raise GitHubError(_describe_network_error(attempt))
        return attempt

    def _pause_after(self, method: str, attempt: Attempt, tries: int) -> float | None:
        pause = _retry_delay(method, attempt, tries)
        if pause is None or pause > self._wait_seconds_left:
            return None
        self._wait_seconds_left -= pause
        return pause


def error_from_response(response: httpx.Response) -> GitHubError:
    problem = f"HTTP {response.status_code}{_error_message(response)}"
    delay = _rate_limit_delay(response, tries=1)
    if delay is not None:
        return RateLimited(f"rate limit, {problem}", time.time() + delay)
    return GitHubError(problem, response.status_code)


@contextmanager
def expect_api_format() -> Iterator[None]:
    """Raises GitHubError if the block fails on a response of an unexpected shape, such as a proxy's."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise GitHubError("the answer does not look like one from GitHub's API") from error


def _json(response: httpx.Response) -> Any:
    with expect_api_format():
        return response.json()


def _describe_network_error(error: httpx.HTTPError) -> str:
    """Leaves out the error's own message, since it can quote the header that holds the token."""
    if isinstance(error, httpx.TimeoutException):
        return "GitHub did not answer: the request timed out"
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "the server's certificate is not trusted; set SSL_CERT_FILE to the file of its certificate authority"
    return f"GitHub did not answer ({type(error).__name__})"


def _error_message(response: httpx.Response) -> str:
    try:
        return f": {clean(response.json()['message'], 200)}"
    except (AttributeError, LookupError, TypeError, ValueError):
        return ""


def _retry_delay(method: str, attempt: Attempt, tries: int) -> float | None:
    """Returns None to give up. A POST that may have arrived is not repeated, since it could post a comment twice."""
    backoff = 0.5 * 2.0 ** (tries - 1)
    if isinstance(attempt, httpx.HTTPError):
        is_safe = method != "POST" or isinstance(attempt, httpx.ConnectError | httpx.ConnectTimeout)
        return backoff if is_safe else None
    if (attempt.is_server_error or attempt.status_code == 408) and method != "POST":
        return backoff
    return _rate_limit_delay(attempt, tries)


def _rate_limit_delay(response: httpx.Response, tries: int) -> float | None:
    """Returns the seconds to wait, or None if the response is not a rate limit."""
    headers = response.headers
    if response.status_code not in (403, 429):
        return None
    if headers.get("retry-after", "").isdecimal():
        return float(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdecimal():
        return max(0, int(headers["x-ratelimit-reset"]) - time.time()) + 1
    if response.status_code == 429 or "secondary rate" in response.text.lower():
        return 60 * 2.0 ** (tries - 1)
    return None
