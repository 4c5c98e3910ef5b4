"""Expands the paths, folders and globs that the user typed into a list of files."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct, field

from ci_bench.core import size_limits
from ci_bench.core.errors import InputError, NoSession
from ci_bench.core.text import without_secrets

STANDARD_INPUT = "-"
IGNORED_FOLDERS = {".git", ".ci-bench", ".venv", "node_modules", "__MACOSX"}


class FileListing(Struct):
    files: dict[Path | None, bool] = field(default_factory=dict)  # whether each was named. None is standard input
    unreadable: list[str] = field(default_factory=list)  # folders that cannot be listed, and broken links


def expand(arguments: Iterable[str]) -> FileListing:
    """List each file once, however many arguments or links lead to it."""
    by_real_path: dict[str, tuple[Path | None, bool]] = {}
    unreadable: list[str] = []
    for argument in arguments:
        if argument == STANDARD_INPUT:
            by_real_path[argument] = (None, True)
            continue
        for file, is_named in _expand_argument(argument, unreadable):
            real_path = os.path.realpath(file)
            if is_named or real_path not in by_real_path:
                by_real_path[real_path] = (file, is_named)
    return FileListing(dict(by_real_path.values()), list(dict.fromkeys(unreadable)))


def is_absent(argument: str) -> bool:
    """Whether the argument matches nothing, or only empty files."""
    return all(path.is_file() and not path.stat().st_size for path in find_matches(argument))


def find_matches(argument: str) -> list[Path]:
    """Return the files and folders that a path or a glob matches."""
    expanded = _expand_home(argument)
    if os.path.lexists(expanded):
        return [Path(expanded)]
    return sorted(map(Path, _glob(expanded)))


def files_under(folder: Path, unreadable: list[str]) -> Iterator[Path]:
    """Yield the files in a tree, following links and entering each folder once. Appends to `unreadable`."""
    entered: set[str] = set()
    walk = os.walk(folder, onerror=lambda error: unreadable.append(str(error.filename)), followlinks=True)
    for parent, folders, names in walk:
        if os.path.realpath(parent) in entered:
            folders.clear()
            continue
        if len(Path(parent).parts) - len(folder.parts) > size_limits.FOLDER_DEPTH:
            raise _too_deep_error(folder)
        entered.add(os.path.realpath(parent))
        folders[:] = sorted(set(folders) - IGNORED_FOLDERS)
        yield from (path for path in map(Path(parent).joinpath, sorted(names)) if _check_file(path, unreadable))


def _expand_argument(argument: str, unreadable: list[str]) -> Iterator[tuple[Path, bool]]:
    """Yield each file, and whether the argument named it directly."""
    if not argument.strip():
        raise NoSession("no session: the path is empty; the agent's step probably failed or was skipped")
    is_glob = not os.path.lexists(_expand_home(argument))
    found = find_matches(argument)
    blocked = _unreadable_folders(_expand_home(argument)) if is_glob else []
    if blocked and not found:
        raise InputError(f"{blocked[0]}: no session: this folder cannot be read")
    if not found:
        raise NoSession(
            f"{without_secrets(argument)}: no session: no such file or folder; "
            "if the agent was skipped or killed, it may have written none"
        )
    unreadable += blocked
    for path in found:
        if os.path.isdir(path):  # noqa: PTH112 - pathlib's raises in a folder that cannot be entered
            yield from ((file, False) for file in files_under(path, unreadable))
        elif not is_glob:
            yield path, True
        elif _check_file(path, unreadable):
            yield path, False


def _unreadable_folders(pattern: str) -> list[str]:
    """Return the folders that a glob skips silently because they cannot be read."""
    parts, blocked = Path(pattern).parts, []
    for length in range(1, len(parts)):
        needed = os.R_OK | os.X_OK if glob.has_magic(parts[length]) else os.X_OK
        folders = _glob(f"{Path(*parts[:length])}{os.sep}")
        blocked += [str(Path(folder)) for folder in folders if not os.access(folder, needed)]
    return blocked


def _check_file(path: Path, unreadable: list[str]) -> bool:
    """Whether the path is a regular file. A broken link is appended to `unreadable`."""
    if not os.path.exists(path):  # noqa: PTH110
        unreadable.append(str(path))
    return os.path.isfile(path)  # noqa: PTH113


def _glob(pattern: str) -> list[str]:
    try:
        return glob.glob(pattern, recursive=True, include_hidden=True)  # noqa: PTH207
    except RecursionError:
        raise _too_deep_error(pattern) from None


def _expand_home(argument: str) -> str:
    return os.path.expanduser(argument)  # noqa: PTH111 - pathlib's raises on an unknown user


def _too_deep_error(folder: Path | str) -> InputError:
    limit = size_limits.FOLDER_DEPTH
    return InputError(f"{folder}: folders are nested deeper than the limit of {limit}; name the session's own folder")
