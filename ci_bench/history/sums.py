"""Adds up runs by day and job, for budgets and reports alike. `postgres/sums.sql` does the same in SQL."""

import hashlib
import sys
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple, TypeVar

from msgspec import Struct, field, structs

from ci_bench.core.place import DEFAULT_SERIES
from ci_bench.core.run import ModelUse, Outcome, Run

NANOS_PER_USD = 10**9  # costs are summed as integers, so every store and every order gives the same total
UNKNOWN_MODEL = "(unknown)"

_DAY = timedelta(days=1)

_Part = TypeVar("_Part", str, date)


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
    by_task: bool = False
    by_result: bool = False  # `outcome` and `passed`


class SumKey(NamedTuple):
    day: date
    job: JobKey
    pull_request: int | None
    task: str | None
    outcome: Outcome | None
    passed: bool | None
    model: str | None  # None for whole runs. Entries with a model split the same spend, so never add both kinds


class CostTotals(Struct, gc=False):
    runs: int = 0
    nanos: int = 0
    unpriced_runs: int = 0  # any known part of their cost is included in `nanos`
    partial_runs: int = 0  # priced runs whose cost is only a lower bound
    largest_nanos: int = 0  # the most that one run spent on one day; not kept for a model's part

    def add(self, other: "CostTotals") -> None:
        self.runs += other.runs
        self.nanos += other.nanos
        self.unpriced_runs += other.unpriced_runs
        self.partial_runs += other.partial_runs
        self.largest_nanos = max(self.largest_nanos, other.largest_nanos)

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


def sum_runs(runs: Iterable[Run], query: SumsQuery, sums: DailySums | None = None) -> DailySums:
    """Adds the runs to `sums`, or to new ones."""
    sums, repository = sums or DailySums(), (query.repository or "").lower()
    interned: dict[tuple[date, JobKey], tuple[date, JobKey]] = {}  # saves memory: equal keys share their objects
    for run in runs:
        if repository and run.scope not in ("", repository):
            continue
        sums.undated_runs += run.date is None
        pull_request = (run.pull_request or None) if query.by_pull_request else None
        task = (run.task or None) if query.by_task else None
        outcome, passed = (run.outcome, run.passed) if query.by_result else (None, None)
        for day, totals in split_by_day(run).items():
            if day not in query.days:
                continue
            day_and_job = day, job_key(run)
            day_and_job = interned.setdefault(day_and_job, day_and_job)
            parts = {None: totals, **_split_by_model(run, totals)} if query.by_model else {None: totals}
            for model, part in parts.items():
                key = SumKey(*day_and_job, pull_request, task, outcome, passed, model)
                sums.cells.setdefault(key, CostTotals()).add(part)
    return sums


def total_of(runs: Iterable[Run], days: Period | None = None) -> CostTotals:
    """Returns what the runs spent on those days, or else in all."""
    if days is None:
        return sum_totals(map(_whole_run, runs))
    return sum_totals(totals for run in runs for day, totals in split_by_day(run).items() if day in days)


def sum_totals(parts: Iterable[CostTotals]) -> CostTotals:
    total = CostTotals()
    for part in parts:
        total.add(part)
    return total


def split_by_day(run: Run) -> dict[date, CostTotals]:
    """Each day gets what was spent on it. The run itself counts on its first day."""
    if run.date is None:
        return {}
    first_day, whole = run.date.date(), _whole_run(run)
    if not (run.cost_by_day and run.ended_at):
        return {first_day: whole}
    weights = Counter({first_day: 0})
    for day, usd in run.cost_by_day.items():
        weights[max(first_day, min(day, run.ended_at.date()))] += _to_nanos(usd)
    shares = _apportion(whole.nanos, weights) if weights.total() else {first_day: whole.nanos}
    parts = {day: CostTotals(nanos=nanos, largest_nanos=nanos) for day, nanos in shares.items() if nanos}
    return parts | {first_day: structs.replace(whole, nanos=shares[first_day], largest_nanos=shares[first_day])}


def _whole_run(run: Run) -> CostTotals:
    nanos, is_unpriced = _to_nanos(run.known_part("cost_usd")), run.is_unpriced
    return CostTotals(1, nanos, is_unpriced, not is_unpriced and run.is_lower_bound, nanos)


def _split_by_model(run: Run, day: CostTotals) -> dict[str | None, CostTotals]:
    uses = run.models or {run.model or UNKNOWN_MODEL: ModelUse()}
    weights = _model_weights(uses, _to_nanos(run.known_part("cost_usd")))
    return {
        sys.intern(model): CostTotals(day.runs, share, day.unpriced_runs and not uses[model].cost_usd)
        for model, share in _apportion(day.nanos, weights).items()
    }


def _model_weights(uses: dict[str, ModelUse], nanos: int) -> dict[str, int]:
    """A model's weight is its cost. Models without a cost share the rest of the run's cost, by their tokens."""
    costs = {model: _to_nanos(use.cost_usd) for model, use in uses.items()}
    tokens = {model: use.total_tokens or 1 for model, use in uses.items() if not costs[model]}
    return costs | _apportion(max(0, nanos - sum(costs.values())), tokens)


def _apportion(total: int, weights: dict[_Part, int]) -> dict[_Part, int]:
    """Splits `total` into whole numbers, in proportion to the weights, that add up to it exactly."""
    result, weight_so_far, given, all_weights = {}, 0, 0, sum(weights.values()) or 1
    for name in sorted(weights):
        weight_so_far += weights[name]
        result[name] = total * weight_so_far // all_weights - given
        given += result[name]
    return result


def _to_nanos(usd: float | None) -> int:
    return round((usd or 0) * NANOS_PER_USD)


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
