"""A pull request's files, through the API. There may be no checkout, or the agent may have edited it."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from ci_bench.config.files import Repository
from ci_bench.core.change import Change, Unreadable
from ci_bench.core.errors import GitHubError
from ci_bench.github.client import GitHub, expecting_the_api
from ci_bench.github.context import Context
from ci_bench.github.repository import NotAFile, TooLarge, file_at

_MOST_LISTED = 3000  # GitHub's limit


class TooManyFiles(GitHubError):
    """The list is cut off, so it may leave out a change to the set-up."""

    is_outage = is_excusable = False


def pull_request_change(github: GitHub, context: Context, job: str | None) -> Change:
    repository, base, head = context.repository, context.base or "", context.commit or ""
    with expecting_the_api():
        files = list(github.pages(f"/repos/{repository}/pulls/{context.pull_request}/files"))
        paths = {str(each["filename"]) for each in files}
        paths.update(str(each["previous_filename"]) for each in files if each.get("previous_filename"))
    if len(files) >= _MOST_LISTED:
        raise TooManyFiles(f"GitHub lists only {_MOST_LISTED:,} of its files")

    @cache
    def start() -> str:
        return _merge_base(github, repository, base, head)

    @cache
    def read(path: str, ref: str) -> bytes | None:
        try:
            return file_at(github, repository, path, ref)
        except TooLarge:
            raise Unreadable(path) from None
        except NotAFile:
            return None

    return Change(
        paths=frozenset(paths),
        before=lambda path: read(path, start()),
        after=lambda path: read(path, head),
        workflow=context.workflow,
        job=job,
    )


def committed_files(
    github: GitHub, context: Context, open_change: Callable[[], Change] | None, workspace: Path
) -> Repository:
    """What finding the thresholds needs to know."""

    def edits(path: str) -> bool:
        with suppress(GitHubError):
            return open_change is not None and path in open_change().paths
        return False

    def starts() -> list[str]:
        """A checkout is the merge of the head into the base, or the head itself."""
        if not (context.base and context.commit):
            return []
        with suppress(GitHubError):
            return [context.base, _merge_base(github, context.repository, context.base, context.commit)]
        return [context.base]

    return Repository(
        root=workspace,
        file_at=cache(partial(file_at, github, context.repository)),
        commit=context.commit,
        bases=context.thresholds_refs,
        edits=edits,
        starts=starts,
    )


def _merge_base(github: GitHub, repository: str, base: str, head: str) -> str:
    try:
        with expecting_the_api():
            compared = github.request("GET", f"/repos/{repository}/compare/{base}...{head}", per_page=1)
            return str(compared["merge_base_commit"]["sha"])
    except GitHubError as error:
        if error.status != 404:  # which GitHub answers for commits with no common ancestor
            raise
        return base
