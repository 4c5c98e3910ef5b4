"""The HTTP client and the retry loop that GitHub and Agent Monitor are asked through."""

import time
from collections.abc import Callable

import httpx
from msgspec import Struct

from ci_bench import __version__

Attempt = httpx.Response | httpx.HTTPError  # the answer, or why there was none
_TRIES = 3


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
        raise ValueError("the URL, the token or a proxy variable such as NO_PROXY cannot be used as written") from None


class Retrier(Struct):
    patience_seconds: float = float("inf")  # how much longer it may wait, over all of its requests
    sleep: Callable[[float], None] = time.sleep

    def send(
        self, request: Callable[[], httpx.Response], pause_after: Callable[[Attempt, int], float | None]
    ) -> Attempt:
        """Returns the last attempt.

        `pause_after` gets a failed attempt and the number of retries so far. It returns the seconds to wait before
        the next one, or None if trying again would not help.
        """
        attempt = _try(request)
        for retries in range(_TRIES - 1):
            if isinstance(attempt, httpx.Response) and attempt.is_success:
                break
            pause = pause_after(attempt, retries)
            if pause is None or pause > self.patience_seconds:
                break
            self.patience_seconds -= pause
            self.sleep(pause)
            attempt = _try(request)
        return attempt


def _try(request: Callable[[], httpx.Response]) -> Attempt:
    try:
        return request()
    except httpx.HTTPError as error:
        return error
