"""Reads thresholds files from the disk, a commit or another repository, and follows their `extends`."""

import os
import posixpath
import re
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field

from ci_bench.config.thresholds import Thresholds, extend_thresholds
from ci_bench.core import size_limits
from ci_bench.core.errors import GitHubError, ThresholdsError, ThresholdsUnreachable
from ci_bench.core.text import code, without_secrets

_REMOTE_FILE = re.compile(r"([\w-]+/(?!\.+/)[\w.-]+)/(.+?)@(\S+)")  # OWNER/REPO/PATH@REF
_POLICY_TOKEN = "the input `baseline-token` (on the command line, GITHUB_TOKEN or CI_BENCH_BASELINE_TOKEN)"

RemoteFileAt = Callable[[str, str, str], bytes | None]  # takes a repository, a path and a ref


class ThresholdsFile(NamedTuple):
    """The location of a thresholds file."""

    path: str
    ref: str | None = None  # None for a file on disk
    repository: str | None = None  # None for the job's own

    def __str__(self) -> str:
        if self.repository:
            return f"{self.repository}/{self.path}@{self.ref}"
        return f"{self.path} at {self.ref}" if self.ref else self.path

    @property
    def is_in_own_repository(self) -> bool:
        return self.ref is not None and self.repository is None


class CommittedFiles(Struct, frozen=True, kw_only=True):
    """Files as they were committed, which a job cannot have changed."""

    root: Path  # the checkout, if any, is this folder or lies within it
    file_at: Callable[[str, str], bytes | None]  # takes a path and a ref
    commit: str | None = None
    bases: tuple[str, ...] = ()  # a pull request gets the thresholds of the first of these refs that has any
    edits: Callable[[str], bool] = lambda path: False  # whether the pull request may change a path
    starts: Callable[[], list[str]] = list  # the commits from which the pull request can have inherited a file
    check_access: Callable[[], object] = lambda: None  # raises if the files only seem to be missing
    subject: str = "pull request"  # or "branch", for messages


class ThresholdsSource(Struct, frozen=True, kw_only=True):
    """Where a command may look for its thresholds."""

    named: str | None = None  # the file that the user chose
    folder: Path = field(default_factory=Path)  # where a relative name starts
    repository: CommittedFiles | None = None
    remote_file_at: RemoteFileAt | None = None

    def read(self, file: ThresholdsFile) -> bytes | None:
        """Returns None if there is no such file."""
        try:
            if file.ref is None:
                return self._read_from_disk(file.path)
            if file.repository and self.remote_file_at:
                return self.remote_file_at(file.repository, file.path, file.ref)
            if file.is_in_own_repository and self.repository:
                return self.repository.file_at(file.path, file.ref)
            return None
        except GitHubError as error:
            raise _unreadable(file, error) from None

    def check_access(self, missing: ThresholdsFile) -> None:
        """GitHub answers 404 for a missing file, but also to a token that may not see the repository."""
        try:
            if self.repository:
                self.repository.check_access()
        except GitHubError as error:
            raise _unreadable(missing, error) from None

    def normalized_path(self, name: str) -> Path:
        """Does not resolve links, since a pull request could add one that leads out of the workspace."""
        return Path(os.path.normpath(self.folder / name))

    def _read_from_disk(self, name: str) -> bytes | None:
        if self.repository:
            path = self.normalized_path(name)
            exists = os.path.isfile(path)  # noqa: PTH113 - a pull request could have put a pipe or a folder there
        else:
            path = self.folder / name
            exists = os.path.exists(path)  # noqa: PTH110 - pathlib's raises on some paths
        return read_thresholds(path) if exists else None


def _unreadable(file: ThresholdsFile, error: GitHubError) -> ThresholdsError:
    kind = ThresholdsUnreachable if error.is_outage or error.status == 401 else ThresholdsError
    advice = error.advice("`contents: read`")
    if file.repository and error.status in (401, 403):
        advice += f"; check {_POLICY_TOKEN}"
    return kind(f"{code(str(file), 200)} cannot be read ({code(str(error), 200)}); {advice}")


def read_thresholds(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size_limits.THRESHOLDS_BYTES + 1)
    except OSError as error:
        message = f"{path}: cannot read the thresholds file: {error.strerror}; check the path and its permissions"
        raise ThresholdsError(message) from error


def has_same_text(one: bytes | None, other: bytes | None) -> bool:
    """Ignores line endings, which a Windows checkout changes."""
    if one is None or other is None:
        return one is other
    return one.splitlines() == other.splitlines()


class ExtendsChain:
    """Loads a file and the files that it extends. After a failure, `last_file` and `loaded` show how far it got."""

    def __init__(self, file: ThresholdsFile, content: bytes, read: Callable[[ThresholdsFile], bytes | None]) -> None:
        self.last_file = file
        self._content, self._read = content, read
        self._loaded: dict[ThresholdsFile, Thresholds] = {}

    def load(self) -> Thresholds:
        from ci_bench.config.loading import parse_thresholds  # imported late, since it loads yaml

        content: bytes | None = self._content
        while True:
            file = self.last_file
            if content is None:
                raise ThresholdsError(_describe_missing(list(self._loaded)[-1], file))
            self._loaded[file] = parse_thresholds(content, str(file))
            extends = (self._loaded[file].extends or "").strip()
            if not extends:
                return self.loaded
            parent = _resolve_extends(file, extends)
            _check_for_cycle([*self._loaded, parent])
            self.last_file = parent
            content = self._read(parent)

    @property
    def loaded(self) -> Thresholds:
        """The merged settings of the files loaded so far."""
        return reduce(extend_thresholds, reversed(self._loaded.values())) if self._loaded else Thresholds()


def _resolve_extends(file: ThresholdsFile, extends: str) -> ThresholdsFile:
    """A path is relative to the file that names it, and stays in that file's repository and commit."""
    if "://" in extends or not extends.isprintable() or len(extends) > size_limits.NAME_CHARS:
        problem = f"`extends` takes OWNER/REPO/PATH@REF or a path, not {code(without_secrets(extends))}"
        raise ThresholdsError(f"{file}: {problem}")
    remote = _REMOTE_FILE.fullmatch(extends)
    if remote:
        parent = ThresholdsFile(posixpath.normpath(remote[2]), ref=remote[3], repository=remote[1])
    elif os.path.isabs(extends) and not file.repository:  # noqa: PTH117
        parent = ThresholdsFile(extends)
    else:
        path = posixpath.join(file.path.replace("\\", "/"), "..", extends.replace("\\", "/"))
        parent = file._replace(path=posixpath.normpath(path))
    if parent.ref and parent.path.split("/")[0] in ("", ".."):
        problem = f"`extends` names {code(extends, 200)}, which lies outside the repository"
        raise ThresholdsError(f"{file}: {problem}; write another repository's file as OWNER/REPO/PATH@REF")
    return parent


def _check_for_cycle(files: list[ThresholdsFile]) -> None:
    names = " → ".join(code(str(file), 200) for file in files)
    if files[-1] in files[:-1]:
        raise ThresholdsError(f"`extends` forms a cycle: {names}; remove it from one of these files")
    if len(files) > size_limits.THRESHOLDS_FILES:
        raise ThresholdsError(
            f"`extends` forms a cycle, or a chain of over {len(files) - 1} files: {names}; shorten it"
        )


def _describe_missing(file: ThresholdsFile, parent: ThresholdsFile) -> str:
    problem = f"{file} extends {code(str(parent), 200)}, which cannot be found"
    if parent.repository:
        return f"{problem}; check the name, and that {_POLICY_TOKEN} has `contents: read` there"
    return f"{problem}; give a path from that file's folder, or OWNER/REPO/PATH@REF for another repository"
