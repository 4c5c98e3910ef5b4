"""What a step knows of its job: when that began, and what its earlier ci-bench steps have taken."""

import hashlib
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from ci_bench.errors import InputError
from ci_bench.readers.discovery import Discovery, Window


class _Taken(Struct):
    searched_at: float = 0  # by the last step with `session: auto`
    sizes: dict[str, int] = field(default_factory=dict)  # of the files that such steps found
    sessions: dict[str, float] = field(default_factory=dict)  # when each was taken, by id
    series: set[str] = field(default_factory=set)


class EarlierSteps:
    """Each mode keeps its own notes, so that measuring a session does not hide it from the gate."""

    def __init__(self, environ: Mapping[str, str], mode: str) -> None:
        self._environ, self._taken, self._path = environ, _Taken(), None
        job = [environ.get(name) for name in ("GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_JOB")]
        if environ.get("RUNNER_TEMP"):
            digest = hashlib.sha256(ascii(job).encode()).hexdigest()[:12]
            self._path = Path(environ["RUNNER_TEMP"], f"ci-bench-{mode}-{digest}.json")
            with suppress(OSError, msgspec.DecodeError):
                self._taken = msgspec.json.decode(self._path.read_bytes(), type=_Taken)
        self._began_at = self._now()

    def window(self, workspace: Path) -> Window:
        taken = self._taken
        since = taken.searched_at or _job_start(self._environ)
        return Window(
            environ=self._environ, workspace=workspace, since=since, sizes=dict(taken.sizes), taken=dict(taken.sessions)
        )

    def have_judged(self, series: str) -> bool:
        return series in self._taken.series

    def note_search(self, found: Discovery) -> None:
        self._taken.searched_at = self._began_at
        self._taken.sizes |= {str(file.path): file.size for file in found.files}
        self._write()

    def note_runs(self, ids: Iterable[str], series: str) -> None:
        for id in ids:
            self._taken.sessions[id] = self._began_at
            self._taken.series.add(series)
        self._write()

    def _now(self) -> float:
        """By the clock that dates files, which lags the system's by some milliseconds."""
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
