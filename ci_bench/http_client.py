"""The HTTP client that GitHub and Agent Monitor are asked through."""

import httpx

from ci_bench import __version__


def new_client(base_url: str, token: str | None, timeout: float, accept: str = "application/json") -> httpx.Client:
    """Raises ValueError, with a message that holds neither the URL nor the token."""
    trust = httpx.create_ssl_context()
    trust.load_default_certs()  # a company's own authority is in the system's store
    headers = {"Accept": accept, "User-Agent": f"ci-bench/{__version__}"}
    headers |= {"Authorization": f"Bearer {token.strip()}"} if token else {}
    try:
        return httpx.Client(base_url=base_url, headers=headers, timeout=timeout, follow_redirects=True, verify=trust)
    except (httpx.InvalidURL, ValueError, ImportError):
        raise ValueError("the URL, the token or a proxy variable such as NO_PROXY cannot be used as written") from None
