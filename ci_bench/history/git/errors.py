"""Sorts git's failures into a few kinds, by what can be done about them. Git's own words give the details."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ci_bench.core.errors import HistoryError

_TRANSIENT_TRIES = 4


class GitFault(NamedTuple):
    cause: str  # a public comment shows it
    advice: str
    tries: int = 1
    refuses_token: bool = False  # another token may be accepted


class GitFailed(HistoryError):
    def __init__(self, message: str, cause: str, fault: GitFault, retry_after: int) -> None:
        super().__init__(message, cause)
        self.fault = fault
        self.retry_after = retry_after  # the seconds that the host asks us to wait


UNAVAILABLE = GitFault(
    "a request to the history's host failed or timed out",
    "check the URL, the network and any proxy, or try again later",
    tries=_TRANSIENT_TRIES,
)
NO_ACCESS = GitFault(
    "the history's repository was not found, or access to it was refused",
    "check the URL, and that your token or git credentials give access to that repository",
    refuses_token=True,
)
_NO_PERMISSION = GitFault(
    "the token lacks `{permission}`",
    "add that to the workflow's `permissions`, or give a token that has it as `baseline-token`",
    refuses_token=True,
)
REJECTED = GitFault(
    "a ruleset, a hook or a restriction of the history's repository refuses the request",
    "exempt the branch from that rule, or use another branch or repository",
)
_BLOCKED = GitFault(
    "a proxy refuses the connection, or the host's certificate or SSH key cannot be verified",
    "check the proxy's login, set GIT_SSL_CAINFO to your CA file, or add the host to known_hosts",
)
DISK_FULL = GitFault("the disk is full, here or on the history's host", "free some space, or set TMPDIR")
LOCAL_FAILURE = GitFault("git failed, for a reason that the log gives", "fix what git's message names, and try again")

# `Branch` recovers from these, so users seldom see them.
BRANCH_MOVED = GitFault("other jobs kept changing or locking the history branch", "try again")
NO_SUCH_BRANCH = GitFault("the history branch cannot be fetched", "try again")
OTHER_HASH = GitFault("git cannot use the repository's hash algorithm", "upgrade git")

# Git drops the text of most answers, so a rate limit that sets no header looks like a missing permission.
_FORBIDDEN = GitFault(
    "the history's host answered HTTP 403: a rate limit applies, or the token lacks `{permission}`",
    "add that to the workflow's `permissions`, or try again later",
    tries=2,
    refuses_token=True,
)
_RATE_LIMIT = GitFault("the history's host applied a rate limit", "try again later", tries=_TRANSIENT_TRIES)
_STATUSES = {
    401: NO_ACCESS,
    404: NO_ACCESS,
    407: _BLOCKED,
    408: UNAVAILABLE,
    410: NO_ACCESS,
    429: _RATE_LIMIT,
    507: DISK_FULL,
}

# The first match wins. The patterns are phrases, since a host's name can be any single word.
_PATTERNS = (
    (r"No space left on device|quota exceeded|Out of diskspace|not enough space", DISK_FULL),
    (r"error: GH0(06|13)\b|hook declined|push declined|rule violations|protected branch", REJECTED),
    (r"(tunnel failed, response|Received HTTP code) 40[357]\b", _BLOCKED),
    (r"Permission to +denied|repository not granted|\(permission denied\)|marked as read only", _NO_PERMISSION),
    (r"rate limit|too many requests|abuse detection", _RATE_LIMIT),
    (r"repository was archived|exists; cannot create", REJECTED),
    (r"SAML SSO|IP allow list", NO_ACCESS),
    (r"couldn't find remote ref", NO_SUCH_BRANCH),
    (r"mismatched algorithms|support this repository's hash algorithm", OTHER_HASH),
    (r"could not read (Username|Password)|Authentication failed|denied \((publickey|password)", NO_ACCESS),
    (r"repository +not found|does not appear to be a git repository", NO_ACCESS),
    (r"SSL (peer )?certificate|certificate (verif|subject name)|(server|Host key) verification failed", _BLOCKED),
    (r"SSL CA cert|error setting certificate|schannel: .*certificate", _BLOCKED),
    # This comes before the next two patterns, which can match the same messages.
    (r"timed out|to connect|connect to (host|server)|Internal Server Error|commit_refs|\(failure\)", UNAVAILABLE),
    (r"insufficient permission|dubious ownership|: Permission denied|Read-only file system", NO_ACCESS),
    (
        r"! \[rejected\]|cannot lock ref|failed to (update ref|lock)|incorrect old value|reference already exists",
        BRANCH_MOVED,
    ),
)


class HttpHeaders(NamedTuple):
    """What the host's headers said. Git does not pass them on, so they are read from curl's trace."""

    retry_after: int = 0
    is_rate_limit: bool = False
    is_foreign: bool = False  # there were answers, but none came from a git server

    @classmethod
    def from_trace(cls, trace: str) -> "HttpHeaders":
        received = "\n".join(re.findall(r"<= Recv header: (.*)", trace)).lower()
        last_answer = re.split(r"(?m)^http/", received)[-1]
        wait = re.search(r"(?m)^retry-after: *(\d{1,9})\b", last_answer)
        return cls(
            retry_after=int(wait[1]) if wait else 0,
            is_rate_limit=bool(re.search(r"(?m)^(retry-after:|x-ratelimit-remaining: *0\b)", last_answer)),
            is_foreign=bool(received) and "application/x-git" not in received,
        )


def classify(stderr: str, headers: HttpHeaders, paths: Iterable[str]) -> GitFault | None:
    """Returns None for a failure that is not recognised. `paths` are those that git may have quoted."""
    text = _without_names(stderr, paths)
    found = re.search(r"(?:returned error:|RPC failed; HTTP) ([45]\d\d)\b", text)
    reason = next((fault for pattern, fault in _PATTERNS if re.search(pattern, text, re.IGNORECASE)), None)
    if not found or reason in (DISK_FULL, REJECTED):
        return reason
    status = int(found[1])
    if status in _STATUSES:
        return _STATUSES[status]
    if status >= 500:
        return GitFault(f"the history's host had a server error (HTTP {status})", "try again later", _TRANSIENT_TRIES)
    if status != 403:
        return REJECTED
    if headers.is_rate_limit:
        return _RATE_LIMIT
    if not re.search(r"(?m)^remote:", text):
        return _FORBIDDEN
    return reason if reason in (_RATE_LIMIT, NO_ACCESS) else _NO_PERMISSION


def _without_names(stderr: str, paths: Iterable[str]) -> str:
    """Removes URLs, paths and branch names, since they can hold any word or number."""
    for path in paths:
        if " " in path:  # the pattern below would remove only its first word
            stderr = stderr.replace(path, "/")
    return re.sub(r"(?m)^To .*|-> \S+|(?<!\S)\S*[/\\]\S*|(?<!\w)'[^'\n]*'", "", stderr)
