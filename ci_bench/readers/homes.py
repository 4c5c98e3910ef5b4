"""The folders in which agents keep their sessions, and how a file there tells whose it is."""

import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ci_bench.readers.values import Record
from ci_bench.text.parse import lookup


class Owner(NamedTuple):
    session: str  # for a subagent's file, the id of the session that started it
    is_in_the_workspace: bool


class Home(NamedTuple):
    variable: str  # it moves the home
    default: str  # below the user's own home
    sessions: str  # the folder within the home
    pattern: str  # of a session file's path within that folder
    owner: Callable[[Record, Path, Path], Owner | None]  # takes a record, its file and the workspace


def _claude_owner(record: Record, path: Path, workspace: Path) -> Owner | None:
    """The folder's name is no proof, since `a/b` and `a-b` get the same one."""
    if "cwd" not in record:
        return None
    return Owner(str(record.get("sessionId")), _is_within(record["cwd"], workspace))


def _codex_owner(record: Record, path: Path, workspace: Path) -> Owner | None:
    if record.get("type") != "session_meta":
        return None
    ids = (lookup(record, f"payload.{name}") for name in ("session_id", "parent_thread_id", "id"))
    return Owner(str(next(filter(None, ids), "")), _is_within(lookup(record, "payload.cwd"), workspace))


def _gemini_owner(record: Record, path: Path, workspace: Path) -> Owner | None:
    """A chat has only the hash of its working directory. Later versions also name that beside the chats."""
    if "projectHash" not in record:
        return None
    spellings = (str(workspace), os.path.realpath(workspace))
    is_ours = record["projectHash"] in set(map(gemini_project_hash, spellings))
    project = next(folder.parent for folder in path.parents if folder.name == "chats")
    with suppress(OSError):
        is_ours |= _is_within(os.fsdecode((project / ".project_root").read_bytes().strip()), workspace)
    return Owner(path.parent.name if record.get("kind") == "subagent" else str(record.get("sessionId")), is_ours)


def gemini_project_hash(folder: str | Path) -> str:
    return hashlib.sha256(os.fsencode(folder)).hexdigest()


def _is_within(folder: object, workspace: Path) -> bool:
    if not isinstance(folder, str) or "\0" in folder or not Path(folder).is_absolute():
        return False
    return Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(workspace))


CLAUDE = Home("CLAUDE_CONFIG_DIR", ".claude", "projects", r".+\.jsonl", _claude_owner)
CODEX = Home("CODEX_HOME", ".codex", "sessions", r"(.+/)?rollout-[^/]+\.jsonl", _codex_owner)
GEMINI = Home("GEMINI_CLI_HOME", "", ".gemini/tmp", r"[^/]+/chats/.+\.jsonl?", _gemini_owner)
HOMES = (CLAUDE, CODEX, GEMINI)


def is_a_session_file(home: Home, folder: Path, path: Path) -> bool:
    return re.fullmatch(home.pattern, path.relative_to(folder).as_posix()) is not None
