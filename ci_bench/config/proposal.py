"""The thresholds as they will be once a pull request is merged. They do not judge it, but they must load."""

import os
from pathlib import Path

from ci_bench.config.extending import Chain
from ci_bench.config.files import File, Repository, ThresholdsSource, same_text
from ci_bench.config.thresholds import Thresholds
from ci_bench.errors import BrokenThresholds, ThresholdsError, ThresholdsUnreachable

_PROPOSED = "the pull request's head"


class Proposal:
    def __init__(self, source: ThresholdsSource, repository: Repository, checkout: Path | None, base: str) -> None:
        self._source, self._repository, self._base = source, repository, base
        self._folder = checkout or repository.root
        self._own_files: dict[str, bytes | None] = {}  # those read so far, by path

    def load(self, path: str, *, is_required: bool, fails_at_the_base: File | None = None) -> Thresholds | None:
        """None if the pull request leaves the thresholds alone, or if what it does to them cannot be told.

        Raises BrokenThresholds if it breaks them.
        """
        try:
            return self._load_if_edited(File(path, _PROPOSED), is_required, fails_at_the_base)
        except ThresholdsUnreachable:
            return None

    def _load_if_edited(self, file: File, is_required: bool, fails_at_the_base: File | None) -> Thresholds | None:
        chain = Chain(file, b"", self._read)
        try:
            content = self._read(file)
            if content is None and is_required:
                raise ThresholdsError(f"{file.path} is deleted, but the workflow still names it")
            chain = Chain(file, content or b"", self._read)
            thresholds = chain.load()
        except ThresholdsUnreachable:
            raise
        except ThresholdsError as error:
            is_inherited = not (self._differs_from([self._base]) and self._differs_from(self._repository.starts()))
            if is_inherited or chain.last_file == fails_at_the_base:
                return None
            problem = self._without_a_quotation(error, chain.last_file)
            raise BrokenThresholds(f"this pull request breaks the thresholds: {problem}") from None
        return thresholds if self._differs_from([self._base]) else None

    def _without_a_quotation(self, error: ThresholdsError, file: File) -> str:
        """A stranger can name or link to any file that our token or the runner can read, and the error may quote it."""
        if file.is_committed_here:
            is_ours = Path(os.path.realpath(self._folder / file.path)).is_relative_to(os.path.realpath(self._folder))
            return str(error) if is_ours else f"{file.path} is a link to a file that is not valid"
        return f"it extends {file}, which is not valid or cannot be read"

    def _read(self, file: File) -> bytes | None:
        if not file.is_committed_here:
            return self._source.read(file)
        self._own_files[file.path] = self._after_the_merge(file.path)
        return self._own_files[file.path]

    def _after_the_merge(self, path: str) -> bytes | None:
        """A checkout can be the base's, as on `pull_request_target`, or lack the file."""
        in_the_base = self._source.read(File(path, self._base))
        checked_out = self._source.read(File(str(self._folder / path)))
        if checked_out is not None and not same_text(checked_out, in_the_base):
            return checked_out
        head = self._repository.commit
        return self._source.read(File(path, head)) if head and self._repository.edits(path) else in_the_base

    def _differs_from(self, refs: list[str]) -> bool:
        """Whether any file read so far has a content that it has at none of these refs."""
        return any(
            not any(same_text(content, self._source.read(File(path, ref))) for ref in refs)
            for path, content in self._own_files.items()
        )
