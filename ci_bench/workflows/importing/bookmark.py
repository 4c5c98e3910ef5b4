"""Where an unfinished import stands.

The history cannot tell, since most CI runs leave nothing in it. Losing a bookmark costs requests, and never a run.
"""

import hashlib
import logging
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from ci_bench.model.imported import Tally
from ci_bench.workflows.importing.request import ImportRequest

log = logging.getLogger(__name__)
LAST_ID = 2**63 - 1


class Position(NamedTuple):
    """CI runs are ordered by this, since several can begin in one second."""

    created_at: datetime
    id: int


class Span(Struct):
    """CI runs, with both ends included."""

    first: Position
    last: Position


class Bookmark(Struct, kw_only=True):
    to_read: list[Span]
    planned_until: datetime
    stored_runs: int = 0  # a history with fewer is no longer the one that was imported into
    tally: Tally = field(default_factory=Tally)
    reads_without_an_agent: dict[str, int] = field(default_factory=dict)  # see `Sampler`


class BookmarkFile:
    def __init__(self, request: ImportRequest) -> None:
        choice = (request.workflow, request.job, request.artifacts, request.series, request.days, str(request.since))
        digest = hashlib.sha256(ascii((request.route, request.repository.lower(), choice)).encode()).hexdigest()
        self._path: Path = request.bookmarks / f"{digest[:32]}.json"
        self._has_warned = False

    def read(self) -> Bookmark | None:
        with suppress(OSError, ValueError):
            return msgspec.json.decode(self._path.read_bytes(), type=Bookmark)
        return None

    def write(self, bookmark: Bookmark) -> None:
        draft = self._path.with_suffix(".new")
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(msgspec.json.encode(bookmark))
            draft.replace(self._path)
        except OSError as error:
            if not self._has_warned:
                log.warning("%s cannot be written (%s), so going on takes longer", draft.parent, error.strerror)
            self._has_warned = True

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()
