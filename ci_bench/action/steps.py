"""What a step knows of its job: when that began, and what its earlier ci-bench steps have taken."""

import hashlib
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from ci_bench.core.errors import InputError
from ci_bench.reading.discovery import Discovery, Window


class _Searched(Struct, frozen=True):
    """How far the steps with `session: auto` have got."""

    at: float = 0
    sizes: dict[str, int] = field(default_factory=dict)  # of the files that they found


class _Taken(Struct):
    searched: _Searched = field(default_factory=_Searched)
    unjudged: dict[str, _Searched] = field(default_factory=dict)  # by series: where a step without a verdict began
    sessions: dict[str, float] = field(default_factory=dict)  # when each was taken, by id
    series: set[str] = field(default_factory=set)


class EarlierSteps:
    """Each mode keeps its own notes, so that measuring a session does not hide it from the gate."""

    def __init__(self, environ: Mapping[str, str], mode: str, series: str) -> None:
        self._environ, self._series, self._taken, self._path = environ, series, _Taken(), None
        job = [environ.get(name) for name in ("GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_JOB")]
        if environ.get("RUNNER_TEMP"):
            digest = hashlib.sha256(ascii(job).encode()).hexdigest()[:12]
            self._path = Path(environ["RUNNER_TEMP"], f"ci-bench-{mode}-{digest}.json")
            with suppress(OSError, msgspec.DecodeError):
                self._taken = msgspec.json.decode(self._path.read_bytes(), type=_Taken)
        self._began_at = self._now()

    def window(self, workspace: Path) -> Window:
        """A step that tries again for a series gets what the first try could not judge."""
        searched = self._taken.unjudged.get(self._series, self._taken.searched)
        since, taken = searched.at or _job_start(self._environ), dict(self._taken.sessions)
        return Window(environ=self._environ, workspace=workspace, since=since, sizes=searched.sizes, taken=taken)

    @property
    def sessions(self) -> set[str]:
        return set(self._taken.sessions)

    @property
    def have_judged_the_series(self) -> bool:
        return self._series in self._taken.series

    def note_search(self, found: Discovery) -> None:
        before = self._taken.searched
        self._taken.unjudged.setdefault(self._series, before)
        self._taken.searched = _Searched(
            self._began_at, before.sizes | {str(file.path): file.size for file in found.files}
        )
        self._write()

    def note_runs(self, ids: Iterable[str]) -> None:
        self._taken.unjudged.pop(self._series, None)
        for id in ids:
            self._taken.sessions[id] = self._began_at
            self._taken.series.add(self._series)
        self._write()

    def _now(self) -> float:
        """The time, read from a file just written, because the clock that dates files lags the system's."""
        self._write()
        with suppress(OSError):
            if self._path:
                return self._path.stat().st_mtime
        return time.time()

    def _write(self) -> None:
        if self._path:
            with suppress(OSError):  # a later step then takes the sessions again, which loosens nothing
                self._path.write_bytes(msgspec.json.encode(self._taken))


def _job_start(environ: Mapping[str, str]) -> float:
    """The runner writes the event anew for each step, but its folder keeps the time of the first."""
    try:
        event = Path(environ["GITHUB_EVENT_PATH"])
        return min(event.stat().st_mtime, event.parent.stat().st_mtime)
    except (KeyError, OSError):
        raise InputError("`session: auto` cannot tell when this job began; name the agent's file instead") from None
