"""Records which sessions the earlier ci-bench steps of a job have handled, so that each is counted once."""

import hashlib
import re
import time
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from ci_bench.core.errors import CiBenchError, InputError
from ci_bench.core.size_limits import MIB
from ci_bench.parsing.paths import expand
from ci_bench.reading.discovery import Discovery, SearchWindow


class _SearchPosition(Struct, frozen=True):
    """How far the steps with `session: auto` have got."""

    at: float = 0
    sizes: dict[str, int] = field(default_factory=dict)  # of the files that they found


class _StepsState(Struct):
    searched: _SearchPosition = field(default_factory=_SearchPosition)
    # By job: where a step began that then reached no verdict.
    unjudged: dict[str, _SearchPosition] = field(default_factory=dict)
    sessions: dict[str, float] = field(default_factory=dict)  # when each was handled, by id
    series: set[str] = field(default_factory=set)  # those that have been judged
    named: dict[str, tuple[int, int]] = field(default_factory=dict)  # each named file's size and checksum, as handled


class EarlierSteps:
    """Each mode has its own state file, so that measuring a session does not hide it from the gate."""

    def __init__(self, environ: Mapping[str, str], mode: str, series: str) -> None:
        self._environ, self._series, self._state, self._path = environ, series, _StepsState(), None
        job = [environ.get(name) for name in ("GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_JOB")]
        if environ.get("RUNNER_TEMP"):
            digest = hashlib.sha256(ascii(job).encode()).hexdigest()[:12]
            self._path = Path(environ["RUNNER_TEMP"], f"ci-bench-{mode}-{digest}.json")
            with suppress(OSError, msgspec.DecodeError):
                self._state = msgspec.json.decode(self._path.read_bytes(), type=_StepsState)
        self._began_at = self._now()

    def window(self, workspace: Path) -> SearchWindow:
        """Returns where to search. A step that retries a job gets what the first try could not judge."""
        searched = self._state.unjudged.get(self._series, self._state.searched)
        since, taken = searched.at or _job_start(self._environ), dict(self._state.sessions)
        return SearchWindow(environ=self._environ, workspace=workspace, since=since, sizes=searched.sizes, taken=taken)

    @property
    def session_ids(self) -> set[str]:
        return set(self._state.sessions)

    @property
    def have_judged_series(self) -> bool:
        return self._series in self._state.series

    def record_search(self, found: Discovery) -> None:
        before = self._state.searched
        self._state.unjudged.setdefault(self._series, before)
        self._state.searched = _SearchPosition(
            self._began_at, before.sizes | {str(file.path): file.size for file in found.files}
        )
        self._write()

    def find_handled_bytes(self, paths: Iterable[str]) -> dict[Path, int]:
        """Returns how much of each named file earlier steps have handled. A file that was rewritten is all new."""
        handled = {}
        for file in _list_files(paths):
            size, checksum = self._state.named.get(str(file.resolve()), (0, 0))
            with suppress(OSError):
                if size and _checksum(file, size) == checksum:
                    handled[file] = size
        return handled

    def record_runs(self, ids: Iterable[str], paths: Iterable[str]) -> None:
        for file in _list_files(paths):
            with suppress(OSError):
                size = _lasting_size(file)
                self._state.named[str(file.resolve())] = size, _checksum(file, size)
        self._state.unjudged.pop(self._series, None)
        for id in ids:
            self._state.sessions[id] = self._began_at
            self._state.series.add(self._series)
        self._write()

    def _now(self) -> float:
        """Returns the time of a file that was just written, because file times lag behind the system's clock."""
        self._write()
        with suppress(OSError):
            if self._path:
                return self._path.stat().st_mtime
        return time.time()

    def _write(self) -> None:
        if self._path:
            with suppress(OSError):  # a later step then judges the sessions again, which is safe
                self._path.write_bytes(msgspec.json.encode(self._state))


def _list_files(paths: Iterable[str]) -> list[Path]:
    files: list[Path] = []
    for path in paths:
        with suppress(CiBenchError):  # reading the sessions reports it
            files += (file for file in expand([path]).files if file and file.is_file())
    return files


def _lasting_size(path: Path) -> int:
    """Returns how much of the file stays as it is when a record is added. A JSON array's last bracket moves."""
    with path.open("rb") as file:
        start = file.seek(max(0, path.stat().st_size - 16))
        end = file.read()
    return start + len(re.sub(rb"(?<=\})\s*\]\s*$", b"", end))


def _checksum(path: Path, size: int) -> int:
    checksum = 0
    with path.open("rb") as file:
        while piece := file.read(min(size - file.tell(), MIB)):
            checksum = zlib.crc32(piece, checksum)
    return checksum


def _job_start(environ: Mapping[str, str]) -> float:
    """The runner rewrites the event file for each step, but its folder keeps the time of the first step."""
    try:
        event = Path(environ["GITHUB_EVENT_PATH"])
        return min(event.stat().st_mtime, event.parent.stat().st_mtime)
    except (KeyError, OSError):
        raise InputError("`session: auto` cannot tell when this CI job began; give the agent's file") from None
