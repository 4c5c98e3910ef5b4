"""A pull request's files before and after it, whether they come from GitHub or from local git."""

from collections.abc import Callable

from msgspec import Struct

from ci_bench.core.files import ENCODING

WORKFLOW_FOLDER = ".github/workflows"

FileAt = Callable[[str], bytes | None]  # by path, with links followed; None if there is no such file


class UnreadableFile(Exception):
    """A file is too large, or cannot be parsed. The rest of the change is still read."""

    def __init__(self, path: str) -> None:
        self.path = path


class Change(Struct, frozen=True, kw_only=True):
    paths: frozenset[str]  # a renamed file has both of its names here
    before: FileAt  # where the branch left its base, so that later commits to the base do not count
    after: FileAt
    list_workflows: Callable[[], list[str]] = list  # their paths, after the change
    workflow: str | None = None  # the path of the workflow that is running, if that is known
    job: str | None = None  # the key of the running job in that workflow

    @property
    def changes_workflow(self) -> bool:
        return self.workflow in self.paths


def text_at(file_at: FileAt, path: str) -> str | None:
    content = file_at(path)
    return None if content is None else content.decode(ENCODING, "replace").replace("\r\n", "\n")
