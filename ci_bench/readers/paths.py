"""Turns what the user typed into files."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ci_bench.errors import NoSession
from ci_bench.text.escape import without_secrets

STANDARD_INPUT = "-"
_NEVER_SESSIONS = {".git", ".ci-bench", ".venv", "node_modules"}


def matches(argument: str) -> list[Path]:
    """The files and folders that a path or a glob stands for."""
    expanded = _with_home(argument)
    if os.path.lexists(expanded):
        return [Path(expanded)]
    return sorted(map(Path, glob.glob(expanded, recursive=True, include_hidden=True)))  # noqa: PTH207


def expand(arguments: Iterable[str]) -> dict[Path | None, bool]:
    """Each file once, and whether it was named outright. None is standard input."""
    by_real_path: dict[str, tuple[Path | None, bool]] = {}
    for argument in arguments:
        if argument == STANDARD_INPUT:
            by_real_path[argument] = (None, True)
            continue
        for file, is_named in _files_of(argument):
            real_path = os.path.realpath(file)
            if is_named or real_path not in by_real_path:
                by_real_path[real_path] = (file, is_named)
    return dict(by_real_path.values())


def _files_of(argument: str) -> Iterator[tuple[Path, bool]]:
    if not argument.strip():
        raise NoSession("no session: the path is empty; the agent's step probably failed or was skipped")
    found = matches(argument)
    if not found:
        raise NoSession(
            f"{without_secrets(argument)}: no session: no such file or folder; "
            "if the agent was skipped or killed, it may have written none"
        )
    is_glob = not os.path.lexists(_with_home(argument))
    for path in found:
        if path.is_dir():
            yield from ((file, False) for file in _files_under(path))
        elif not is_glob:
            yield path, True
        elif path.is_file():
            yield path, False


def _with_home(argument: str) -> str:
    return os.path.expanduser(argument)  # noqa: PTH111 - pathlib's raises on an unknown user


def _files_under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - _NEVER_SESSIONS)
        yield from filter(Path.is_file, (Path(parent, name) for name in sorted(names)))
