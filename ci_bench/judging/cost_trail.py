"""A job's costs over time, as evidence of a change. What comes in bursts counts once."""

from collections import defaultdict
from datetime import datetime, timedelta
from itertools import groupby
from operator import attrgetter
from statistics import median

import numpy as np

from ci_bench.judging.setup.step import repeats_its_tasks
from ci_bench.judging.steps import Logs, first_of_the_new_level, is_a_step, steps_in
from ci_bench.model.run import LONG_AGO, Run

_FAILURES_IN_A_ROW = 5  # fewer are mishaps, whose costs say nothing of the job's
_BURST = timedelta(days=4)
_ENOUGH_DAYS = 21  # with runs. From then on a day counts once, so that nights and weekends are no changes


class CostTrail:
    """Every index that it takes or gives is one into `runs`. `independent` has one for each burst of pushes."""

    def __init__(self, runs: list[Run], min_runs: int) -> None:
        self.runs = _without_mishaps([run for run in runs if run.date and run.value("cost_usd")])
        self.dates = [run.date or LONG_AGO for run in self.runs]
        self._logs, self._min_runs = _log_costs(self.runs), min_runs
        self.independent = _one_of_each_burst(self.runs, self.dates)

        groups = [list(day) for _, day in groupby(self.independent, lambda index: self.dates[index].date())]
        if len(groups) >= _ENOUGH_DAYS:
            self._positions = np.array([day[len(day) // 2] for day in groups])
            self._points = np.array([_median(self._logs[day]) for day in groups])
        else:
            self._positions = np.array(self.independent, dtype=int)
            self._points = self._logs[self._positions]

    def usual_usd(self, start: int, end: int) -> float:
        return float(np.exp(np.median(self._logs[start:end])))

    def steps_between(self, start: int, end: int) -> list[int]:
        first, last = self._positions.searchsorted([start, end])
        positions, points = self._positions[first:last], self._points[first:last]
        steps = steps_in(points, self._min_runs)
        found: list[int] = []
        for previous, step, following in zip([0, *steps], steps, [*steps[1:], len(points)], strict=False):
            old, new = _median(points[previous:step]), _median(points[step:following])
            # The change can lie amid the day or the burst on either side.
            earliest, latest = int(positions[max(step - 2, previous)]) + 1, int(positions[min(step + 1, following - 1)])
            earliest = max(earliest, found[-1] + 1) if found else earliest
            found.append(earliest + first_of_the_new_level(self._logs[earliest : latest + 1], old, new))
        return found

    def shows_a_step(self, previous: int, start: int, end: int) -> bool:
        first, split, last = self._positions.searchsorted([previous, start, end])
        return is_a_step(self._points[first:split], self._points[split:last], self._min_runs)


def _median(logs: Logs) -> float:
    return float(median(logs.tolist()))  # numpy's is slow for a few values


def _without_mishaps(runs: list[Run]) -> list[Run]:
    rows = (list(row) for _, row in groupby(runs, attrgetter("broke_off")))
    return [run for row in rows if not row[0].broke_off or len(row) >= _FAILURES_IN_A_ROW for run in row]


def _one_of_each_burst(runs: list[Run], dates: list[datetime]) -> list[int]:
    """A large pull request is dear on every push. Of its pushes within a few days, the one of middling cost counts."""
    alone, bursts = [], []
    latest: dict[tuple[int, str | None], list[int]] = {}
    for index, run in enumerate(runs):
        if not run.pull_request:
            alone.append(index)
            continue
        burst = latest.get((run.pull_request, run.task))
        if burst is None or dates[index] - dates[burst[0]] > _BURST:
            burst = latest[run.pull_request, run.task] = []
            bursts.append(burst)
        burst.append(index)
    middling = [sorted(burst, key=lambda index: runs[index].cost_usd or 0)[len(burst) // 2] for burst in bursts]
    return sorted(alone + middling)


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
