"""Tells from what git wrote which fault it met."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ci_bench.history.git import faults
from ci_bench.history.git.faults import Fault

_FULL = r"No space left on device|quota exceeded|Out of diskspace|not enough space"

# In each table the first match wins. The patterns are phrases, since a host's name can be any single word.
_BEFORE_THE_STATUS = (
    (rf"(^remote:|remote unpack failed|remote rejected).*({_FULL})", faults.REMOTE_FULL),
    (_FULL, faults.SCRATCH_FULL),
    (r"error: GH0(06|13)\b|hook declined|push declined|rule violations|protected branch", faults.RULES),
    (r"(tunnel failed, response|Received HTTP code) 40[357]\b|returned error: 407", faults.PROXY_REFUSES),
    (r"tunnel failed|from proxy after CONNECT|resolve proxy|Proxy CONNECT", faults.PROXY_UNREACHABLE),
)
_REASONS_TO_REFUSE = (
    (r"rate limit|too many requests|abuse detection", faults.RATE_LIMIT),
    (r"repository was archived", faults.ARCHIVED),
    (r"SAML SSO|IP allow list", faults.ACCESS_POLICY),
)
_WITHOUT_A_STATUS = (
    *_REASONS_TO_REFUSE,
    (r"couldn't find remote ref", faults.NO_SUCH_BRANCH),
    (r"mismatched algorithms|support this repository's hash algorithm", faults.OTHER_HASH),
    (
        r"could not read (Username|Password)|Authentication failed|denied \((publickey|password)",
        faults.BAD_CREDENTIALS,
    ),
    (r"repository +not found|does not appear to be a git repository", faults.NOT_FOUND),
    (
        r"SSL certificate|certificate (verif|subject name)|server verification failed|SSL CA cert|"
        r"error setting certificate|SSL peer certificate|schannel: .*certificate",
        faults.CERTIFICATE,
    ),
    (r"Host key verification failed", faults.HOST_KEY),
    (r"timed out|Operation too slow|Timeout was reached|connection timeout", faults.TIMED_OUT),
    (r"resolve host|(Failed|unable) to connect|connect to (host|server)|unable to look up", faults.UNREACHABLE),
    (r"Internal Server Error|error in commit_refs|\(failure\)", faults.server_error(None)),
    (r"insufficient permission|dubious ownership|: Permission denied|Read-only file system", faults.FILE_ACCESS),
    (r"exists; cannot create", faults.NAME_CLASH),
    (
        r"! \[rejected\]|cannot lock ref|failed to (update ref|lock)|incorrect old value|reference already exists",
        faults.BRANCH_MOVED,
    ),
    (r"is this a git repository|bad line length character|dumb http|git-http-push failed", faults.NOT_GIT),
    (
        r"RPC failed|hung up|unexpected disconnect|early EOF|Empty reply|transfer closed|bytes missing|"
        r"Connection (reset|closed)|(Recv|Send) failure|still expected|fatal: expected |not closed cleanly|"
        r"non-properly terminated|SSL_ERROR_SYSCALL|unexpected eof",
        faults.DROPPED,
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
        return faults.no_permission(permission)
    return _first_match(_WITHOUT_A_STATUS, text) or faults.UNKNOWN


def _fault_of_status(status: int, text: str, headers: Headers, permission: str) -> Fault:
    match status:
        case 401:
            return faults.BAD_CREDENTIALS
        case 403 if headers.is_rate_limit:
            return faults.RATE_LIMIT
        case 403 if re.search(r"(?m)^remote:", text):
            return _first_match(_REASONS_TO_REFUSE, text) or faults.no_permission(permission)
        case 403:
            return faults.unexplained_refusal(permission)
        case 404 | 410:
            return faults.NOT_FOUND
        case 408:
            return faults.TIMED_OUT
        case 429:
            return faults.RATE_LIMIT
        case 507:
            return faults.REMOTE_FULL
    return faults.server_error(status) if status >= 500 else faults.rejected_request(status)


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
