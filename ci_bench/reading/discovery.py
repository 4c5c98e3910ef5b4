"""Finds the session files that agents wrote during a job, for `session: auto`.

A runner can serve several jobs, one after another or at once, with one home. A file is this job's if it was
written to since the job began, and if its agent worked in this job's workspace.
"""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field

from ci_bench.agents.agent import Home, Owner, OwnerOf, is_a_session_file
from ci_bench.agents.gh_aw import gh_aw_logs, gh_aw_owner
from ci_bench.agents.registry import HOMES
from ci_bench.core import size_limits
from ci_bench.core.parse import time_or_none
from ci_bench.parsing.paths import files_under
from ci_bench.parsing.values import Record

_GEMINI_OUTPUT = "gemini-artifacts/stdout.log"


class Window(Struct, frozen=True, kw_only=True):
    """Where and when to look. Times are seconds since 1970, as files have them."""

    environ: Mapping[str, str]
    workspace: Path
    since: float  # the job's start, or the last step that looked
    sizes: Mapping[str, int] = field(default_factory=dict)  # of the files that such a step took, by path
    taken: Mapping[str, float] = field(default_factory=dict)  # when an earlier step judged each session, by id


class SessionFile(NamedTuple):
    path: Path
    size: int
    earlier_bytes: int = 0  # these hold what was spent before the window
    is_dated_earlier: bool = False  # the file was written within the window, but all of its messages are older


class Discovery(Struct):
    transcripts: list[SessionFile] = field(default_factory=list)
    outputs: list[SessionFile] = field(default_factory=list)  # another form of a session, which may be the fuller one
    unreadable: list[str] = field(default_factory=list)
    elsewhere: int = 0  # files that were written meanwhile, by agents in other folders
    has_opencode: bool = False  # its database has changed

    @property
    def files(self) -> list[SessionFile]:
        return self.transcripts + self.outputs


def discover(window: Window) -> Discovery:
    found = Discovery()
    # An agent that has two variables is listed twice, with the same usual folder.
    searches = {(folder, home.owner): home for home in HOMES for folder in _folders_of(home, window.environ)}
    for (folder, _), home in searches.items():
        _search(found, folder, home, window)
    found.outputs = [SessionFile(path, size) for path in _outputs(window) if (size := _size_if_written(path, window))]

    if not found.files:  # the firewall logs the same requests as the agent, and under other ids
        _search_gh_aw(found, window)

    # Beside a session of this job's own, an older one has only been copied here, as from a cache.
    dated_now = [each for each in found.transcripts if not each.is_dated_earlier]
    if dated_now or found.outputs:
        found.transcripts = dated_now
    data = Path(window.environ.get("XDG_DATA_HOME") or _user_home(window.environ) / ".local/share")
    found.has_opencode = any(_size_if_written(path, window) for path in data.glob("opencode/opencode.db*"))
    return found


def _search(found: Discovery, folder: Path, home: Home, window: Window) -> None:
    unreadable: list[str] = []
    for path in files_under(folder, unreadable):
        try:
            if is_a_session_file(home, folder, path):
                _add_if_ours(found, path, home.owner, window)
        except OSError:
            unreadable.append(str(path))
    found.unreadable += [name for name in unreadable if not os.path.islink(name)]  # noqa: PTH114 - no agent writes one


def _search_gh_aw(found: Discovery, window: Window) -> None:
    for path in gh_aw_logs(window.environ):
        try:
            _add_if_ours(found, path, gh_aw_owner, window)
        except OSError:
            found.unreadable.append(str(path))


def _outputs(window: Window) -> Iterator[Path]:
    if window.environ.get("RUNNER_TEMP"):
        yield Path(window.environ["RUNNER_TEMP"], "claude-execution-output.json")
    if not _is_as_checked_out(window.workspace, _GEMINI_OUTPUT):
        yield window.workspace / _GEMINI_OUTPUT


def _is_as_checked_out(workspace: Path, name: str) -> bool:
    """Whether the file is committed and untouched. A checkout writes git's index, which names the file, last."""
    index = workspace / ".git/index"
    with suppress(OSError):
        return (workspace / name).stat().st_mtime <= index.stat().st_mtime and name.encode() in index.read_bytes()
    return False


def _user_home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("USERPROFILE" if os.name == "nt" else "HOME") or Path.home())


def _folders_of(home: Home, environ: Mapping[str, str]) -> list[Path]:
    """The usual one too, since not every step of the job need have had the variable."""
    roots = [_user_home(environ) / home.default]
    moved_to = environ.get(home.variable, "").strip()
    if moved_to:
        roots.append(_user_home(environ) / moved_to[2:] if moved_to.startswith("~/") else Path(moved_to))
    folders = (Path(os.path.realpath(root / home.sessions)) for root in roots)
    return [folder for folder in dict.fromkeys(folders) if not _is_missing(folder)]


def _is_missing(folder: Path) -> bool:
    """A folder that we may not look at is not missing."""
    try:
        folder.stat()
    except OSError as error:
        return not isinstance(error, PermissionError)
    return False


def _size_if_written(path: Path, window: Window) -> int | None:
    """None unless the file was written to within the window."""
    with suppress(OSError):
        status = path.stat()
        if status.st_mtime > window.since or (status.st_mtime == window.since and str(path) not in window.sizes):
            return status.st_size
    return None


def _add_if_ours(found: Discovery, path: Path, owner_of: OwnerOf, window: Window) -> None:
    size = _size_if_written(path, window)
    if not size:
        return
    owners = ((owner_of(record, path, window.workspace), record) for record, _ in _records(path))
    owner, first = next((pair for pair in owners if pair[0]), (None, {}))
    if owner and owner.is_in_the_workspace:
        found.transcripts.append(_with_its_earlier_part(SessionFile(path, size), owner, first, window))
    elif owner:
        found.elsewhere += 1


def _with_its_earlier_part(file: SessionFile, owner: Owner, first: Record, window: Window) -> SessionFile:
    """A resumed session goes on in its old file, and a fork starts with a copy of its parent's messages."""
    if str(file.path) in window.sizes:
        return file._replace(earlier_bytes=window.sizes[str(file.path)])
    taken_at = window.taken.get(owner.session, 0)
    since = max(math.floor(window.since), taken_at)  # some files have whole seconds
    is_all_new = (_time_of(first) or since) >= since and not owner.is_a_fork
    if is_all_new or file.path.suffix == ".json":
        return file

    earlier_bytes, is_earlier = 0, True
    for record, end in _records(file.path):
        time = _time_of(record)
        if time is not None:  # a record without one, such as the closing totals, belongs to the one before
            is_earlier = time < since
        if is_earlier:
            earlier_bytes = end
    if is_earlier and not taken_at:
        return file._replace(is_dated_earlier=True)
    return file._replace(earlier_bytes=earlier_bytes)


def _time_of(record: Record) -> float | None:
    time = time_or_none(record.get("startTime" if "projectHash" in record else "timestamp"))  # Gemini's first line
    return time.timestamp() if time else None


def _records(path: Path) -> Iterator[tuple[Record, int]]:
    """Each with the position at which it ends. A `.json` file is one record."""
    with path.open("rb") as file:
        read = file.read if path.suffix == ".json" else file.readline
        for text in iter(partial(read, size_limits.LINE_CHARS), b""):
            try:
                record = json.loads(text.decode(errors="replace"))
            except (ValueError, RecursionError):
                continue
            if isinstance(record, dict):
                yield record, file.tell()
