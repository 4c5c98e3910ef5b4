"""Turns what the user typed into files."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ci_bench.errors import InputError
from ci_bench.escape import without_secrets

STANDARD_INPUT = "-"
_NEVER_SESSIONS = {".git", ".ci-bench", ".venv", "node_modules"}


def matches(argument: str) -> list[Path]:
    """The files and folders that a path or a glob stands for."""
    expanded = os.path.expanduser(argument)  # noqa: PTH111 - pathlib's raises on an unknown user
    if os.path.lexists(expanded):
        return [Path(expanded)]
    return sorted(map(Path, glob.glob(expanded, recursive=True, include_hidden=True)))  # noqa: PTH207


def expand(arguments: Iterable[str]) -> dict[Path | None, bool]:
    """Each file once, and whether it was named outright. None is standard input."""
    files: dict[str, tuple[Path | None, bool]] = {}
    for argument in arguments:
        if argument == STANDARD_INPUT:
            files[argument] = (None, True)
            continue
        if not argument.strip():
            raise InputError("no session: the path is empty; the agent's step probably failed or was skipped")
        if not (found := matches(argument)):
            raise InputError(
                f"{without_secrets(argument)}: no session: no such file or folder; "
                "if the agent was skipped or killed, it may have written none"
            )
        for path in found:
            named = not path.is_dir() and os.path.lexists(os.path.expanduser(argument))  # noqa: PTH111
            for file in _files_under(path) if path.is_dir() else [path] if named or path.is_file() else []:
                if named or os.path.realpath(file) not in files:
                    files[os.path.realpath(file)] = (file, named)
    return dict(files.values())


def _files_under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - _NEVER_SESSIONS)
        yield from filter(Path.is_file, (Path(parent, name) for name in sorted(names)))
