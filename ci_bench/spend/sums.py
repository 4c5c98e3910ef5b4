"""Adds runs up by day and job, and regroups those sums. `history/postgres/sums.sql` does the adding in SQL."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from datetime import date
from typing import TypeVar

import numpy as np
from msgspec import structs

from ci_bench.config.thresholds import Thresholds
from ci_bench.core.place import stored_series_name
from ci_bench.core.run import ModelUse, Run
from ci_bench.history.ledger import deduplicate_runs
from ci_bench.history.sums import (
    NANOS_PER_USD,
    UNKNOWN_MODEL,
    CostTotals,
    DailySums,
    JobKey,
    Period,
    SumKey,
    SumsQuery,
    job_key,
)

_MAX_RECORDS_IN_MEMORY = 60_000

_Group = TypeVar("_Group", bound=Hashable)


def stream_unique_runs(scan: Callable[[], Iterable[Run]]) -> Iterator[Run]:
    """Like `deduplicate_runs`, in little memory. A first pass finds the ids that repeat, and only those are held."""
    hashes, counts = np.unique(np.fromiter((hash(run.id) for run in scan()), np.int64), return_counts=True)
    repeated = set(hashes[counts > 1].tolist())
    passes = max(1, math.ceil(counts[counts > 1].sum() / _MAX_RECORDS_IN_MEMORY))
    for this_pass in range(passes):
        held = []
        for run in scan():
            if hash(run.id) not in repeated:
                if this_pass == 0:
                    yield run
            elif hash(run.id) % passes == this_pass:
                held.append(run)
        yield from deduplicate_runs(held)


def sum_runs(runs: Iterable[Run], query: SumsQuery, sums: DailySums | None = None) -> DailySums:
    """Adds the runs to `sums`, or to new ones. The runs must already be deduplicated."""
    sums, repository = sums or DailySums(), (query.repository or "").lower()
    start, end = query.days.start, query.days.end
    interned: dict[tuple[date, JobKey], tuple[date, JobKey]] = {}  # saves memory: equal keys share their objects
    for run in runs:
        if repository and run.scope not in ("", repository):
            continue
        when = run.date
        if when is None:
            sums.undated_runs += 1
        elif start <= when < end:
            day_and_job = when.date(), job_key(run)
            day, job = interned.setdefault(day_and_job, day_and_job)
            pull_request = (run.pull_request or None) if query.by_pull_request else None
            for model, totals in _run_totals(run, query.by_model):
                sums.cells.setdefault(SumKey(day, job, pull_request, model), CostTotals()).add(totals)
    return sums


def _run_totals(run: Run, by_model: bool) -> Iterator[tuple[str | None, CostTotals]]:
    """Yields the whole run under None and, with `by_model`, each model's part of it."""
    nanos, is_unpriced = _to_nanos(run.known_part("cost_usd")), run.is_unpriced
    yield None, CostTotals(1, nanos, is_unpriced, not is_unpriced and run.is_lower_bound)
    if by_model:
        uses = run.models or {run.model or UNKNOWN_MODEL: ModelUse()}
        for model, share in _apportion(nanos, _model_weights(uses, nanos)).items():
            yield sys.intern(model), CostTotals(1, share, is_unpriced and not uses[model].cost_usd)


def _model_weights(uses: dict[str, ModelUse], nanos: int) -> dict[str, int]:
    """A model's weight is its cost. Models without a cost share the rest of the run's cost, by their tokens."""
    costs = {model: _to_nanos(use.cost_usd) for model, use in uses.items()}
    tokens = {model: use.total_tokens or 1 for model, use in uses.items() if not costs[model]}
    return costs | _apportion(max(0, nanos - sum(costs.values())), tokens)


def _apportion(total: int, weights: dict[str, int]) -> dict[str, int]:
    """Splits `total` into whole numbers, in proportion to the weights, that add up to it exactly."""
    result, weight_so_far, given, all_weights = {}, 0, 0, sum(weights.values()) or 1
    for name in sorted(weights):
        weight_so_far += weights[name]
        result[name] = total * weight_so_far // all_weights - given
        given += result[name]
    return result


def _to_nanos(usd: float | None) -> int:
    return round((usd or 0) * NANOS_PER_USD)


def find_current_names(sums: DailySums, thresholds: Thresholds) -> dict[JobKey, JobKey]:
    """Maps each stored job to its current name, so that a renamed job is not counted as a new one."""
    jobs = {key.job for key in sums.cells}
    names: dict[JobKey, JobKey] = {}
    for job in sorted(jobs):
        shortened = job._replace(series=stored_series_name(job.series))
        names.setdefault(job, shortened if shortened in jobs else job)
        if names[job] == job:
            names |= {job._replace(series=earlier): job for earlier in thresholds.earlier_names(job.series)}
    return names


def rename_jobs(sums: DailySums, current_names: dict[JobKey, JobKey]) -> DailySums:
    if all(stored == current for stored, current in current_names.items()):
        return sums
    cells: dict[SumKey, CostTotals] = defaultdict(CostTotals)
    for key, totals in sums.cells.items():
        cells[key._replace(job=current_names[key.job])].add(totals)
    return structs.replace(sums, cells=cells)


def group_sums(
    sums: DailySums, period: Period, group_key: Callable[[SumKey], _Group], *, by_model: bool = False
) -> dict[_Group, CostTotals]:
    """Totals the period's sums for each group. `by_model` uses the per-model entries instead of whole runs."""
    groups: dict[_Group, CostTotals] = defaultdict(CostTotals)
    for key, totals in sums.cells.items():
        if key.day in period and (key.model is not None) == by_model:
            groups[group_key(key)].add(totals)
    return dict(groups)
