"""Finds the stored runs that cost more than the guard's stop limit."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from msgspec import structs

from ci_bench.check.baseline import JudgingContext, build_pool
from ci_bench.check.estimator import group_by
from ci_bench.check.stop_limits import learn_stop_limit, stop_cap
from ci_bench.core.run import Run
from ci_bench.spend.changes import CostChange

# Heavy runs up to this number or this share are accidents. More of them can be a kind of task.
_MAX_RARE_RUNS, _MAX_RARE_SHARE = 3, 0.05
_RUNS_PER_BASELINE_RUN = 5  # enough to fill a baseline, which takes one run from each pull request


class RunOverStopLimit(NamedTuple):
    run: Run
    stop_limit_usd: float
    looks_recurring: bool  # so that a guard which learned from these runs would let the next one pass
    is_runaway: bool  # False if such runs are so common that they can be a kind of task


def find_runs_over_stop_limit(
    runs: list[Run], changes: list[CostChange], context: JudgingContext
) -> list[RunOverStopLimit]:
    """`runs` are one job's, dated and oldest first. After a lasting change, the stop limit is learned anew."""
    min_runs = context.rules.baseline.min_runs
    lasting = [each.date for each in changes if each.runs >= min_runs and not (each.ended_at or each.is_reversal)]
    starts = [bisect_left(runs, date, key=attrgetter("date")) for date in lasting]
    levels = [runs[start:stop] for start, stop in pairwise([0, *starts, len(runs)])]
    return [runaway for level in levels if level for runaway in _find_in_level(level, context)]


def _find_in_level(runs: list[Run], context: JudgingContext) -> Iterator[RunOverStopLimit]:
    rules, upcoming = context.rules, Run(id="upcoming", started_at=runs[-1].date)
    latest = runs[-_RUNS_PER_BASELINE_RUN * rules.baseline.last :]
    earlier = build_pool(latest, rules).earlier_runs(upcoming, context.now)

    def stop_limit(changed_lines: int | None = None, *, allows_heavy_tasks: bool = False) -> float:
        known = earlier if allows_heavy_tasks else structs.replace(earlier, with_rejected=[])
        learned = learn_stop_limit("cost_usd", structs.replace(upcoming, changed_lines=changed_lines), known, rules)
        return min(learned or math.inf, stop_cap("cost_usd", rules) or math.inf)

    ordinary = stop_limit()
    heavy = [run for run in runs if _cost(run) > ordinary and not run.accepted]
    if not heavy:
        return
    for_heavy_tasks = stop_limit(allows_heavy_tasks=True)
    are_common = len(heavy) > max(_MAX_RARE_RUNS, _MAX_RARE_SHARE * len(runs))
    tasks = group_by("task", runs)
    for run in heavy:
        same_task = tasks.get(run.task, [])
        if len(same_task) > 1 and min(map(_cost, same_task)) > ordinary:
            continue
        looks_recurring = _cost(run) <= for_heavy_tasks
        limit = stop_limit(run.changed_lines) if run.changed_lines else ordinary
        if are_common and not looks_recurring:
            limit = max(limit, for_heavy_tasks)
        if _cost(run) > limit:
            yield RunOverStopLimit(run, limit, looks_recurring, is_runaway=not (are_common and looks_recurring))


def _cost(run: Run) -> float:
    return run.known_part("cost_usd") or 0
