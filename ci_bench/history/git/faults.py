"""The ways in which git can fail, each with its words and how often it is worth trying."""

from typing import NamedTuple

from ci_bench.history import disk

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

SCRATCH_FULL = Fault(disk.FULL, "free some space in the temporary folder, or set TMPDIR")
REMOTE_FULL = Fault("the disk of the history's host is full", "free some space there")
NO_SUCH_BRANCH = Fault("the history branch cannot be fetched", "try again")
OTHER_HASH = Fault("git cannot use the repository's hash algorithm", "upgrade git")
UNKNOWN = Fault("git failed, for a reason that the log gives", "see what it said", TRANSIENT)
