"""What ci-bench asks GitHub about a repository: files, a pull request's changes, labels, merges and authors."""

import base64
import hashlib
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ci_bench.config.files import CommittedFiles
from ci_bench.core.change import WORKFLOW_FOLDER, Change, UnreadableFile
from ci_bench.core.errors import GitHubError
from ci_bench.github.client import GitHub, expect_api_format
from ci_bench.github.context import EventContext

_PAGE_SIZE = 100
_MAX_LISTED_PULLS = 10_000  # as far as `GitHub.pages` goes
_MAX_EXTRA_PAGES = 10
_MAX_LISTED_FILES = 3000  # GitHub's limit
_JOB_TOKEN_AUTHOR = "github-actions[bot]"


class NotAFile(GitHubError):
    """The path is a folder, a submodule or a link that leads nowhere."""

    is_outage = False


class FileTooLarge(GitHubError):
    """GitHub leaves out the content of a file over 1 MB."""

    is_outage = False


class TooManyFiles(GitHubError):
    """The list of a pull request's files is cut off, so it may miss a change to the setup."""

    is_outage = is_tolerable = False


def file_at(github: GitHub, repository: str, path: str, ref: str) -> bytes | None:
    """Returns None if there is no such file."""
    try:
        found = github.request("GET", f"/repos/{repository}/contents/{quote(path)}", ref=ref)
    except GitHubError as error:
        if error.status == 404:
            return None
        if error.status == 403 and "up to 1 MB" in str(error):  # as older servers say it
            raise FileTooLarge("it is over 1 MB") from None
        raise
    if isinstance(found, dict) and found.get("encoding") == "none":
        raise FileTooLarge("it is over 1 MB")
    if not isinstance(found, dict) or found.get("encoding") != "base64":
        raise NotAFile("it is not a file")
    with expect_api_format():
        return base64.b64decode(found["content"])


def read_with_any_token(
    api_url: str | None, tokens: Sequence[str | None], repository: str, path: str, ref: str
) -> bytes | None:
    """Tries each token in turn, since GitHub hides a private repository from one that may not read it."""
    first_error = None
    for token in list(dict.fromkeys(filter(None, tokens))) or [""]:
        try:
            with closing(GitHub(api_url, token)) as github:
                content = file_at(github, repository, path, ref)
        except GitHubError as error:
            if error.status not in (401, 403):
                raise
            first_error, content = first_error or error, None
        if content is not None:
            return content
    if first_error:
        raise first_error
    return None


def pull_request_change(github: GitHub, context: EventContext, job: str | None) -> Change:
    """Reads through the API, since there may be no checkout, or the agent may have edited it."""
    repository, base, head = context.repository, context.base or "", context.commit or ""
    with expect_api_format():
        files = list(github.pages(f"/repos/{repository}/pulls/{context.pull_request}/files"))
        paths = {str(each["filename"]) for each in files}
        paths.update(str(each["previous_filename"]) for each in files if each.get("previous_filename"))
    if len(files) >= _MAX_LISTED_FILES:
        raise TooManyFiles(f"GitHub lists only {_MAX_LISTED_FILES:,} of its files")

    @cache
    def start() -> str:
        return _merge_base(github, repository, base, head)

    @cache
    def read(path: str, ref: str) -> bytes | None:
        try:
            return file_at(github, repository, path, ref)
        except FileTooLarge:
            raise UnreadableFile(path) from None
        except NotAFile:
            return None

    @cache
    def list_workflows() -> list[str]:
        try:
            entries = github.request("GET", f"/repos/{repository}/contents/{WORKFLOW_FOLDER}", ref=head)
        except GitHubError as error:
            if error.status == 404:
                return []
            raise
        with expect_api_format():
            return [str(entry["path"]) for entry in entries]

    return Change(
        paths=frozenset(paths),
        before=lambda path: read(path, start()),
        after=lambda path: read(path, head),
        list_workflows=list_workflows,
        workflow=context.workflow,
        job=job,
    )


def committed_files(
    github: GitHub, context: EventContext, open_change: Callable[[], Change] | None, workspace: Path
) -> CommittedFiles:
    """Gives access to the committed thresholds files. A branch without a pull request builds on the default one."""
    base, tip = context.base or context.default_branch, quote(context.default_branch or context.commit or "HEAD")

    def edits(path: str) -> bool:
        with suppress(GitHubError):
            return open_change is None or path in open_change().paths
        return False

    def starts() -> list[str]:
        """Returns the commits that a checkout may build on: it is the head merged into the base, or the head."""
        if not (base and context.commit):
            return []
        with suppress(GitHubError):
            return [base, _merge_base(github, context.repository, base, context.commit)]
        return [base]

    return CommittedFiles(
        root=workspace,
        file_at=cache(partial(file_at, github, context.repository)),
        commit=context.commit,
        bases=context.thresholds_refs,
        edits=edits,
        starts=starts,
        # This needs the same permission as reading a file, and cannot be missing.
        check_access=partial(github.request, "GET", f"/repos/{context.repository}/compare/{tip}...{tip}"),
        subject="pull request" if context.pull_request else "branch",
    )


def _merge_base(github: GitHub, repository: str, base: str, head: str) -> str:
    try:
        with expect_api_format():
            compared = github.request("GET", f"/repos/{repository}/compare/{base}...{head}", per_page=1)
            return str(compared["merge_base_commit"]["sha"])
    except GitHubError as error:
        if error.status != 404:  # which GitHub answers for commits with no common ancestor
            raise
        return base


def head_commit(github: GitHub, repository: str, pull_request: int) -> str:
    with expect_api_format():
        return str(github.request("GET", f"/repos/{repository}/pulls/{pull_request}")["head"]["sha"])


def has_label(github: GitHub, repository: str, pull_request: int, label: str) -> bool:
    """Asks the API, since a re-run job gets the event of its first attempt."""
    with expect_api_format():
        labels = github.pages(f"/repos/{repository}/issues/{pull_request}/labels")
        return any(each["name"].lower() == label.lower() for each in labels)


def last_labelled_at(github: GitHub, repository: str, pull_request: int, label: str) -> str:
    """Returns GitHub's timestamp of when the label was last added, or "" if it never was."""
    with expect_api_format():
        events = github.pages(f"/repos/{repository}/issues/{pull_request}/events")
        times = (
            str(each["created_at"])
            for each in events
            if each["event"] == "labeled" and each["label"]["name"].lower() == label.lower()
        )
        return max(times, default="")


def merge_states(github: GitHub, repository: str, numbers: Collection[int]) -> Iterator[tuple[int, bool]]:
    """Yields each pull request's number and whether it is merged, from the list of closed ones.

    If only a few remain far down the list, they are fetched one by one, which takes fewer requests.
    """
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository) or {".", ".."} & set(repository.split("/")):
        raise GitHubError("the repository's name is not OWNER/NAME", 400)
    pending = sorted(numbers)
    closed = github.pages(f"/repos/{repository}/pulls", state="closed", sort="created", direction="desc")
    with expect_api_format():
        for count, pull in enumerate(closed, 1):
            while pending and pending[-1] >= pull["number"]:
                number = pending.pop()
                yield number, number == pull["number"] and bool(pull["merged_at"])
            if not pending:
                return
            pages_to_go = (pull["number"] - pending[0]) // _PAGE_SIZE
            is_far_down = count % _PAGE_SIZE == 0 and pages_to_go > len(pending) + _MAX_EXTRA_PAGES
            if is_far_down or count == _MAX_LISTED_PULLS:
                yield from ((number, _is_merged(github, repository, number)) for number in pending)
                return
    yield from ((number, False) for number in pending)


def _is_merged(github: GitHub, repository: str, number: int) -> bool:
    try:
        return bool(github.request("GET", f"/repos/{repository}/pulls/{number}")["merged_at"])
    except GitHubError as error:
        if error.status == 404:
            return False
        raise


def comment_marker(subject: str) -> str:
    """Returns the hidden first line by which we find our comment or issue on a subject again."""
    return f"<!-- ci-bench:{hashlib.sha256(subject.encode()).hexdigest()[:16]} -->"


class TokenIdentity:
    """Tells our own comments and issues from copies. Anyone can copy a marker, but not its author."""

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
