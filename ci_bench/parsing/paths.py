"""Turns what the user typed into files."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct, field

from ci_bench.core import size_limits
from ci_bench.core.errors import InputError, NoSession
from ci_bench.core.text import without_secrets

STANDARD_INPUT = "-"
NEVER_SESSIONS = {".git", ".ci-bench", ".venv", "node_modules", "__MACOSX"}


class Listing(Struct):
    files: dict[Path | None, bool] = field(default_factory=dict)  # whether each was named. None is standard input
    unreadable: list[str] = field(default_factory=list)  # folders that cannot be listed, and links that lead nowhere


def matches(argument: str) -> list[Path]:
    """The files and folders that a path or a glob stands for."""
    expanded = _with_home(argument)
    if os.path.lexists(expanded):
        return [Path(expanded)]
    return sorted(map(Path, _glob(expanded)))


def _glob(pattern: str) -> list[str]:
    try:
        return glob.glob(pattern, recursive=True, include_hidden=True)  # noqa: PTH207
    except RecursionError:
        raise _too_deep(pattern) from None


def _too_deep(folder: Path | str) -> InputError:
    limit = size_limits.FOLDER_DEPTH
    return InputError(f"{folder}: folders are nested deeper than the limit of {limit}; name the session's own folder")


def is_absent(argument: str) -> bool:
    """Whether it stands for nothing, or for nothing but empty files."""
    return all(path.is_file() and not path.stat().st_size for path in matches(argument))


def expand(arguments: Iterable[str]) -> Listing:
    """Each file once."""
    by_real_path: dict[str, tuple[Path | None, bool]] = {}
    unreadable: list[str] = []
    for argument in arguments:
        if argument == STANDARD_INPUT:
            by_real_path[argument] = (None, True)
            continue
        for file, is_named in _files_of(argument, unreadable):
            real_path = os.path.realpath(file)
            if is_named or real_path not in by_real_path:
                by_real_path[real_path] = (file, is_named)
    return Listing(dict(by_real_path.values()), list(dict.fromkeys(unreadable)))


def _files_of(argument: str, unreadable: list[str]) -> Iterator[tuple[Path, bool]]:
    if not argument.strip():
        raise NoSession("no session: the path is empty; the agent's step probably failed or was skipped")
    is_glob = not os.path.lexists(_with_home(argument))
    found, closed = matches(argument), _closed_folders(_with_home(argument)) if is_glob else []
    if closed and not found:
        raise InputError(f"{closed[0]}: no session: this folder cannot be read")
    if not found:
        raise NoSession(
            f"{without_secrets(argument)}: no session: no such file or folder; "
            "if the agent was skipped or killed, it may have written none"
        )
    unreadable += closed
    for path in found:
        if os.path.isdir(path):  # noqa: PTH112 - pathlib's raises in a folder that cannot be entered
            yield from ((file, False) for file in files_under(path, unreadable))
        elif not is_glob:
            yield path, True
        elif _is_a_file(path, unreadable):
            yield path, False


def _with_home(argument: str) -> str:
    return os.path.expanduser(argument)  # noqa: PTH111 - pathlib's raises on an unknown user


def _closed_folders(pattern: str) -> list[str]:
    """The folders on a glob's way that it passes over in silence, since they cannot be read."""
    parts, closed = Path(pattern).parts, []
    for length in range(1, len(parts)):
        needed = os.R_OK | os.X_OK if glob.has_magic(parts[length]) else os.X_OK
        folders = _glob(f"{Path(*parts[:length])}{os.sep}")
        closed += [str(Path(folder)) for folder in folders if not os.access(folder, needed)]
    return closed


def files_under(folder: Path, unreadable: list[str]) -> Iterator[Path]:
    """Follows links, and enters each folder once. What cannot be read is added to `unreadable`."""
    entered: set[str] = set()
    walk = os.walk(folder, onerror=lambda error: unreadable.append(str(error.filename)), followlinks=True)
    for parent, folders, names in walk:
        if os.path.realpath(parent) in entered:
            folders.clear()
            continue
        if len(Path(parent).parts) - len(folder.parts) > size_limits.FOLDER_DEPTH:
            raise _too_deep(folder)
        entered.add(os.path.realpath(parent))
        folders[:] = sorted(set(folders) - NEVER_SESSIONS)
        yield from (path for path in map(Path(parent).joinpath, sorted(names)) if _is_a_file(path, unreadable))


def _is_a_file(path: Path, unreadable: list[str]) -> bool:
    if not os.path.exists(path):  # noqa: PTH110
        unreadable.append(str(path))
    return os.path.isfile(path)  # noqa: PTH113
