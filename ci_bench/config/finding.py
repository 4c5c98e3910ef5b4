"""Finds the thresholds file in the checkout and in the repository, and loads the copy that applies."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct, field

from ci_bench.config.choice import Choice, RepositoryCopy, choose_thresholds
from ci_bench.config.thresholds import DEFAULT_FILE, Thresholds
from ci_bench.errors import GitHubError, ThresholdsError
from ci_bench.text.escape import code


class Repository(Struct, frozen=True, kw_only=True):
    """Files as they were committed, which a job cannot have changed."""

    file_at: Callable[[str, str], bytes | None]  # takes a path and a ref
    base: str | None  # of the pull request
    commit: str | None


class ThresholdsSource(Struct, frozen=True, kw_only=True):
    named: str | None = None  # the file that the user chose
    folder: Path = field(default_factory=Path)  # where a relative name starts
    repository: Repository | None = None


class ThresholdsNote(NamedTuple):
    """Something about the choice that the user may not expect."""

    kind: Literal["checkout differs", "not in base", "fell back to checkout", "fell back to built-in", "yml ignored"]
    file: str
    problem: str = ""  # why the repository's copy is unreadable


class FoundThresholds(NamedTuple):
    thresholds: Thresholds
    notes: list[ThresholdsNote]


class _Committed(NamedTuple):
    state: RepositoryCopy
    content: bytes | None = None
    ref: str = ""
    problem: str = ""


def find_thresholds(source: ThresholdsSource, *, is_judging: bool) -> FoundThresholds:
    name = source.named or DEFAULT_FILE
    has_default_name = os.path.normpath(name) == DEFAULT_FILE
    local = _read_local(source, name)
    committed = _read_committed(source, name, in_checkout=local is not None)
    choice = choose_thresholds(
        committed.state,
        in_checkout=local is not None,
        is_named=bool(source.named),
        # A workflow may name the default file before it exists, so that an API failure cannot switch it off later.
        is_required=bool(source.named) and not (source.repository and has_default_name),
        is_judging=is_judging,
    )
    thresholds = _load(choice, name, local, committed)
    notes = _notes(choice, source, name, local, committed)
    if has_default_name and _has_yml_file(source, committed):
        notes.append(ThresholdsNote("yml ignored", DEFAULT_FILE))
    return FoundThresholds(thresholds, notes)


def _load(choice: Choice, name: str, local: bytes | None, committed: _Committed) -> Thresholds:
    if choice == "built-in":
        return Thresholds()
    if choice == "error: unreadable":
        raise ThresholdsError(committed.problem)
    if choice == "error: missing":
        raise ThresholdsError(f"{name}: no such thresholds file; check `--thresholds`, or the input `thresholds`")

    from ci_bench.config.loading import parse_thresholds  # which loads yaml

    if choice == "repository":
        return parse_thresholds(committed.content or b"", f"{name} at {committed.ref}")
    return parse_thresholds(local or b"", name)


def _notes(
    choice: Choice, source: ThresholdsSource, name: str, local: bytes | None, committed: _Committed
) -> list[ThresholdsNote]:
    if committed.state == "unreadable" and choice == "checkout":
        return [ThresholdsNote("fell back to checkout", name, committed.problem)]
    if committed.state == "unreadable":
        return [ThresholdsNote("fell back to built-in", name, committed.problem)]
    if committed.state == "missing" and choice == "checkout":
        return [ThresholdsNote("not in base", name)]
    if choice != "repository":
        return []
    is_checked_out = local is not None or _checkout_of(source, name) is not None
    if is_checked_out and _lines(local) != _lines(committed.content):
        return [ThresholdsNote("checkout differs", name)]
    return []


def _lines(content: bytes | None) -> list[bytes] | None:
    """For comparing, since a Windows checkout changes line endings."""
    return None if content is None else content.splitlines()


def _read_local(source: ThresholdsSource, name: str) -> bytes | None:
    if source.repository:
        path = _normal_path(source, name)
        is_there = os.path.isfile(path)  # noqa: PTH113 - a pull request could have put a pipe or a folder there
    else:
        path = source.folder / name
        is_there = os.path.exists(path)  # noqa: PTH110 - pathlib's raises on some paths
    if not is_there:
        return None

    from ci_bench.config.loading import read_thresholds

    return read_thresholds(path)


def _read_committed(source: ThresholdsSource, name: str, *, in_checkout: bool) -> _Committed:
    """A pull request asks for its base's file. Any other job asks only if it has no checkout to read it from."""
    repository, path = source.repository, _normal_path(source, name)
    if repository is None or not path.parent.is_relative_to(source.folder):
        return _Committed("not asked")
    checkout = _checkout_of(source, name)
    ref = repository.base
    if not ref and not in_checkout and not checkout:
        ref = repository.commit
    if not ref:
        return _Committed("not asked")

    try:
        content = repository.file_at(path.relative_to(checkout or source.folder).as_posix(), ref)
    except GitHubError as error:
        commit = "base commit" if repository.base else "commit"
        advice = "that needs `contents: read`" if error.status in (401, 403) else "try again"
        problem = f"{code(name)} cannot be read from the {commit} ({code(str(error), 200)}); {advice}"
        return _Committed("unreadable", problem=problem)
    return _Committed("missing" if content is None else "found", content, ref)


def _normal_path(source: ThresholdsSource, name: str) -> Path:
    """Links are not resolved: a pull request could turn the file into one that leads out of the workspace."""
    return Path(os.path.normpath(source.folder / name))


def _checkout_of(source: ThresholdsSource, name: str) -> Path | None:
    """The outermost git checkout within the source's folder that holds the file's path."""
    for folder in reversed(_normal_path(source, name).parents):
        if folder.is_relative_to(source.folder) and (folder / ".git").exists():
            return folder
    return None


def _has_yml_file(source: ThresholdsSource, committed: _Committed) -> bool:
    yml = Path(DEFAULT_FILE).with_suffix(".yml")
    if (source.folder / yml).exists():
        return True
    if source.repository and committed.state == "missing":
        with suppress(GitHubError):
            return source.repository.file_at(yml.name, committed.ref) is not None
    return False
