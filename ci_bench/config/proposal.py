"""The thresholds as they will be once a pull request is merged. They do not judge it, but they must load."""

from pathlib import Path

from ci_bench.config.extending import load_with_parents
from ci_bench.config.files import File, Repository, ThresholdsSource, same_text
from ci_bench.config.thresholds import Thresholds
from ci_bench.errors import BrokenThresholds, GitHubError, ThresholdsError, ThresholdsUnreachable

_PROPOSED = "the pull request's head"


class Proposal:
    def __init__(self, source: ThresholdsSource, repository: Repository, checkout: Path | None, base: str) -> None:
        self._source, self._repository, self._checkout, self._base = source, repository, checkout, base
        self._own_files: dict[str, bytes | None] = {}  # those read so far, by path
        self._foreign_file: File | None = None  # set while the last one read lies outside the repository

    def load(self, path: str, *, is_required: bool) -> Thresholds | None:
        """None if the pull request leaves the thresholds alone, or if an outage hides what it does to them.

        Raises BrokenThresholds if it breaks them.
        """
        try:
            return self._load_if_edited(File(path, _PROPOSED), is_required)
        except (ThresholdsUnreachable, GitHubError):
            return None

    def _load_if_edited(self, file: File, is_required: bool) -> Thresholds | None:
        try:
            content = self._read(file)
            if content is None and is_required:
                raise ThresholdsError(f"{file.path} is deleted, but the workflow still names it")
            thresholds = load_with_parents(file, content or b"", self._read)
        except ThresholdsUnreachable:
            raise
        except ThresholdsError as error:
            if not self._differs_from([self._base]) or not self._differs_from(self._repository.starts()):
                return None
            # A stranger can name any file that our token or the runner can read, and the error would quote it.
            problem = f"it extends a file that is not valid: {self._foreign_file}" if self._foreign_file else error
            raise BrokenThresholds(f"this pull request breaks the thresholds: {problem}") from None
        return thresholds if self._differs_from([self._base]) else None

    def _read(self, file: File) -> bytes | None:
        self._foreign_file = None
        if file.is_committed_here:
            self._own_files[file.path] = self._after_the_merge(file.path)
            return self._own_files[file.path]
        content = self._source.read(file)
        if content is not None:
            self._foreign_file = file
        return content

    def _after_the_merge(self, path: str) -> bytes | None:
        folder = self._checkout or self._repository.root
        checked_out = self._source.read(File(str(folder / path)))
        if checked_out is not None:
            return checked_out
        head = self._repository.commit
        return self._source.read(File(path, head if head and self._repository.edits(path) else self._base))

    def _differs_from(self, refs: list[str]) -> bool:
        """Whether one of the files is as it is at none of the refs."""
        return any(
            not any(same_text(content, self._source.read(File(path, ref))) for ref in refs)
            for path, content in self._own_files.items()
        )
