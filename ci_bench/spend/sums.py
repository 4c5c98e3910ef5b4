"""Renames the jobs of daily sums, and regroups them."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import TypeVar

from msgspec import structs

from ci_bench.history.sums import CostTotals, DailySums, JobKey, Period, SumKey

_Group = TypeVar("_Group", bound=Hashable)


def rename_jobs(sums: DailySums, names: dict[JobKey, JobKey]) -> DailySums:
    """Jobs that are not in `names` are left out."""
    if all(names.get(key.job) == key.job for key in sums.cells):
        return sums
    cells: dict[SumKey, CostTotals] = defaultdict(CostTotals)
    for key, totals in sums.cells.items():
        if key.job in names:
            cells[key._replace(job=names[key.job])].add(totals)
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
