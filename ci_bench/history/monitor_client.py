"""Requests to an Agent Monitor server, with its failures put in words."""

import time
from typing import Any

import httpx

from ci_bench.errors import HistoryError
from ci_bench.escape import clean, without_secrets
from ci_bench.http_client import new_client

PARALLEL_REQUESTS = 8
_TRIES = 3
_PASSING_FAULTS = (429, 500, 502, 503, 504)


class NotFound(HistoryError):
    """The server has no such session."""


class MonitorClient:
    def __init__(self, url: str, token: str | None, timeout: float = 10, pause: float = 0.3) -> None:
        self.name = f"Agent Monitor at {without_secrets(url).partition('?')[0]}"
        self._pause, self._has_token = pause, bool(token)
        base_url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/api")
        try:
            self._client = new_client(base_url, token, timeout)
        except ValueError as error:
            raise HistoryError(f"{self.name}: {error}") from None

    def close(self) -> None:
        self._client.close()

    def get(self, path: str, **parameters: str | int) -> Any:
        response = self._send(path, parameters)
        try:
            body = response.json()
        except (ValueError, RecursionError):
            body = None
        if response.is_success and isinstance(body, dict):
            return body
        error = body.get("error") if isinstance(body, dict) else None
        code = error.get("code") if isinstance(error, dict) else None
        if response.status_code == 404 and error and code != "ENOTFOUND" and path != "/api/sessions":
            raise NotFound(f"{self.name} has no such session (HTTP 404); ids must be given in full")
        raise HistoryError(f"{self.name} {self._problem(response, code, body)}")

    def _send(self, path: str, parameters: dict[str, str | int]) -> httpx.Response:
        for attempt in range(1, _TRIES + 1):
            try:
                response = self._client.get(path, params=parameters or None)
                if response.status_code not in _PASSING_FAULTS or attempt == _TRIES:
                    break
            except httpx.HTTPError as error:
                if attempt == _TRIES:
                    what = (
                        "timed out"
                        if isinstance(error, httpx.TimeoutException)
                        else f"cannot be reached ({_cause(error)})"
                    )
                    raise HistoryError(f"{self.name} {what}; check the URL, and that the server is running") from None
            time.sleep(self._pause * attempt)
        return response

    def _problem(self, response: httpx.Response, code: object, body: object) -> str:
        status = response.status_code
        if status == 401:
            return (
                f"{'refused the token' if self._has_token else 'needs a token'} (HTTP 401); put the server's "
                "DASHBOARD_TOKEN in CI_BENCH_MONITOR_TOKEN, or in the Action's `monitor-token`"
            )
        if status == 403 and code == "EBADHOST":
            return f"refused the Host name (HTTP 403); add {response.url.host} to DASHBOARD_ALLOWED_HOSTS on the server"
        answer = "with HTML or other text, not JSON" if body is None else "not as its API does"
        return (
            f"answered {answer} (HTTP {status}); check that the URL is the server's own, such as "
            "http://127.0.0.1:4820, and read the log of the server or its proxy"
        )


def _cause(error: httpx.HTTPError) -> str:
    """A protocol error can quote the header that holds the token."""
    return type(error).__name__ if isinstance(error, httpx.LocalProtocolError) else clean(str(error), 200)
