"""A history added up by day and job, which is all that `spend` holds of it."""

import hashlib
from datetime import date, datetime
from typing import NamedTuple

from msgspec import Struct, field

from ci_bench.core.period import Period
from ci_bench.core.place import DEFAULT_SERIES
from ci_bench.core.run import Run

NANOS = 10**9  # in a dollar. Whole numbers add up alike in any order, and so in any store
UNKNOWN_MODEL = "(unknown)"


class Job(NamedTuple):
    repository: str  # in lower case; empty if the runs name none
    series: str


def job_of(run: Run) -> Job:
    return Job(run.scope, run.series or DEFAULT_SERIES)


class Breakdown(Struct, frozen=True, kw_only=True):
    """What to add up. As everywhere, a run that names no repository belongs to the one that is asked for."""

    days: Period
    repository: str | None = None
    by_model: bool = False
    by_pull_request: bool = False


class Cell(NamedTuple):
    day: date
    job: Job
    pull_request: int | None
    model: str | None  # None for whole runs. Cells with a model hold the same spend again


class Tally(Struct, gc=False):
    runs: int = 0
    nanos: int = 0
    unpriced_runs: int = 0  # what is known of their cost is in `nanos`
    partial_runs: int = 0  # they have a cost, but it is a lower bound

    def add(self, other: "Tally") -> None:
        self.runs += other.runs
        self.nanos += other.nanos
        self.unpriced_runs += other.unpriced_runs
        self.partial_runs += other.partial_runs

    @property
    def usd(self) -> float | None:
        return None if self.unpriced_runs and not self.nanos else self.nanos / NANOS

    @property
    def priced_runs(self) -> int:
        return self.runs - self.unpriced_runs


class Sums(Struct):
    cells: dict[Cell, Tally] = field(default_factory=dict)
    undated_runs: int = 0
    left_over: list[Run] = field(default_factory=list)  # what a store could not add up itself


class Sample(Struct, frozen=True):
    """Some jobs' runs, thinned by a hash of the id, so that every store picks the same ones."""

    shares: dict[Job, float]
    since: datetime
    until: datetime

    def includes(self, run: Run) -> bool:
        share = self.shares.get(job_of(run))
        if share is None or run.date is None or not self.since <= run.date < self.until:
            return False
        return hashlib.sha256(run.id.encode()).digest()[:4] <= highest_hash(share)


def highest_hash(share: float) -> bytes:
    return int(min(share, 1) * 0xFFFFFFFF).to_bytes(4)
