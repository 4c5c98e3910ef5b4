"""Where runs lie on the data branch. docs/history.md describes the layout."""

import hashlib
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from ci_bench.model.run import LONG_AGO, Run

# An append rewrites one segment, its folder and one index, so these keep all three short.
SEGMENT_RUNS = 100
_SEGMENTS_A_FOLDER = 100
_UNNAMED = "_"  # the folder of runs without a series, or without a repository
README = b"""# ci-bench history

ci-bench keeps the figures of agent runs on this branch, and compares each new run with them.
They are numbers and names only: no prompt, command or output.

Each `.jsonl` file under `runs/SERIES/REPOSITORY/` holds up to 100 runs, one a line.
Do not merge this branch. Deleting it is safe: the gate starts learning again.
"""
_SLUG = r"(_|(?:[a-z0-9-]+-)?[0-9a-f]{8})"
_FOLDER = rf"runs/{_SLUG}/{_SLUG}/"
_SEGMENT = re.compile(_FOLDER + r"\d+/(\d{6,9})-(\d{8}T\d{6})Z\.jsonl")
_RENAMED_SEGMENT = re.compile(r"runs/[^/]+/[^/]+/\d+/[^./][^/]*")  # whatever its ending, but not a hidden file


@lru_cache(maxsize=1024)  # a read asks for the same names once for each segment
def slug(name: str | None) -> str:
    """A folder name that is readable, distinct, and legal on any system."""
    if not name:
        return _UNNAMED
    readable = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:40]
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:8]}".lstrip("-")


def folder_of(run: Run) -> str:
    return f"runs/{slug(run.series)}/{slug(run.scope)}"


class Segment(NamedTuple):
    """A file of runs. Its name has its newest run's date, so the latest runs are found even after an import."""

    newest: str
    number: int
    series: str
    repository: str

    @property
    def folder(self) -> str:
        return f"runs/{self.series}/{self.repository}"

    def may_hold(self, series: str | None, repository: str | None) -> bool:
        """None stands for any series or repository."""
        if series and self.series not in (_UNNAMED, slug(series)):
            return False
        return not repository or self.repository in (_UNNAMED, slug(repository.lower()))

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.number // _SEGMENTS_A_FOLDER:04}/{self.number:06}-{self.newest}Z.jsonl"


def date_stamp(date: datetime | None) -> str:
    return (date or LONG_AGO).astimezone(UTC).strftime("%Y%m%dT%H%M%S")


def _segment_at(path: str) -> Segment | None:
    """None unless the path is exactly one that we would write."""
    found = _SEGMENT.fullmatch(path)
    if not found:
        return None
    segment = Segment(found[4], int(found[3]), found[1], found[2])
    return segment if segment.path == path else None


def segments_and_strays(paths: Iterable[str]) -> tuple[list[Segment], list[str]]:
    """The segments, oldest first, and the other files that may hold runs."""
    segments, strays = [], []
    for path in paths:
        segment = _segment_at(path)
        if segment:
            segments.append(segment)
        elif ".jsonl" in path.lower() or _RENAMED_SEGMENT.fullmatch(path):
            strays.append(path)
    return sorted(segments), strays


def is_in_a_folder_of_ours(path: str) -> bool:
    return bool(re.match(_FOLDER, path))


def in_stored_order(segments: Iterable[Segment]) -> list[Segment]:
    return sorted(segments, key=lambda segment: (segment.folder, segment.number))
