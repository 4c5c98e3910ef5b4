from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from msgspec import Struct

from ci_bench.config.files import ThresholdsSource


class ImportRequest(Struct, frozen=True, kw_only=True):
    repository: str
    workflow: str | None
    job: str | None
    artifacts: Sequence[str]  # names or globs
    series: str | None
    days: int
    since: datetime | None  # instead of `days`
    thresholds: ThresholdsSource
    server_url: str
    bookmarks: Path  # the folder in which an unfinished import notes where it stands
    route: str  # from which server to which history; an import on another route has another bookmark
