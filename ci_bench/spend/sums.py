"""Renames the jobs of daily sums, and regroups them."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import TypeVar

from msgspec import structs

from ci_bench.config.thresholds import Thresholds
from ci_bench.core.place import stored_series_name
from ci_bench.history.sums import (
    CostTotals,
    DailySums,
    JobKey,
    Period,
    SumKey,
)

_Group = TypeVar("_Group", bound=Hashable)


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
