"""What each model and role costs: medians and p90s over a trailing window. A role is a series."""

import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import date, timedelta
from typing import NamedTuple

from msgspec import Struct, field

from ci_bench.check.scores import Sample
from ci_bench.core.period import Period
from ci_bench.core.place import DEFAULT_SERIES
from ci_bench.core.run import Run, by_series, oldest_first, recorded
from ci_bench.history.sums import UNKNOWN_MODEL


class PullRequestKey(NamedTuple):
    repository: str  # empty if the runs name none
    number: int


class Window(Struct, frozen=True):
    """The days that a snapshot covers, in UTC, and how many runs a row needs to be shown."""

    as_of: date
    days: int = 90
    min_pair_runs: int = 30
    min_model_runs: int = 100

    @property
    def period(self) -> Period:
        return Period(self.as_of - timedelta(days=self.days - 1), self.as_of)

    def runs_until_its_end(self, runs: Iterable[Run]) -> list[Run]:
        """Undated runs are kept."""
        return [run for run in runs if not run.date or run.date.date() <= self.as_of]

    def includes(self, run: Run) -> bool:
        """Checks only the window's start, so the caller must leave out runs after its end. An undated run is in."""
        started = run.date
        return started is None or (self.as_of - started.date()).days < self.days


class Median(Struct):
    median: float | None


class Spread(Median):
    p90: float | None


class Role(Struct, kw_only=True):
    runs: int
    cost_usd: Spread
    input_tokens: Median
    output_tokens: Median
    duration_ms: Median
    total_cost_usd: float | None
    p90_to_median: float | None = None
    longest_streak_above_p90: int | None = None


class Model(Struct):
    runs: int  # in all, not only in the window
    roles: dict[str, Role | None]  # None where the role has too few runs


class JobRow(Struct):
    """One model in one job of one repository. A role pools the jobs that have its name."""

    model: str
    series: str
    repository: str | None
    runs: int  # in the window
    figures: Role | None  # None where there are too few


class PerPullRequest(Struct):
    median: float | None
    n: int


class Snapshot(Struct, kw_only=True):
    """`export --json` is this struct, field for field."""

    schema: int = 1
    as_of: date
    window_days: int
    min_pair_runs: int
    min_model_runs: int
    models: dict[str, Model]
    jobs: list[JobRow]
    cost_per_merged_pr: PerPullRequest
    runs_in_window: int
    total_cost_usd: float | None  # in the window, of every model
    notes: list[str] = field(default_factory=list)


class Gaps(NamedTuple):
    """What a snapshot does not show. Its notes are made from this."""

    models_left_out: int
    unpriced_runs: int
    unpriced_merges: int


class MergeCosts(NamedTuple):
    priced: PerPullRequest
    unpriced: int  # merged pull requests of which no run has a cost


class ByModel(NamedTuple):
    """The part of a snapshot that keeps repositories apart."""

    jobs: list[JobRow]
    models_left_out: int


def take_snapshot(runs: list[Run], window: Window, merged: Iterable[PullRequestKey] = ()) -> tuple[Snapshot, Gaps]:
    """`runs` end with the window. `merged` adds to the pull requests that the runs themselves mark as merged."""
    by_model = _by_model(runs)
    shown = [name for name in sorted(by_model) if len(by_model[name]) >= window.min_model_runs]
    recent = list(filter(window.includes, runs))
    models = {name: _model(by_model[name], window) for name in shown}
    merges = merge_costs(runs, window, merged)
    snapshot = Snapshot(
        as_of=window.as_of,
        window_days=window.days,
        min_pair_runs=window.min_pair_runs,
        min_model_runs=window.min_model_runs,
        models=models,
        jobs=_job_rows(recent, shown, window, models),
        cost_per_merged_pr=merges.priced,
        runs_in_window=len(recent),
        total_cost_usd=total_cost(recent),
    )
    unpriced = sum(run.value("cost_usd") is None and run.outcome != "error" for run in recent)
    return snapshot, Gaps(len(by_model) - len(shown), unpriced, merges.unpriced)


def jobs_by_model(runs: list[Run], window: Window) -> ByModel:
    by_model = _by_model(runs)
    shown = [name for name in by_model if len(by_model[name]) >= window.min_model_runs]
    return ByModel(_job_rows(list(filter(window.includes, runs)), shown, window, {}), len(by_model) - len(shown))


def total_cost(runs: Iterable[Run]) -> float | None:
    return math.fsum(recorded(runs, "cost_usd")) or None


def median(values: list[float]) -> float | None:
    return Sample(values).median if values else None


def _model(runs: list[Run], window: Window) -> Model:
    by_role: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        by_role[run.series or DEFAULT_SERIES].append(run)
    roles = {name: _role(list(filter(window.includes, by_role[name])), window) for name in sorted(by_role)}
    return Model(len(runs), roles)


def _job_rows(recent: list[Run], shown_models: list[str], window: Window, pooled: dict[str, Model]) -> list[JobRow]:
    """A role in `pooled` that is just one job is not worked out again."""
    rows = []
    for (name, repository), job_runs in by_series(recent, DEFAULT_SERIES).items():
        series, by_model = name or DEFAULT_SERIES, _by_model(job_runs)
        for model in by_model.keys() & shown_models:
            runs = by_model[model]
            figures = pooled[model].roles[series] if model in pooled else None
            if figures is None or figures.runs > len(runs):
                figures = _role(runs, window)
            rows.append(JobRow(model, series, repository or None, len(runs), figures))
    return sorted(rows, key=lambda row: (row.model, row.series, row.repository or ""))


def _by_model(runs: list[Run]) -> dict[str, list[Run]]:
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        groups[run.model or UNKNOWN_MODEL].append(run)
    return groups


def _role(runs: list[Run], window: Window) -> Role | None:
    if not runs or len(runs) < window.min_pair_runs:
        return None
    # Stores order runs of equal date differently across repositories, which would change the streak.
    runs = oldest_first(sorted(runs, key=lambda run: run.scope))
    role = Role(
        runs=len(runs),
        cost_usd=Spread(None, None),
        input_tokens=Median(median(recorded(runs, "input_tokens"))),
        output_tokens=Median(median(recorded(runs, "output_tokens"))),
        duration_ms=Median(median(recorded(runs, "duration_ms"))),
        total_cost_usd=total_cost(runs),
    )
    costs = recorded(runs, "cost_usd")
    if costs:
        sample = Sample(costs)
        role.cost_usd = Spread(sample.median, sample.p90)
        role.p90_to_median = sample.p90 / sample.median
        role.longest_streak_above_p90 = _longest_streak_above(sample.p90, costs)
    return role


def _longest_streak_above(line: float, costs: list[float]) -> int:
    longest = streak = 0
    for cost in costs:
        streak = streak + 1 if cost > line else 0
        longest = max(longest, streak)
    return longest


def runs_by_pull_request(runs: list[Run], window: Window) -> dict[PullRequestKey, list[Run]]:
    """The pull requests that have a run in the window, each with all of its runs."""
    found: dict[PullRequestKey, list[Run]] = defaultdict(list)
    for run in runs:
        if run.pull_request:
            found[PullRequestKey(run.scope, run.pull_request)].append(run)
    return {key: own_runs for key, own_runs in found.items() if any(map(window.includes, own_runs))}


def merge_costs(runs: list[Run], window: Window, merged: Iterable[PullRequestKey]) -> MergeCosts:
    known_as_merged = set(merged)
    totals = [
        total_cost(own_runs)
        for key, own_runs in runs_by_pull_request(runs, window).items()
        if key in known_as_merged or any(run.merged for run in own_runs)
    ]
    priced = list(filter(None, totals))
    return MergeCosts(PerPullRequest(median(priced), len(priced)), len(totals) - len(priced))
