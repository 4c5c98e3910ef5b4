"""The HTTP client for GitHub and Agent Monitor."""

from collections.abc import Callable

import httpx

from ci_bench import __version__
from ci_bench.core.retry import retry

Attempt = httpx.Response | httpx.HTTPError  # the answer, or why there was none
_MAX_TRIES = 3


def new_client(base_url: str, token: str | None, timeout: float, accept: str = "application/json") -> httpx.Client:
    """Raises ValueError, with a message that holds neither the URL nor the token."""
    trust = httpx.create_ssl_context()
    trust.load_default_certs()  # a company's own authority is in the system's store
    headers = {"Accept": accept, "User-Agent": f"ci-bench/{__version__}"}
    if token:
        headers["Authorization"] = f"Bearer {token.strip()}"
    try:
        return httpx.Client(base_url=base_url, headers=headers, timeout=timeout, follow_redirects=True, verify=trust)
    except (httpx.InvalidURL, ValueError, ImportError):
        problem = "the URL, the token or a proxy variable such as NO_PROXY is not valid"
        raise ValueError(f"{problem}; check each for stray characters") from None


def send_with_retries(
    request: Callable[[], httpx.Response], pause_after: Callable[[Attempt, int], float | None]
) -> Attempt:
    """Sends a request up to three times, and returns the last attempt. `pause_after` works as it does for `retry`."""

    def pause(error: httpx.HTTPError, tries: int) -> float | None:
        return pause_after(_as_attempt(error), tries) if tries < _MAX_TRIES else None

    try:
        return retry(lambda: request().raise_for_status(), httpx.HTTPError, pause)
    except httpx.HTTPError as error:
        return _as_attempt(error)


def _as_attempt(error: httpx.HTTPError) -> Attempt:
    return error.response if isinstance(error, httpx.HTTPStatusError) else error
