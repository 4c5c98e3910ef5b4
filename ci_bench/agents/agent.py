"""The folders in which agents keep their sessions, and how a file there tells whose it is."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ci_bench.parsing.values import Record


class Owner(NamedTuple):
    session: str  # for a subagent's file, the id of the session that started it
    is_in_the_workspace: bool
    is_a_fork: bool = False  # its first record is new, but copies of older ones follow


OwnerOf = Callable[[Record, Path, Path], Owner | None]  # takes a record, its file and the workspace


class Home(NamedTuple):
    variable: str  # it moves the home
    default: str  # below the user's own home
    sessions: str  # the folder within the home
    pattern: str  # of a session file's path within that folder
    owner: OwnerOf


def owner_by_cwd(record: Record, path: Path, workspace: Path) -> Owner | None:
    """For Claude Code and Qwen Code. The folder's name is no proof, since `a/b` and `a-b` get the same one."""
    if "cwd" not in record:
        return None
    return Owner(str(record.get("sessionId")), is_within(record["cwd"], workspace))


def is_within(folder: object, workspace: Path) -> bool:
    if not isinstance(folder, str) or "\0" in folder or not Path(folder).is_absolute():
        return False
    return Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(workspace))


def is_a_session_file(home: Home, folder: Path, path: Path) -> bool:
    return re.fullmatch(home.pattern, path.relative_to(folder).as_posix()) is not None
