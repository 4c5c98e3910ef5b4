"""Git's settings. They go through its environment, so that no URL or token shows among a process's arguments."""

import base64
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import unquote

_NOT_FOR_GIT = re.compile(
    r"CI_BENCH_.*|GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|SHALLOW_FILE|.*OBJECT.*|TRACE.*|CURL_VERBOSE|"
    r"DEFAULT_HASH|DEFAULT_REF_FORMAT)"
)
STALL_SETTINGS = (("http.lowspeedlimit", "1"), ("http.lowspeedtime", "30"))  # bytes a second, and seconds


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


def git_environments(
    url: str, environ: Mapping[str, str], token: GitToken | None
) -> tuple[list[dict[str, str]], list[str]]:
    """The variables to run git with, for each login in turn, and the secrets that must be kept out of messages."""
    url, logins = _split_logins(url, token)
    settings = [
        ("remote.origin.url", url),
        ("gc.auto", "0"),
        ("maintenance.auto", "false"),
        ("push.followTags", "false"),
        ("push.negotiate", "false"),
        ("init.defaultRefFormat", "files"),
        ("protocol.version", "2"),  # older ones cannot ask for a single file
    ]
    is_local = url.startswith("file://") or ":" not in url[2:]
    if is_local:  # a local remote filters only when told to
        settings.append(("remote.origin.uploadpack", "git -c uploadpack.allowFilter=true upload-pack"))
    variables = {name: value for name, value in environ.items() if not _NOT_FOR_GIT.fullmatch(name)}
    variables |= {"GIT_TERMINAL_PROMPT": "0", "GIT_NO_LAZY_FETCH": "1", "LC_ALL": "C"}
    variables = with_settings(variables, settings)

    environments, secrets = [], []
    for login in logins:
        encoded = base64.b64encode(login.user_and_password.encode()).decode()
        secrets += [encoded, login.user_and_password.partition(":")[2]]
        login_settings = [
            (f"http.{login.url}.extraheader", ""),  # drops any header that the user's settings hold
            (f"http.{login.url}.extraheader", f"Authorization: Basic {encoded}"),
            (f"credential.{login.url.rstrip('/')}.helper", ""),  # a helper could wait for a dialog
        ]
        environments.append(with_settings(variables, login_settings))
    longest_first = sorted(filter(None, secrets), key=len, reverse=True)  # one secret can hold another
    return environments or [variables], longest_first


def with_settings(variables: dict[str, str], settings: Sequence[tuple[str, str]]) -> dict[str, str]:
    inherited = int(variables.get("GIT_CONFIG_COUNT") or 0)
    added = {"GIT_CONFIG_COUNT": str(inherited + len(settings))}
    for index, (key, value) in enumerate(settings, inherited):
        added |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return variables | added


def _split_logins(url: str, token: GitToken | None) -> tuple[str, list[_Login]]:
    """A password is taken out of the URL, because git hands the URL to its helper as an argument."""
    with_user = re.match(r"(https?://)([^/]+)@(.*)", url)
    if with_user:
        scheme, user, address = with_user.groups()
        if ":" not in user:
            return url, []
        return scheme + address, [_Login(scheme + address, unquote(user))]
    if not token:
        return url, []
    tokens = [token.token]
    if token.fallback and token.fallback != token.token:
        tokens.append(token.fallback)
    return url, [_Login(f"{token.server.rstrip('/')}/", f"x-access-token:{each}") for each in tokens]
