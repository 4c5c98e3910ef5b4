"""Finds the same outliers as a full replay of a job's runs, but judges only those that a fast bound cannot clear.

The runs are taken in batches. Most of the baseline is the same for every run of a batch, and that shared part gives
a range of values that pass whatever the rest of the baseline is.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from datetime import datetime
from itertools import compress, takewhile
from typing import NamedTuple

import numpy as np
from msgspec import structs

from ci_bench.check.baseline import BaselinePool, JudgingContext, cutoff_date, latest_other_runs, select_baseline
from ci_bench.check.judge import ValuesByMetric, assess, judge_metrics, status_from_metrics
from ci_bench.check.report import MetricResults
from ci_bench.check.scores import (
    FULL_SHARE,
    MIN_RUNAWAY_LOG,
    MIN_SPREAD,
    FloatArray,
    SampleStats,
    from_log,
    judge_metric,
    to_log,
)
from ci_bench.config.thresholds import MetricRule, Rules
from ci_bench.core.run import METRICS, UNIX_EPOCH, Run, Status

_BATCH_SHARE = 0.3  # of the baseline. A larger batch has a looser bound, and a smaller one needs more bounds.
_MARGIN = 1e-6  # far above any rounding error, so that a close call is left to the exact rule
_UNRELATED_RUN = Run(id="on no pull request")


class JudgedRun(NamedTuple):
    position: int  # in the job's runs
    metrics: MetricResults  # only those that were asked for, or that the bound could not clear

    @property
    def over_limit(self) -> bool:
        return any(result.over_limit for result in self.metrics.values())


def metric_columns(runs: list[Run], names: Iterable[str]) -> dict[str, FloatArray]:
    """Returns each metric's value for each run, with NaN where it was not recorded."""
    return {name: np.array([run.value(name) for run in runs], dtype=float) for name in names}


def judge_possible_outliers(
    runs: list[Run], columns: dict[str, FloatArray], context: JudgingContext, also: Iterable[int] = ()
) -> list[JudgedRun]:
    """Judges every run that may be over a limit. `runs` are one job's, oldest first.

    The runs at the positions in `also` are always judged, on every metric. The setup is checked only for a run that is
    over a limit, to see whether that limit should be raised.
    """
    return list(_BatchedReplay(runs, columns, context).judge(set(also)))


class _BatchedReplay:
    """Replays one job. A slot is one place in a baseline; all the runs of a pull request's task can share one."""

    def __init__(self, runs: list[Run], columns: dict[str, FloatArray], context: JudgingContext) -> None:
        self.context, self.rules, self.pool = context, context.rules, BaselinePool(context.rules)
        self.runs = list(map(copy, runs))  # each copy gets its replayed status
        self.positions = {id(run): position for position, run in enumerate(self.runs)}
        self.columns = {name: columns[name] for name in self.rules.metrics}
        self.one_per_pull_request = self.pool.one_per_pull_request and any(run.pull_request for run in runs)
        self.undated = sum(run.date is None for run in runs)
        self.pool_sizes: list[int] = []  # for each run, how many earlier runs could be in its baseline
        self.has_replayed_status: set[int] = set()

    def judge(self, always: set[int]) -> Iterator[JudgedRun]:
        names = list(self.columns)
        figures = np.array([self._judged_figures(name) for name in names]).reshape(len(names), len(self.runs)).T
        start, baseline_size = 0, 0
        while start < len(self.runs):
            stop, slots = self._next_batch(start, max(1, int(baseline_size * _BATCH_SHARE)))
            shared, baseline_size = self._shared_baseline(self.runs[start:stop], slots)
            ranges = [
                safe_range(name, np.sort(values), baseline_size - len(shared), self.rules)
                for name, values in self._value_arrays(shared, names).items()
            ]
            low, high = np.array(ranges).reshape(len(names), 2).T
            outside = (figures[start:stop] < low) | (figures[start:stop] > high)
            for position, is_outside in enumerate(outside.tolist(), start):
                self.pool_sizes.append(len(self.pool.eligible))
                if position in always:
                    yield self._judge_run(position, names)
                elif True in is_outside:
                    yield self._judge_run(position, list(compress(names, is_outside)))
                else:
                    self.runs[position].over_limit = False
                self.pool.add(self.runs[position])
            start = stop

    def _judged_figures(self, name: str) -> FloatArray:
        """Returns each run's value, or else its known part, or else NaN."""
        figures = self.columns[name].copy()
        if name in ("cost_usd", "total_tokens"):
            unknown = np.flatnonzero(np.isnan(figures))
            figures[unknown] = np.array([self.runs[each].known_part(name) for each in unknown.tolist()], dtype=float)
        return figures

    def _value_arrays(self, runs: list[Run], names: Iterable[str]) -> dict[str, FloatArray]:
        """Returns the runs' recorded values of each metric."""
        positions = np.array([self.positions[id(run)] for run in runs], dtype=int)
        columns = {name: self.columns[name][positions] for name in names}
        return {name: column[~np.isnan(column)] for name, column in columns.items()}

    def _value_lists(self, runs: list[Run], names: Iterable[str]) -> ValuesByMetric:
        return {name: values.tolist() for name, values in self._value_arrays(runs, names).items()}

    def _next_batch(self, start: int, max_slots: int) -> tuple[int, int]:
        """Returns where the batch ends, and the most slots that its runs can take in a baseline."""
        if not self.one_per_pull_request:
            stop = min(start + max_slots, len(self.runs))
            return stop, stop - start
        slots: set[object] = set()
        stop = start
        while stop < len(self.runs) and len(slots) < max_slots:
            run = self.runs[stop]
            slots.add((run.pull_request, run.task) if run.pull_request else stop)
            stop += 1
        return stop, len(slots)

    def _shared_baseline(self, batch: list[Run], batch_slots: int) -> tuple[list[Run], int]:
        """Returns the runs that all of the batch's baselines share, and the most runs that one of them can hold."""
        rule, now, candidates = self.rules.baseline, self.context.now, self.pool.eligible
        dates = [min(run.date or UNIX_EPOCH, now) for run in batch]
        pull_requests = {run.pull_request or -1 for run in batch}  # -1 and "" match no run
        urls = {run.run_url or "" for run in batch}

        def unrelated(others: list[Run]) -> list[Run]:
            return [other for other in others if other.pull_request not in pull_requests and other.run_url not in urls]

        shared = []
        if batch_slots < rule.last:
            latest = structs.replace(_UNRELATED_RUN, started_at=max(dates))
            shorter_rule = structs.replace(rule, last=rule.last - batch_slots)
            shared = unrelated(
                select_baseline(latest, candidates, shorter_rule, now, one_per_pull_request=self.one_per_pull_request)
            )
        if self.one_per_pull_request:
            # A run that leaves its own pull request out reaches further back, where an older push may win a slot.
            reach = rule.last + batch_slots
            while len(reached := self._latest(candidates, reach)) == reach and len(unrelated(reached)) < rule.last:
                reach += reach // 2
            winners = set(map(id, reached))
            shared = [other for other in shared if id(other) in winners]
            slots = len(reached)
        else:
            slots = len(candidates)
        return shared, min(rule.last, batch_slots + self._max_unexpired_slots(min(dates), slots))

    def _max_unexpired_slots(self, date: datetime, slots: int) -> int:
        """Returns an upper bound on how many of the slots hold runs that are not too old at that date."""
        rule, candidates = self.rules.baseline, self.pool.eligible
        oldest = max(cutoff_date(date, rule) or UNIX_EPOCH, rule.since or UNIX_EPOCH)
        if not slots or oldest == UNIX_EPOCH or (candidates[-min(slots, rule.last)].date or oldest) >= oldest:
            return slots
        unexpired = list(takewhile(lambda run: (run.date or oldest) >= oldest, reversed(candidates)))
        return min(slots, len(self._latest(unexpired, rule.last)) + self.undated)

    def _latest(self, runs: Sequence[Run], count: int) -> list[Run]:
        return latest_other_runs(_UNRELATED_RUN, runs, count, one_per_pull_request=self.one_per_pull_request)

    def _now_for(self, run: Run) -> datetime:
        return self.context.now if run.date else UNIX_EPOCH  # nothing is too old for an undated run

    def _baseline_for(self, run: Run, candidates: list[Run]) -> list[Run]:
        rule, now = self.rules.baseline, self._now_for(run)
        return select_baseline(run, candidates, rule, now, one_per_pull_request=self.one_per_pull_request)

    def _judge_run(self, position: int, names: list[str]) -> JudgedRun:
        """Judges those metrics exactly, and marks the run with the result."""
        run = self.runs[position]
        values = self._value_lists(self._baseline_for(run, self.pool.eligible), names)
        metrics = {name: judge_metric(run, name, values[name], self.rules) for name in names}
        exceeded = [name for name, result in metrics.items() if result.over_limit]
        run.over_limit = bool(exceeded)
        if not exceeded:
            return JudgedRun(position, metrics)

        capped = {name: result for name, result in metrics.items() if result.reason == "cap"}
        if capped or self.rules.method != "log":  # neither a cap nor a limit of the classic method is ever raised
            self._set_status(position, "fail")
            return JudgedRun(position, capped or metrics)

        earlier = self.pool.earlier_runs(run, self._now_for(run))
        earlier.stored = []  # needed only for a finding's dollars a month, which are slow to work out
        self._replay_runaways(earlier.with_rejected, {name: values[name] for name in exceeded})
        assessment = assess(run, self._value_lists(earlier.baseline, self.columns), earlier, self.context)
        run.over_limit = assessment.over_limit
        self._set_status(position, assessment.status)
        return JudgedRun(position, assessment.metrics)

    def _replay_runaways(self, others: list[Run], baseline: ValuesByMetric) -> None:
        """The limit for a recurring task depends on its peers' statuses, which the bound has not worked out."""
        positions = np.array([self.positions[id(other)] for other in others], dtype=int)
        for name, values in baseline.items():
            is_runaway = self.columns[name][positions] > SampleStats(values).runaway_threshold(METRICS[name].scale)
            for position in set(positions[is_runaway].tolist()) - self.has_replayed_status:
                run = self.runs[position]
                its_baseline = self._baseline_for(run, self.pool.eligible[: self.pool_sizes[position]])
                metrics = judge_metrics(run, self._value_lists(its_baseline, self.columns), self.rules)
                self._set_status(position, status_from_metrics(run, metrics, self.rules))

    def _set_status(self, position: int, status: Status) -> None:
        self.runs[position].status = status
        self.has_replayed_status.add(position)


# The bound


def safe_range(name: str, known: FloatArray, unknown: int, rules: Rules) -> tuple[float, float]:
    """Returns a range that passes against any baseline of the sorted `known` values and at most `unknown` others."""
    rule = rules.metrics[name]
    if rule.fail_z is None or len(known) + unknown < rules.baseline.min_runs:
        low, high = -math.inf, math.inf
    elif len(known) <= unknown:
        low, high = math.inf, -math.inf
    elif rules.method == "log":
        low, high = -math.inf, _lowest_log_limit(name, known, unknown, rule, rule.fail_z)
    else:
        low, high = _classic_range(known, unknown, rule, rule.fail_z)

    if METRICS[name].scale == "share":
        high = min(high, FULL_SHARE)
    if rule.max is not None:
        high = min(high, rule.max)
    return low, high


def _lowest_log_limit(name: str, known: FloatArray, unknown: int, rule: MetricRule, z: float) -> float:
    scale, max_size = METRICS[name].scale, len(known) + unknown
    logs, median = to_log(known, scale), _lowest_median_index(len(known), unknown)
    never_runaways = logs[: logs.searchsorted(logs[median] + MIN_RUNAWAY_LOG - _MARGIN)]
    mean, stddev = _mean_and_population_stddev(never_runaways)
    min_z = _lower_bound_on_z(z * (1 + 2 / max_size), len(never_runaways) / max_size)
    high = from_log(mean + min_z * math.hypot(stddev, MIN_SPREAD), scale) if min_z else -math.inf
    if rule.min_increase is not None:
        high = max(high, known[median] + rule.min_increase)
    return high


def _classic_range(known: FloatArray, unknown: int, rule: MetricRule, z: float) -> tuple[float, float]:
    mean, stddev = _mean_and_population_stddev(known)
    min_z = _lower_bound_on_z(z, len(known) / (len(known) + unknown))
    low, high = (mean - min_z * stddev, mean + min_z * stddev) if min_z else (math.inf, -math.inf)
    if rule.min_increase is not None:
        median = _lowest_median_index(len(known), unknown)
        high = max(high, known[median] + rule.min_increase)
        if z >= 1:  # then a fall of z standard deviations ends below the median
            low = min(low, known[-1 - median] - rule.min_increase * (1 - _MARGIN))
    return low, high


def _lowest_median_index(known: int, unknown: int) -> int:
    """Returns the median's index among the known values, if all the unknown ones lie below them."""
    return (known + unknown - 1) // 2 - unknown


def _mean_and_population_stddev(values: FloatArray) -> tuple[float, float]:
    """A population's standard deviation is less than a sample's, so it is safe for a lower bound."""
    mean = float(values.sum()) / len(values)
    deviations = values - mean
    return mean, math.sqrt(float(deviations @ deviations) / len(values))


def _lower_bound_on_z(z: float, known_share: float) -> float:
    """The whole baseline's mean + z·sd is at least this many of the known part's sd above that part's mean.

    If the rest, a share f, lies d away, the whole has a mean of m + f·d and a variance of at least
    (1 − f)(s² + f·d²). Over all d, the limit is lowest at m + s·√(z²(1 − f) − f). Zero means that there is no bound.
    """
    return math.sqrt(max(0, z * z * known_share - (1 - known_share))) * (1 - _MARGIN)
