"""What ci-bench asks about a repository: files, labels and merges.

Tells our own comments and issues from copies. Anyone can copy a marker, but not its author.
"""

import base64
import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any
from urllib.parse import quote

from ci_bench.core.errors import GitHubError
from ci_bench.github.client import GitHub, expecting_the_api

_PAGE_SIZE = 100
_MOST_LISTED = 10_000  # as far as `GitHub.pages` goes
_SPARE_PAGES = 10


class NotAFile(GitHubError):
    """The path is a folder, a submodule or a link that leads nowhere."""

    is_outage = False


class TooLarge(GitHubError):
    """GitHub leaves out the content of a file over 1 MB."""

    is_outage = False


def file_at(github: GitHub, repository: str, path: str, ref: str) -> bytes | None:
    """None if there is no such file."""
    try:
        found = github.request("GET", f"/repos/{repository}/contents/{quote(path)}", ref=ref)
    except GitHubError as error:
        if error.status == 404:
            return None
        if error.status == 403 and "up to 1 MB" in str(error):  # as older servers say it
            raise TooLarge("it is over 1 MB") from None
        raise
    if isinstance(found, dict) and found.get("encoding") == "none":
        raise TooLarge("it is over 1 MB")
    if not isinstance(found, dict) or found.get("encoding") != "base64":
        raise NotAFile("it is not a file")
    with expecting_the_api():
        return base64.b64decode(found["content"])


def file_with_any_token(
    api_url: str | None, tokens: Sequence[str | None], repository: str, path: str, ref: str
) -> bytes | None:
    """GitHub hides a private repository from a token that may not read it, so each token is tried in turn."""
    refusal = None
    for token in list(dict.fromkeys(filter(None, tokens))) or [""]:
        try:
            with closing(GitHub(api_url, token)) as github:
                content = file_at(github, repository, path, ref)
        except GitHubError as error:
            if error.status not in (401, 403):
                raise
            refusal, content = refusal or error, None
        if content is not None:
            return content
    if refusal:
        raise refusal
    return None


def head_of(github: GitHub, repository: str, pull_request: int) -> str:
    with expecting_the_api():
        return str(github.request("GET", f"/repos/{repository}/pulls/{pull_request}")["head"]["sha"])


def has_label(github: GitHub, repository: str, pull_request: int, label: str) -> bool:
    """Asks the API and not the event, because a job that is run again gets the event of its first attempt."""
    with expecting_the_api():
        labels = github.pages(f"/repos/{repository}/issues/{pull_request}/labels")
        return any(each["name"].lower() == label.lower() for each in labels)


def last_labelled(github: GitHub, repository: str, pull_request: int, label: str) -> str:
    """When the label was last added, in GitHub's own clock and spelling."""
    with expecting_the_api():
        events = github.pages(f"/repos/{repository}/issues/{pull_request}/events")
        times = (
            str(each["created_at"])
            for each in events
            if each["event"] == "labeled" and each["label"]["name"].lower() == label.lower()
        )
        return max(times, default="")


def merge_states(github: GitHub, repository: str, numbers: Collection[int]) -> Iterator[tuple[int, bool]]:
    """Whether each pull request is merged, from the list of closed ones. One that is not listed is not merged.

    A few that lie far down the list are asked for by themselves, which takes fewer requests.
    """
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository) or {".", ".."} & set(repository.split("/")):
        raise GitHubError("the repository's name is not OWNER/NAME", 400)
    waiting = sorted(numbers)
    closed = github.pages(f"/repos/{repository}/pulls", state="closed", sort="created", direction="desc")
    with expecting_the_api():
        for count, pull in enumerate(closed, 1):
            while waiting and waiting[-1] >= pull["number"]:
                number = waiting.pop()
                yield number, number == pull["number"] and bool(pull["merged_at"])
            if not waiting:
                return
            pages_to_go = (pull["number"] - waiting[0]) // _PAGE_SIZE
            if count == _MOST_LISTED or (count % _PAGE_SIZE == 0 and pages_to_go > len(waiting) + _SPARE_PAGES):
                yield from ((number, _is_merged(github, repository, number)) for number in waiting)
                return
    yield from ((number, False) for number in waiting)


def _is_merged(github: GitHub, repository: str, number: int) -> bool:
    try:
        return bool(github.request("GET", f"/repos/{repository}/pulls/{number}")["merged_at"])
    except GitHubError as error:
        if error.status == 404:
            return False
        raise


_JOB_TOKEN_AUTHOR = "github-actions[bot]"


def marker_of(subject: str) -> str:
    return f"<!-- ci-bench:{hashlib.sha256(subject.encode()).hexdigest()[:16]} -->"


class Identity:
    def __init__(self, github: GitHub, uses_job_token: bool) -> None:
        self._github, self._uses_job_token = github, uses_job_token

    def wrote(self, post: dict[str, Any], marker: str) -> bool:
        if not (post.get("body") or "").startswith(marker):
            return False
        author = post.get("user") or {}
        if self.login:
            return bool(author.get("login") == self.login)
        return bool(author.get("type") == "Bot")

    @cached_property
    def login(self) -> str | None:
        """The token's user. None for a GitHub App's token, since GitHub does not tell an app its own login."""
        try:
            return str(self._github.request("GET", "/user")["login"])
        except GitHubError as error:
            if error.status not in (401, 403, 404):
                raise
            return _JOB_TOKEN_AUTHOR if self._uses_job_token else None
