"""The folders in which agents keep their sessions, and how a file there tells whose it is."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ci_bench.readers.values import Record
from ci_bench.text.parse import lookup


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


def _cwd_owner(record: Record, path: Path, workspace: Path) -> Owner | None:
    """For Claude Code and Qwen Code. The folder's name is no proof, since `a/b` and `a-b` get the same one."""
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


def _copilot_owner(record: Record, path: Path, workspace: Path) -> Owner | None:
    if record.get("type") != "session.start":
        return None
    return Owner(str(lookup(record, "data.sessionId")), _is_within(lookup(record, "data.context.cwd"), workspace))


def _pi_owner(record: Record, path: Path, workspace: Path) -> Owner | None:
    if record.get("type") != "session":
        return None
    return Owner(str(record.get("id")), _is_within(record.get("cwd"), workspace), "parentSession" in record)


def gh_aw_owner(record: Record, path: Path, workspace: Path) -> Owner | None:
    """The log names no folder. Its place is the same for every job, so a runner can serve only one at a time."""
    if "request_id" not in record:
        return None
    return Owner(str(record["request_id"]), is_in_the_workspace=True)


def gemini_project_hash(folder: str | Path) -> str:
    return hashlib.sha256(os.fsencode(folder)).hexdigest()


def _is_within(folder: object, workspace: Path) -> bool:
    if not isinstance(folder, str) or "\0" in folder or not Path(folder).is_absolute():
        return False
    return Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(workspace))


CLAUDE = Home("CLAUDE_CONFIG_DIR", ".claude", "projects", r".+\.jsonl", _cwd_owner)
CODEX = Home("CODEX_HOME", ".codex", "sessions", r"(.+/)?rollout-[^/]+\.jsonl", _codex_owner)
GEMINI = Home("GEMINI_CLI_HOME", "", ".gemini/tmp", r"[^/]+/chats/.+\.jsonl?", _gemini_owner)
COPILOT = Home("COPILOT_HOME", ".copilot", "session-state", r"[^/]+/events\.jsonl", _copilot_owner)
QWEN = Home("QWEN_HOME", ".qwen", "projects", r"[^/]+/chats/.+\.jsonl", _cwd_owner)
PI = Home("PI_CODING_AGENT_DIR", ".pi/agent", "sessions", r".+\.jsonl", _pi_owner)
HOMES = (
    *(CLAUDE, CODEX, GEMINI, COPILOT, QWEN, PI),
    # Each of these moves only the sessions, and leaves the settings where they are.
    QWEN._replace(variable="QWEN_RUNTIME_DIR"),
    PI._replace(variable="PI_CODING_AGENT_SESSION_DIR", default=".pi/agent/sessions", sessions=""),
)


def gh_aw_logs(environ: Mapping[str, str]) -> list[Path]:
    """The places of the firewall's log, if this is an agentic workflow. Those are compiled to NAME.lock.yml."""
    if ".lock.yml@" not in environ.get("GITHUB_WORKFLOW_REF", ""):
        return []
    sandbox = Path(environ.get("GH_AW_TMP_DIR", "").strip() or "/tmp/gh-aw", "sandbox")
    folders = ("firewall/logs", "firewall/audit", "firewall-audit-logs")
    return [sandbox / folder / "api-proxy-logs/token-usage.jsonl" for folder in folders]


def is_a_session_file(home: Home, folder: Path, path: Path) -> bool:
    return re.fullmatch(home.pattern, path.relative_to(folder).as_posix()) is not None
