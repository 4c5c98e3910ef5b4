"""The ways in which git can fail, each with its words and how often it is worth trying.

Tells from what git wrote which fault it met.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

TRANSIENT = 4  # tries


class Fault(NamedTuple):
    cause: str  # a public comment shows it
    advice: str
    tries: int = 1
    refuses_token: bool = False  # another token may be accepted


def server_error(status: int | None) -> Fault:
    cause = f"the history's host had a server error (HTTP {status})" if status else "the history's host had an error"
    return Fault(cause, "try again later", TRANSIENT)


def rejected_request(status: int) -> Fault:
    return Fault(f"the history's host rejected the request (HTTP {status})", "check the URL and any proxy")


def no_permission(permission: str) -> Fault:
    return Fault(f"the token lacks `{permission}`", "grant it, or use another token", refuses_token=True)


def unexplained_refusal(permission: str) -> Fault:
    """Git drops the text of most answers, so a rate limit that sets no header looks just like this."""
    cause = f"the history's host refused the token (HTTP 403), which probably lacks `{permission}`"
    return Fault(cause, "if it has that, look for a rate limit or a firewall", tries=2, refuses_token=True)


TIMED_OUT = Fault("the history's host timed out", "try again later", TRANSIENT)
RATE_LIMIT = Fault("the history's host applied a rate limit", "try again later", TRANSIENT)
DROPPED = Fault("the connection to the history's host was dropped", "try again later", TRANSIENT)
UNREACHABLE = Fault("the history's host or its proxy cannot be reached", "check the URL and the network", TRANSIENT)
PROXY_UNREACHABLE = Fault("the proxy cannot be reached, or cannot reach the host", "check the proxy", TRANSIENT)
PROXY_REFUSES = Fault("the proxy refuses the connection", "check the proxy's login and what it allows")
NOT_GIT = Fault("the history's host did not answer as a git server", "check the URL and any proxy", TRANSIENT)
INCOMPLETE = Fault("the history's host did not send all files", "try again later", TRANSIENT)
CERTIFICATE = Fault(
    "the certificate of the history's host cannot be verified",
    "add its authority to the system's store, or name it in GIT_SSL_CAINFO",
)
HOST_KEY = Fault("the SSH key of the history's host cannot be verified", "check known_hosts")

BAD_CREDENTIALS = Fault(
    "the credentials are missing or were refused", "check that there are some, and have not expired", refuses_token=True
)
NOT_FOUND = Fault(
    "the history's repository was not found",
    "check the URL; a private repository is also hidden from a token that is not meant for it",
    refuses_token=True,
)
ACCESS_POLICY = Fault(
    "the organisation's single sign-on or IP allow list refuses access",
    "authorise the token, or allow the runner's address",
    refuses_token=True,
)
ARCHIVED = Fault("the history's repository is archived", "unarchive it, or move the history")
FILE_ACCESS = Fault("the file system denies access to the repository", "check its owner and its mode")
RULES = Fault(
    "a ruleset or branch protection refuses pushes to the history branch",
    "exempt the branch from that rule or hook",
)
NAME_CLASH = Fault("the history branch's name clashes with another branch", "choose another name")
BRANCH_MOVED = Fault("other jobs kept changing or locking the history branch", "try again")

SCRATCH_FULL = Fault("the disk is full", "free some space in the temporary folder, or set TMPDIR")
REMOTE_FULL = Fault("the disk of the history's host is full", "free some space there")
NO_SUCH_BRANCH = Fault("the history branch cannot be fetched", "try again")
OTHER_HASH = Fault("git cannot use the repository's hash algorithm", "upgrade git")
UNKNOWN = Fault("git failed, for a reason that the log gives", "see what it said", TRANSIENT)


_FULL = r"No space left on device|quota exceeded|Out of diskspace|not enough space"

# In each table the first match wins. The patterns are phrases, since a host's name can be any single word.
_BEFORE_THE_STATUS = (
    (rf"(^remote:|remote unpack failed|remote rejected).*({_FULL})", REMOTE_FULL),
    (_FULL, SCRATCH_FULL),
    (r"error: GH0(06|13)\b|hook declined|push declined|rule violations|protected branch", RULES),
    (r"(tunnel failed, response|Received HTTP code) 40[357]\b|returned error: 407", PROXY_REFUSES),
    (r"tunnel failed|from proxy after CONNECT|resolve proxy|Proxy CONNECT", PROXY_UNREACHABLE),
)
_REASONS_TO_REFUSE = (
    (r"rate limit|too many requests|abuse detection", RATE_LIMIT),
    (r"repository was archived", ARCHIVED),
    (r"SAML SSO|IP allow list", ACCESS_POLICY),
)
_WITHOUT_A_STATUS = (
    *_REASONS_TO_REFUSE,
    (r"couldn't find remote ref", NO_SUCH_BRANCH),
    (r"mismatched algorithms|support this repository's hash algorithm", OTHER_HASH),
    (
        r"could not read (Username|Password)|Authentication failed|denied \((publickey|password)",
        BAD_CREDENTIALS,
    ),
    (r"repository +not found|does not appear to be a git repository", NOT_FOUND),
    (
        r"SSL certificate|certificate (verif|subject name)|server verification failed|SSL CA cert|"
        r"error setting certificate|SSL peer certificate|schannel: .*certificate",
        CERTIFICATE,
    ),
    (r"Host key verification failed", HOST_KEY),
    (r"timed out|Operation too slow|Timeout was reached|connection timeout", TIMED_OUT),
    (r"resolve host|(Failed|unable) to connect|connect to (host|server)|unable to look up", UNREACHABLE),
    (r"Internal Server Error|error in commit_refs|\(failure\)", server_error(None)),
    (r"insufficient permission|dubious ownership|: Permission denied|Read-only file system", FILE_ACCESS),
    (r"exists; cannot create", NAME_CLASH),
    (
        r"! \[rejected\]|cannot lock ref|failed to (update ref|lock)|incorrect old value|reference already exists",
        BRANCH_MOVED,
    ),
    (r"is this a git repository|bad line length character|dumb http|git-http-push failed", NOT_GIT),
    (
        r"RPC failed|hung up|unexpected disconnect|early EOF|Empty reply|transfer closed|bytes missing|"
        r"Connection (reset|closed)|(Recv|Send) failure|still expected|fatal: expected |not closed cleanly|"
        r"non-properly terminated|SSL_ERROR_SYSCALL|unexpected eof",
        DROPPED,
    ),
)
_NO_PERMISSION = r"Permission to +denied|access to repository not granted|\(permission denied\)|marked as read only"


class Headers(NamedTuple):
    """What the HTTP headers said, and git does not pass on."""

    retry_after: int | None = None
    is_rate_limit: bool = False
    is_foreign: bool = False  # no answer came from a git server


def headers_in(curl_trace: str) -> Headers:
    received = "\n".join(re.findall(r"<= Recv header: (.*)", curl_trace)).lower()
    last = re.split(r"(?m)^http/", received)[-1]
    wait = re.search(r"(?m)^retry-after: *(\d{1,9})\b", last)
    return Headers(
        retry_after=int(wait[1]) if wait else None,
        is_rate_limit=bool(re.search(r"(?m)^(retry-after:|x-ratelimit-remaining: *0\b)", last)),
        is_foreign=bool(received) and "application/x-git" not in received,
    )


def fault_in(complaint: str, headers: Headers, permission: str, paths: Iterable[str]) -> Fault:
    """`permission` is what the command needs. `paths` are those that git may have quoted."""
    text = _without_names(complaint, paths)
    fault = _first_match(_BEFORE_THE_STATUS, text)
    if fault:
        return fault
    status = re.search(r"(?:returned error:|RPC failed; HTTP) ([45]\d\d)\b", text)
    if status:
        return _fault_of_status(int(status[1]), text, headers, permission)
    if re.search(_NO_PERMISSION, text):
        return no_permission(permission)
    return _first_match(_WITHOUT_A_STATUS, text) or UNKNOWN


def _fault_of_status(status: int, text: str, headers: Headers, permission: str) -> Fault:
    match status:
        case 401:
            return BAD_CREDENTIALS
        case 403 if headers.is_rate_limit:
            return RATE_LIMIT
        case 403 if re.search(r"(?m)^remote:", text):
            return _first_match(_REASONS_TO_REFUSE, text) or no_permission(permission)
        case 403:
            return unexplained_refusal(permission)
        case 404 | 410:
            return NOT_FOUND
        case 408:
            return TIMED_OUT
        case 429:
            return RATE_LIMIT
        case 507:
            return REMOTE_FULL
    return server_error(status) if status >= 500 else rejected_request(status)


def _first_match(table: Iterable[tuple[str, Fault]], text: str) -> Fault | None:
    for pattern, fault in table:
        if re.search(pattern, text, re.IGNORECASE | re.MULTILINE):
            return fault
    return None


def _without_names(complaint: str, paths: Iterable[str]) -> str:
    """A URL, a path or a branch can hold any word or number."""
    for path in paths:
        if " " in path:  # the patterns below would take only its first word
            complaint = complaint.replace(path, "/")
    return re.sub(r"(?m)^To .*|-> \S+|(?<!\S)\S*[/\\]\S*|(?<!\w)'[^'\n]*'", "", complaint)
