import os
import posixpath
import re
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field

from ci_bench.config.thresholds import Thresholds, on_top_of
from ci_bench.core import size_limits
from ci_bench.core.errors import GitHubError, ThresholdsError, ThresholdsUnreachable
from ci_bench.core.text import code, without_secrets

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


Read = Callable[[File], bytes | None]
_IN_ANOTHER_REPOSITORY = re.compile(r"([\w-]+/(?!\.+/)[\w.-]+)/(.+?)@(\S+)")


class Chain:
    """A file and its parents. If loading fails, it tells how far it got."""

    def __init__(self, file: File, content: bytes, read: Read) -> None:
        self.last_file = file
        self._content, self._read = content, read
        self._loaded: dict[File, Thresholds] = {}

    def load(self) -> Thresholds:
        from ci_bench.config.loading import parse_thresholds  # which loads yaml

        # which loads yaml

        content: bytes | None = self._content
        while True:
            file = self.last_file
            if content is None:
                raise ThresholdsError(_not_found(list(self._loaded)[-1], file))
            self._loaded[file] = parse_thresholds(content, str(file))
            extends = (self._loaded[file].extends or "").strip()
            if not extends:
                return self.loaded
            parent = _parent_of(file, extends)
            _refuse_an_endless_chain([*self._loaded, parent])
            self.last_file = parent
            content = self._read(parent)

    @property
    def loaded(self) -> Thresholds:
        """What the files that did load say."""
        return reduce(on_top_of, reversed(self._loaded.values())) if self._loaded else Thresholds()


def _parent_of(file: File, extends: str) -> File:
    """A path starts at the folder of the file that names it, and stays in that file's repository and commit."""
    if "://" in extends or not extends.isprintable() or len(extends) > size_limits.NAME_CHARS:
        problem = f"`extends` takes OWNER/REPO/PATH@REF or a path, not {code(without_secrets(extends))}"
        raise ThresholdsError(f"{file}: {problem}")
    remote = _IN_ANOTHER_REPOSITORY.fullmatch(extends)
    if remote:
        parent = File(posixpath.normpath(remote[2]), ref=remote[3], repository=remote[1])
    elif os.path.isabs(extends) and not file.repository:  # noqa: PTH117
        parent = File(extends)
    else:
        path = posixpath.join(file.path.replace("\\", "/"), "..", extends.replace("\\", "/"))
        parent = file._replace(path=posixpath.normpath(path))
    if parent.ref and parent.path.split("/")[0] in ("", ".."):
        raise ThresholdsError(f"{file}: `extends` names {code(extends, 200)}, which lies outside the repository")
    return parent


def _refuse_an_endless_chain(files: list[File]) -> None:
    names = " → ".join(code(str(file), 200) for file in files)
    if files[-1] in files[:-1]:
        raise ThresholdsError(f"`extends` forms a cycle: {names}")
    if len(files) > size_limits.THRESHOLDS_FILES:
        raise ThresholdsError(f"`extends` forms a cycle, or a chain of over {len(files) - 1} files: {names}")


def _not_found(file: File, parent: File) -> str:
    problem = f"{file} extends {code(str(parent), 200)}, which cannot be found"
    if parent.repository:
        return (
            f"{problem}; check the name, and that the input `baseline-token` (on the command line, GITHUB_TOKEN) "
            "has `contents: read` there"
        )
    return f"{problem}; a path starts at that file's folder, and another repository's file is OWNER/REPO/PATH@REF"
