"""Git's settings. They go through its environment, so that no URL or token shows among a process's arguments."""

import base64
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote

_NOT_FOR_GIT = re.compile(
    r"CI_BENCH_.*|GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|SHALLOW_FILE|.*OBJECT.*|TRACE.*)"
)


class GitToken(NamedTuple):
    """A token that is sent to URLs under `server`, and to no others."""

    server: str
    token: str
    fallback: str | None = None  # tried if the server refuses the first

    def __repr__(self) -> str:
        return f"GitToken({self.server!r})"


class _Login(NamedTuple):
    url: str  # it is sent to this URL and those below it
    user_and_password: str


def git_environment(url: str, environ: Mapping[str, str], token: GitToken | None) -> tuple[dict[str, str], list[str]]:
    """The variables to run git with, and the secrets among them, which must be kept out of messages."""
    url, login = _split_login(url, token)
    settings = [
        ("remote.origin.url", url),
        ("gc.auto", "0"),
        ("maintenance.auto", "false"),
        ("push.followTags", "false"),
    ]
    is_local = url.startswith("file://") or ":" not in url[2:]
    if is_local:  # a local remote filters only when told to
        settings.append(("remote.origin.uploadpack", "git -c uploadpack.allowFilter=true upload-pack"))

    secrets = []
    if login:
        encoded = base64.b64encode(login.user_and_password.encode()).decode()
        secrets = list(filter(None, (encoded, login.user_and_password.partition(":")[2])))
        settings += [
            (f"http.{login.url}.extraheader", ""),  # drops any header that the user's settings hold
            (f"http.{login.url}.extraheader", f"Authorization: Basic {encoded}"),
            (f"credential.{login.url.rstrip('/')}.helper", ""),  # a helper could wait for a dialog
        ]

    variables = {name: value for name, value in environ.items() if not _NOT_FOR_GIT.fullmatch(name)}
    inherited = int(variables.get("GIT_CONFIG_COUNT") or 0)
    for index, (key, value) in enumerate(settings, inherited):
        variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    variables |= {"GIT_CONFIG_COUNT": str(inherited + len(settings)), "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    return variables, secrets


def _split_login(url: str, token: GitToken | None) -> tuple[str, _Login | None]:
    """A password is taken out of the URL, because git hands the URL to its helper as an argument."""
    with_user = re.match(r"(https?://)([^/]+)@(.*)", url)
    if with_user:
        scheme, user, address = with_user.groups()
        if ":" not in user:
            return url, None
        return scheme + address, _Login(scheme + address, unquote(user))
    if token:
        return url, _Login(f"{token.server.rstrip('/')}/", f"x-access-token:{token.token}")
    return url, None
