"""A job's lasting changes in cost: when each began, how large it is, and what changed in the set-up."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise

import numpy as np

from ci_bench.judging.setup.check import setup_changes
from ci_bench.judging.setup.differences import differences
from ci_bench.judging.setup.splits import USUAL_RUNS
from ci_bench.judging.setup.step import FEWEST_RUNS, LEAST_STEP, repeats_its_tasks
from ci_bench.judging.steps import Logs, is_a_step, steps_in
from ci_bench.judging.terms import Terms
from ci_bench.model.run import LONG_AGO, Run
from ci_bench.model.setup import SetupChange, Split
from ci_bench.model.spend import CostChange

_RUNS_BEFORE = 100  # that the set-up check is shown
_NEARBY = 5  # changes that begin within this many runs are one
_RARE = 0.2  # a model with no more of the earlier runs is new


def changes_in(runs: list[Run], terms: Terms) -> list[CostChange]:
    """`runs` are one job's, oldest first.

    The set-up is steady, so it dates a change best. Steps in the cost are looked for between those dates.
    """
    runs = [run for run in runs if run.date and run.value("cost_usd") and not run.broke_off]
    logs, min_runs = _log_costs(runs), terms.rules.baseline.min_runs
    setups = _new_setups(runs, terms)
    starts = sorted(
        [*setups]
        + [
            start + step
            for start, end in pairwise([0, *setups, len(runs)])
            for step in steps_in(logs[start:end], min_runs)
        ]
    )

    changes = []
    for previous, start, end in zip([0, *starts], starts, [*starts[1:], len(runs)], strict=False):
        change = CostChange(
            date=runs[start].date or LONG_AGO,
            ratio=math.prod(each.ratio or 1 for each in setups.get(start, ())),
            findings=setups.get(start, []),
            differences=differences(runs[start + FEWEST_RUNS - 1], _around(start, runs, previous)),
        )
        before, since = logs[previous:start], logs[start:end]
        if start not in setups or is_a_step(before, since, min_runs):
            change.usual_usd, change.usd = math.exp(np.median(before)), math.exp(np.median(since))
            change.ratio = change.usd / change.usual_usd
        if max(change.ratio, 1 / change.ratio) >= LEAST_STEP:
            changes.append(change)
    for change in changes[:-1]:
        change.lasts = False
    return changes


def _log_costs(runs: list[Run]) -> Logs:
    """A job that repeats named tasks rises and falls with their order, so each task's own level is taken out."""
    logs: Logs = np.log(np.array([run.cost_usd for run in runs], dtype=float))
    if not any(run.task for run in runs) or not repeats_its_tasks(runs):
        return logs
    by_task: dict[str | None, list[int]] = defaultdict(list)
    for index, run in enumerate(runs):
        by_task[run.task].append(index)
    usual = np.median(logs)
    for indexes in by_task.values():
        logs[indexes] += usual - np.median(logs[indexes])
    return logs


def _around(start: int, runs: list[Run], previous: int) -> Split:
    """Noise can put a step a run or two away from its cause, so the nearest runs are left out."""
    end_of_before = max(start - FEWEST_RUNS + 1, previous + 1)
    return Split(runs[max(previous, end_of_before - USUAL_RUNS) : end_of_before], [])


def _new_setups(runs: list[Run], terms: Terms) -> dict[int, list[SetupChange]]:
    """By the index of its first run, what the set-up check finds once a few runs share a new set-up."""
    min_runs = terms.rules.baseline.min_runs
    suspects = {*_switches(runs), *_steps_of(_opening, runs, min_runs), *_steps_of(_cache_misses, runs, min_runs)}
    found: dict[int, list[SetupChange]] = {}
    previous = 0
    for start in sorted(suspects):
        if found and start - previous <= _NEARBY:
            continue
        first = max(0, start - _RUNS_BEFORE, min(previous, start - min_runs))
        judged = start + FEWEST_RUNS - 1
        changes = setup_changes(runs[judged], runs[first:judged], terms, min(min_runs, max(_NEARBY, start)))
        news = [each for each in changes if 0 < len(each.split.since) <= FEWEST_RUNS + _NEARBY]
        if news:
            found[start], previous = news, start
    return found


def _switches(runs: list[Run]) -> Iterator[int]:
    """Where several runs in a row have a model or a price tier that was rare before."""
    prices, start = [(run.model, run.price_tier) for run in runs], 0
    for price, spell in groupby(prices):
        length = len(list(spell))
        if length >= FEWEST_RUNS and start:
            before = prices[max(0, start - USUAL_RUNS) : start]
            if before.count(price) <= _RARE * len(before):
                yield start
        start += length


def _steps_of(figure: Callable[[Run], float | None], runs: list[Run], min_runs: int) -> list[int]:
    values = np.array(list(map(figure, runs)), dtype=float)
    [known] = np.nonzero(values > 0)
    return [int(known[step]) for step in steps_in(np.log(values[known]), min_runs)]


def _opening(run: Run) -> float | None:
    return run.first_prompt_tokens


def _cache_misses(run: Run) -> float | None:
    if run.cache_read_tokens is None or not run.total_tokens:
        return None
    return 1 - run.cache_read_tokens / run.total_tokens
