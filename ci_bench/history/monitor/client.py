"""Requests to an Agent Monitor server, with its failures put in words."""

from functools import partial
from typing import Any

import httpx

from ci_bench.errors import HistoryError
from ci_bench.http_client import Attempt, Retrier, new_client
from ci_bench.text.escape import clean, without_secrets

PARALLEL_REQUESTS = 8
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
SERVER = "the Agent Monitor server"  # how a cause names it


class NotFound(HistoryError):
    """The server has no such session."""


class MonitorClient:
    def __init__(self, url: str, token: str | None, timeout: float = 10) -> None:
        self.name = f"Agent Monitor at {without_secrets(url).partition('?')[0]}"
        self._has_token = bool(token)
        if "://" not in url:
            url = f"http://{url}"
        try:
            self._client = new_client(url.rstrip("/").removesuffix("/api"), token, timeout)
        except ValueError as error:
            raise HistoryError(f"{self.name}: {error}", "the settings for Agent Monitor are not valid") from None

    def close(self) -> None:
        self._client.close()

    def get(self, path: str, **parameters: str | int) -> Any:
        response = Retrier().send(partial(self._client.get, path, params=parameters or None), _pause_after)
        if isinstance(response, httpx.HTTPError):
            reason, detail = _why_no_answer(response)
            message = f"{self.name} {reason} ({detail}); check the URL, and that the server is running"
            raise HistoryError(message, f"{SERVER} {reason}")
        try:
            body = response.json()
        except (ValueError, RecursionError):
            body = None
        if response.is_success and isinstance(body, dict):
            return body

        error = body.get("error") if isinstance(body, dict) else None
        error_code = error.get("code") if isinstance(error, dict) else None
        is_unknown_route = error_code == "ENOTFOUND" or path == "/api/sessions"
        if response.status_code == 404 and error and not is_unknown_route:
            message = f"{self.name} has no such session (HTTP 404); ids must be given in full"
            raise NotFound(message, f"{SERVER} has no such session")
        cause = f"{SERVER} {_what_the_status_means(response.status_code)}"
        raise HistoryError(f"{self.name} {self._problem(response, error_code, body)}", cause)

    def _problem(self, response: httpx.Response, error_code: object, body: object) -> str:
        status = response.status_code
        if status == 401:
            problem = "refused the token" if self._has_token else "needs a token"
            return (
                f"{problem} (HTTP 401); put the server's DASHBOARD_TOKEN in CI_BENCH_MONITOR_TOKEN, "
                "or in the Action's `monitor-token`"
            )
        if status == 403 and error_code == "EBADHOST":
            return f"refused the Host name (HTTP 403); add {response.url.host} to DASHBOARD_ALLOWED_HOSTS on the server"
        if status in _TRANSIENT_STATUSES or status >= 500:
            return f"{_what_the_status_means(status)}; try again later, or read the log of the server or its proxy"
        answer = "with HTML or other text, not JSON" if body is None else "not as its API does"
        return (
            f"answered {answer} (HTTP {status}); check that the URL is the server's own, such as "
            "http://127.0.0.1:4820, and read the log of the server or its proxy"
        )


def _pause_after(attempt: Attempt, retries: int) -> float | None:
    if isinstance(attempt, httpx.HTTPError) or attempt.status_code in _TRANSIENT_STATUSES:
        return 0.3 * (retries + 1)
    return None


def _why_no_answer(error: httpx.HTTPError) -> tuple[str, str]:
    """In our own words, and in the library's."""
    if isinstance(error, httpx.LocalProtocolError):  # its message can quote the header that holds the token
        return "cannot be reached", type(error).__name__
    detail = clean(str(error), 200) or type(error).__name__
    if isinstance(error, httpx.TimeoutException):
        return "timed out", detail
    if "CERTIFICATE_VERIFY_FAILED" in detail:
        return "has a certificate that cannot be verified", detail
    if isinstance(error, httpx.ReadError | httpx.WriteError | httpx.RemoteProtocolError):
        return "dropped the connection", detail
    return "cannot be reached", detail


def _what_the_status_means(status: int) -> str:
    if status in (401, 403):
        return "refused access"
    if status == 408:
        return "timed out"
    if status == 429:
        return "applied a rate limit"
    if status >= 500:
        return f"had a server error (HTTP {status})"
    return "did not answer as its API does"
