"""A pull request's Change, through the API. There may be no checkout, or the agent may have edited it."""

from functools import cache

from ci_bench.diffs.change import Change, Unreadable
from ci_bench.errors import GitHubError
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
        return merge_base(github, repository, base, head)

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


def merge_base(github: GitHub, repository: str, base: str, head: str) -> str:
    try:
        with expecting_the_api():
            compared = github.request("GET", f"/repos/{repository}/compare/{base}...{head}", per_page=1)
            return str(compared["merge_base_commit"]["sha"])
    except GitHubError as error:
        if error.status != 404:  # which GitHub answers for commits with no common ancestor
            raise
        return base
