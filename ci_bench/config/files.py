"""Where thresholds files can lie, and reading them from there."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field

from ci_bench import size_limits
from ci_bench.errors import GitHubError, ThresholdsError, ThresholdsUnreachable
from ci_bench.text.escape import code

RemoteFileAt = Callable[[str, str, str], bytes | None]  # takes a repository, a path and a ref


class File(NamedTuple):
    path: str
    ref: str | None = None  # None for a file on disk
    repository: str | None = None  # None for the job's own

    def __str__(self) -> str:
        if self.repository:
            return f"{self.repository}/{self.path}@{self.ref}"
        return f"{self.path} at {self.ref}" if self.ref else self.path

    @property
    def is_committed_here(self) -> bool:
        return self.ref is not None and self.repository is None


class Repository(Struct, frozen=True, kw_only=True):
    """Files as they were committed, which a job cannot have changed."""

    root: Path  # its checkout, if it has one, is this folder or lies within it
    file_at: Callable[[str, str], bytes | None]  # takes a path and a ref
    commit: str | None = None
    bases: tuple[str, ...] = ()  # a pull request gets the thresholds of the first of these refs that has any
    edits: Callable[[str], bool] = lambda path: False  # whether the pull request is known to change a path
    starts: Callable[[], list[str]] = list  # the commits from which the pull request can have inherited a file


class ThresholdsSource(Struct, frozen=True, kw_only=True):
    named: str | None = None  # the file that the user chose
    folder: Path = field(default_factory=Path)  # where a relative name starts
    repository: Repository | None = None
    remote_file_at: RemoteFileAt | None = None

    def read(self, file: File) -> bytes | None:
        """None if there is no such file."""
        try:
            if file.ref is None:
                return self._read_from_disk(file.path)
            if file.repository and self.remote_file_at:
                return self.remote_file_at(file.repository, file.path, file.ref)
            if file.is_committed_here and self.repository:
                return self.repository.file_at(file.path, file.ref)
            return None
        except GitHubError as error:
            kind = ThresholdsUnreachable if error.is_outage or error.status == 401 else ThresholdsError
            problem = f"{code(str(file), 200)} cannot be read ({code(str(error), 200)})"
            raise kind(f"{problem}; {error.advice('`contents: read`')}") from None

    def normal_path(self, name: str) -> Path:
        """Links are not resolved: a pull request could turn the file into one that leads out of the workspace."""
        return Path(os.path.normpath(self.folder / name))

    def _read_from_disk(self, name: str) -> bytes | None:
        if self.repository:
            path = self.normal_path(name)
            is_there = os.path.isfile(path)  # noqa: PTH113 - a pull request could have put a pipe or a folder there
        else:
            path = self.folder / name
            is_there = os.path.exists(path)  # noqa: PTH110 - pathlib's raises on some paths
        return read_thresholds(path) if is_there else None


def read_thresholds(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size_limits.THRESHOLDS_BYTES + 1)
    except OSError as error:
        raise ThresholdsError(f"{path}: cannot read the thresholds: {error.strerror}") from error


def same_text(one: bytes | None, other: bytes | None) -> bool:
    """A Windows checkout changes line endings."""
    if one is None or other is None:
        return one is other
    return one.splitlines() == other.splitlines()
