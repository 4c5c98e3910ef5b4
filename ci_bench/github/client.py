"""GitHub's REST API: one request at a time, within its rate limits."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import httpx

from ci_bench.errors import GitHubError
from ci_bench.escape import clean
from ci_bench.http_client import new_client

_TRIES = 3
_MOST_WAITING_SECONDS = 130  # in all; a gate is not worth holding a runner until the hour turns
_MOST_PAGES = 100


class GitHub:
    def __init__(self, api_url: str | None, token: str | None, sleep: Callable[[float], None] = time.sleep) -> None:
        self._api_url, self._token = api_url or "https://api.github.com", token
        self._sleep, self._waited = sleep, 0.0

    @cached_property
    def _client(self) -> httpx.Client:
        try:
            return new_client(self._api_url, self._token, 15, "application/vnd.github+json")
        except ValueError as error:
            raise GitHubError(str(error)) from None

    def close(self) -> None:
        if "_client" in vars(self):
            self._client.close()

    def request(self, method: str, path: str, body: object = None, **parameters: str | int) -> Any:
        return _json(self._send(method, path, body, parameters))

    def pages(self, path: str, **parameters: str | int) -> Iterator[Any]:
        """Every item of a list, fetched as it is needed."""
        response = self._send("GET", path, None, {**parameters, "per_page": 100})
        for _ in range(_MOST_PAGES):
            yield from _json(response)
            following = response.links.get("next", {}).get("url")
            if not following:
                return
            if httpx.URL(following).host not in ("", response.url.host):  # the token goes with every request
                break
            response = self._send("GET", following, None, {})
        raise GitHubError(f"the list at {path} could not be followed to its end")

    def _send(self, method: str, path: str, body: object, parameters: dict[str, str | int]) -> httpx.Response:
        """A POST that may have landed is not sent again, since that could post a comment twice."""
        for attempt in range(_TRIES):
            try:
                response = self._client.request(method, path, json=body, params=parameters or None)
            except httpx.HTTPError as error:
                failure = GitHubError(f"GitHub did not answer ({type(error).__name__})")
                wait = 0.5 * 2**attempt if method != "POST" or isinstance(error, httpx.ConnectError) else None
            else:
                if response.is_success:
                    return response
                wait = _throttled_for(response, attempt)
                kind = "rate limit, " if wait is not None else ""
                failure = GitHubError(
                    f"{kind}HTTP {response.status_code}{_message(response)}", None if kind else response.status_code
                )
                if wait is None and response.is_server_error and method != "POST":
                    wait = 0.5 * 2**attempt
            if wait is None or attempt == _TRIES - 1 or self._waited + wait > _MOST_WAITING_SECONDS:
                break
            self._waited += wait
            self._sleep(wait)
        raise failure


@contextmanager
def expecting_the_api() -> Iterator[None]:
    """Turns an answer of another shape, from a proxy for one, into a GitHubError."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise GitHubError("the answer was not laid out as GitHub's API does") from error


def _json(response: httpx.Response) -> Any:
    with expecting_the_api():
        return response.json()


def _message(response: httpx.Response) -> str:
    try:
        return f": {clean(response.json()['message'], 200)}"
    except (AttributeError, LookupError, TypeError, ValueError):
        return ""


def _throttled_for(response: httpx.Response, attempt: int) -> float | None:
    headers = response.headers
    if response.status_code not in (403, 429):
        return None
    if headers.get("retry-after", "").isdecimal():
        return float(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdecimal():
        return max(0, int(headers["x-ratelimit-reset"]) - time.time()) + 1
    return 60.0 * 2**attempt if response.status_code == 429 or "secondary rate" in response.text.lower() else None
