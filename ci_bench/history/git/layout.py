"""Where runs lie on the data branch. docs/history.md describes the layout."""

import hashlib
import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from ci_bench.model.run import LONG_AGO, Run

# An append rewrites one segment, its folder and one index, so these keep all three short.
SEGMENT_RUNS = 100
_SEGMENTS_A_FOLDER = 100
_INDEXES = 64  # more would lengthen the list of files, which every job fetches
_UNNAMED = "_"  # the folder of runs without a series, or without a repository
README = b"""# ci-bench history

ci-bench keeps the figures of agent runs on this branch, and compares each new run with them.
They are numbers and names only: no prompt, command or output.

Each `.jsonl` file under `runs/SERIES/REPOSITORY/` holds up to 100 runs, one a line.
Do not merge this branch. Deleting it is safe: the gate starts learning again.
"""
_SEGMENT = re.compile(r"runs/([\w.-]+)/([\w.-]+)/\d+/(\d+)-(\d{8}T\d{6})Z\.jsonl")


@lru_cache(maxsize=1024)  # a read asks for the same names once for each segment
def slug(name: str | None) -> str:
    """A folder name that is readable, distinct, and legal on any system."""
    if not name:
        return _UNNAMED
    readable = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:40]
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:8]}".lstrip("-")


def folder_of(run: Run) -> str:
    return f"runs/{slug(run.series)}/{slug(run.scope)}"


def index_path(folder: str, key: str) -> str:
    """An index says which segment holds a run, so that finding a repeat does not take reading them all."""
    return f"{folder}/index/{int(key[:2], 16) % _INDEXES:02}"


def index_entry(key: str, number: int) -> bytes:
    return f"{key[2:10]} {number}\n".encode()


def indexed_segments(index: bytes, keys: set[str]) -> set[int]:
    """The numbers of the segments that may hold these keys. An index has only a part of each key."""
    wanted = {key[2:10].encode() for key in keys}
    return {int(line[9:]) for line in index.splitlines() if line[:8] in wanted and line[9:].isdigit()}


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


def segments(paths: list[str]) -> list[Segment]:
    """Oldest first."""
    return sorted(
        Segment(found[4], int(found[3]), found[1], found[2]) for found in map(_SEGMENT.fullmatch, paths) if found
    )
