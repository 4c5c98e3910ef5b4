"""What each model and role costs: medians and p90s over a trailing window. A role is a series."""

import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from itertools import groupby

from msgspec import Struct

from ci_bench import units
from ci_bench.analysis.scores import Sample
from ci_bench.run import DEFAULT_SERIES, Run, oldest_first, recorded

UNKNOWN_MODEL = "(unknown)"
PullRequest = tuple[str, int]  # a repository and a number


class Rule(Struct, frozen=True):
    as_of: date
    window_days: int = 90
    min_pair_runs: int = 30
    min_model_runs: int = 100

    def known(self, runs: Iterable[Run]) -> list[Run]:
        """Up to the end of the as-of day in UTC, oldest first."""
        return [run for run in oldest_first(runs) if not run.date or run.date.date() <= self.as_of]

    def in_window(self, run: Run) -> bool:
        start = datetime.combine(self.as_of, time(), UTC) - timedelta(days=self.window_days - 1)
        return (run.date or start) >= start


class Median(Struct):
    median: float | None


class Spread(Median):
    p90: float | None


class Role(Struct):
    runs: int
    cost_usd: Spread
    input_tokens: Median
    output_tokens: Median
    duration_ms: Median
    total_cost_usd: float | None
    p90_to_median: float | None
    longest_streak_above_p90: int | None


class Model(Struct):
    runs: int  # in all, not only in the window
    roles: dict[str, Role | None]


class PerPullRequest(Struct):
    median: float | None
    n: int


class Snapshot(Struct, kw_only=True):
    schema: int = 1
    as_of: date
    window_days: int
    min_pair_runs: int
    min_model_runs: int
    models: dict[str, Model]
    cost_per_merged_pr: PerPullRequest
    runs_in_window: int
    total_cost_usd: float | None  # in the window, of every model
    notes: list[str]


def take_snapshot(history: Iterable[Run], rule: Rule, merged: Iterable[PullRequest] = ()) -> Snapshot:
    """`merged` adds to the pull requests that the runs themselves mark as merged."""
    runs = rule.known(history)
    pairs: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        pairs[run.model or UNKNOWN_MODEL][run.series or DEFAULT_SERIES].append(run)
    models = {
        model: Model(total, {role: _role(list(filter(rule.in_window, roles[role])), rule) for role in sorted(roles)})
        for model, roles in sorted(pairs.items())
        if (total := sum(map(len, roles.values()))) >= rule.min_model_runs
    }
    notes = [] if runs else [f"The history holds no runs up to {rule.as_of}."]
    if len(models) < len(pairs):
        notes.append(
            f"{len(pairs) - len(models)} of {len(pairs)} models left out: fewer than {rule.min_model_runs} runs in all."
        )
    recent = list(filter(rule.in_window, runs))
    if unpriced := sum(run.value("cost_usd") is None and run.outcome != "error" for run in recent):
        notes.append(f"The cost of {units.counted(unpriced, 'run')} is unknown, so sums are lower bounds.")
    return Snapshot(
        as_of=rule.as_of,
        window_days=rule.window_days,
        min_pair_runs=rule.min_pair_runs,
        min_model_runs=rule.min_model_runs,
        models=models,
        cost_per_merged_pr=_per_merged_pull_request(runs, rule, set(merged)),
        runs_in_window=len(recent),
        total_cost_usd=total_cost(recent),
        notes=notes,
    )


def total_cost(runs: Iterable[Run]) -> float | None:
    return math.fsum(recorded(runs, "cost_usd")) or None


def median(values: list[float]) -> float | None:
    return Sample(values).median if values else None


def _role(runs: list[Run], rule: Rule) -> Role | None:
    if not runs or len(runs) < rule.min_pair_runs:
        return None
    runs = oldest_first(sorted(runs, key=lambda run: run.scope))  # stores differ on equal dates across repositories
    others = [Median(median(recorded(runs, name))) for name in ("input_tokens", "output_tokens", "duration_ms")]
    if not (costs := recorded(runs, "cost_usd")):
        return Role(len(runs), Spread(None, None), others[0], others[1], others[2], None, None, None)
    sample = Sample(costs)
    streak = max(
        (len(list(group)) for above, group in groupby(cost > sample.p90 for cost in costs) if above), default=0
    )
    spread = Spread(sample.median, sample.p90)
    return Role(
        len(runs), spread, others[0], others[1], others[2], total_cost(runs), sample.p90 / sample.median, streak
    )


def pull_requests(runs: list[Run], rule: Rule) -> dict[PullRequest, list[Run]]:
    """Those with a run in the window, each with all its runs."""
    found: dict[PullRequest, list[Run]] = defaultdict(list)
    for run in runs:
        if run.pull_request:
            found[run.scope, run.pull_request].append(run)
    return {key: held for key, held in found.items() if any(map(rule.in_window, held))}


def _per_merged_pull_request(runs: list[Run], rule: Rule, merged: set[PullRequest]) -> PerPullRequest:
    totals = [
        total
        for key, held in pull_requests(runs, rule).items()
        if (key in merged or any(run.merged for run in held)) and (total := total_cost(held))
    ]
    return PerPullRequest(median(totals), len(totals))
