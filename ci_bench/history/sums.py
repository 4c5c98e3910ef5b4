"""The queries that `spend` makes of a history: a period's totals by day and job, and a sample of its runs."""

import hashlib
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from msgspec import Struct, field

from ci_bench.core.place import DEFAULT_SERIES
from ci_bench.core.run import Run

NANOS_PER_USD = 10**9  # costs are summed as integers, so every store and every order gives the same total
UNKNOWN_MODEL = "(unknown)"

_DAY = timedelta(days=1)


class Period(Struct, frozen=True):
    """A range of whole days in UTC."""

    first_day: date
    last_day: date

    def __contains__(self, day: date) -> bool:
        return self.first_day <= day <= self.last_day

    @property
    def start(self) -> datetime:
        return datetime.combine(self.first_day, time(), UTC)

    @property
    def end(self) -> datetime:
        """Exclusive: the midnight that follows the last day."""
        return datetime.combine(self.last_day + _DAY, time(), UTC)

    @property
    def is_month(self) -> bool:
        return self == month_containing(self.first_day)

    def previous(self) -> "Period":
        """Returns the period just before: as many months if this one is whole months, otherwise as many days."""
        last_day = self.first_day - _DAY
        if self.first_day.day == 1 and self.end.day == 1:
            year, month = divmod(2 * _month_number(self.start) - _month_number(self.end), 12)
            return Period(date(year, month + 1, 1), last_day)
        return Period(last_day - (self.last_day - self.first_day), last_day)

    def first_days(self, count: int) -> "Period":
        return Period(self.first_day, min(self.last_day, self.first_day + (count - 1) * _DAY))


def month_containing(day: date) -> Period:
    first_day = day.replace(day=1)
    return Period(first_day, (first_day + 32 * _DAY).replace(day=1) - _DAY)


def _month_number(day: date) -> int:
    return day.year * 12 + day.month - 1


class JobKey(NamedTuple):
    repository: str  # in lower case; empty if the runs name none
    series: str


def job_key(run: Run) -> JobKey:
    return JobKey(run.scope, run.series or DEFAULT_SERIES)


class SumsQuery(Struct, frozen=True, kw_only=True):
    """Which runs to add up, and how to split them. A run with no repository matches any `repository`."""

    days: Period
    repository: str | None = None
    by_model: bool = False
    by_pull_request: bool = False


class SumKey(NamedTuple):
    day: date
    job: JobKey
    pull_request: int | None
    model: str | None  # None for whole runs. Entries with a model split the same spend, so never add both kinds


class CostTotals(Struct, gc=False):
    runs: int = 0
    nanos: int = 0
    unpriced_runs: int = 0  # any known part of their cost is included in `nanos`
    partial_runs: int = 0  # priced runs whose cost is only a lower bound

    def add(self, other: "CostTotals") -> None:
        self.runs += other.runs
        self.nanos += other.nanos
        self.unpriced_runs += other.unpriced_runs
        self.partial_runs += other.partial_runs

    @property
    def usd(self) -> float | None:
        """None if there are runs but none of their cost is known."""
        return None if self.unpriced_runs and not self.nanos else self.nanos / NANOS_PER_USD

    @property
    def priced_runs(self) -> int:
        return self.runs - self.unpriced_runs


class DailySums(Struct):
    cells: dict[SumKey, CostTotals] = field(default_factory=dict)
    undated_runs: int = 0
    unsummed_runs: list[Run] = field(default_factory=list)  # runs that the store leaves to the caller to add up


class SampleQuery(Struct, frozen=True):
    """Selects a share of each job's runs by a hash of the run id, so that every store picks the same ones."""

    shares: dict[JobKey, float]
    since: datetime
    until: datetime

    def includes(self, run: Run) -> bool:
        share = self.shares.get(job_key(run))
        if share is None or run.date is None or not self.since <= run.date < self.until:
            return False
        return hashlib.sha256(run.id.encode()).digest()[:4] <= max_sampled_hash(share)


def max_sampled_hash(share: float) -> bytes:
    """Returns the highest four-byte hash that a sample of this share includes."""
    return int(min(share, 1) * 0xFFFFFFFF).to_bytes(4)
