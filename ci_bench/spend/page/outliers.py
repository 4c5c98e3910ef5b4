"""Finds a series' outliers as a replay would, but judges only the few runs that a cheap bound cannot clear.

The runs are taken in batches. Most of the baseline is the same for every run of a batch, and that shared part gives
a range of values that are safe whatever the rest is.

A range in which no value is an outlier, worked out from a part of the baseline.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from datetime import datetime
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from msgspec import structs

from ci_bench.check.baseline import Pools, baseline_of, latest_others, oldest_allowed
from ci_bench.check.context import JudgingContext
from ci_bench.check.judge import assess, judge_metrics, judge_what_is_known, status_of
from ci_bench.check.raised_limits import Metrics
from ci_bench.check.scores import RUNAWAY, SPREAD_FLOOR, WHOLE_SHARE, Sample, Values, positions, value_at
from ci_bench.config.thresholds import MetricRule, Rules
from ci_bench.core.metrics import METRICS
from ci_bench.core.run import LONG_AGO, Run, Status

_MARGIN = 1e-6  # far above any rounding error, so that a close call is left to the exact rule


class Range(NamedTuple):
    low: float
    high: float


def safe_range(name: str, known: Values, unknown: int, rules: Rules) -> Range:
    """It holds for every baseline that has the `known` values, which are sorted, and at most `unknown` others."""
    rule = rules.metrics[name]
    if rule.fail_z is None or len(known) + unknown < rules.baseline.min_runs:
        safe = Range(-math.inf, math.inf)
    elif len(known) <= unknown:
        safe = Range(math.inf, -math.inf)
    elif rules.method == "log":
        safe = _under_log(name, known, unknown, rule, rule.fail_z)
    else:
        safe = _under_classic(known, unknown, rule, rule.fail_z)

    if METRICS[name].scale == "share":
        safe = Range(safe.low, min(safe.high, WHOLE_SHARE))
    if rule.max is not None:
        safe = Range(safe.low, min(safe.high, rule.max))
    return safe


def _under_log(name: str, known: Values, unknown: int, rule: MetricRule, z: float) -> Range:
    scale, most = METRICS[name].scale, len(known) + unknown
    logs, median = positions(known, scale), _lowest_median(len(known), unknown)
    never_set_aside = logs[: logs.searchsorted(logs[median] + RUNAWAY - _MARGIN)]
    mean, stddev = _mean_and_stddev(never_set_aside)
    least_z = _least_z(z * (1 + 2 / most), len(never_set_aside) / most)
    high = value_at(mean + least_z * math.hypot(stddev, SPREAD_FLOOR), scale) if least_z else -math.inf
    if rule.min_increase is not None:
        high = max(high, known[median] + rule.min_increase)
    return Range(-math.inf, high)


def _under_classic(known: Values, unknown: int, rule: MetricRule, z: float) -> Range:
    mean, stddev = _mean_and_stddev(known)
    least_z = _least_z(z, len(known) / (len(known) + unknown))
    low, high = (mean - least_z * stddev, mean + least_z * stddev) if least_z else (math.inf, -math.inf)
    if rule.min_increase is not None:
        median = _lowest_median(len(known), unknown)
        high = max(high, known[median] + rule.min_increase)
        if z >= 1:  # so a fall of that many sd ends below the median
            low = min(low, known[-1 - median] - rule.min_increase * (1 - _MARGIN))
    return Range(low, high)


def _lowest_median(known: int, unknown: int) -> int:
    """Its index among the known values, if all the unknown ones lie below them."""
    return (known + unknown - 1) // 2 - unknown


def _mean_and_stddev(values: Values) -> tuple[float, float]:
    """Of the values as a whole population, which is less than a sample's."""
    mean = float(values.sum()) / len(values)
    deviations = values - mean
    return mean, math.sqrt(float(deviations @ deviations) / len(values))


def _least_z(z: float, known_share: float) -> float:
    """The whole baseline's mean + z·sd is at least this many of the known part's sd above that part's mean.

    If the rest, a share f, lies d away, the whole has a mean of m + f·d and a variance of at least
    (1 − f)(s² + f·d²). Over all d, the limit is lowest at m + s·√(z²(1 − f) − f). Zero means that there is no bound.
    """
    return math.sqrt(max(0, z * z * known_share - (1 - known_share))) * (1 - _MARGIN)


_BATCH_SHARE = 0.3  # of the baseline. A larger batch has a looser bound, and a smaller one needs more bounds.
_NOWHERE = Run(id="on no pull request")


class Judged(NamedTuple):
    position: int  # in the series
    metrics: Metrics  # those that were in doubt or asked for

    @property
    def over_limit(self) -> bool:
        return any(result.over_limit for result in self.metrics.values())


def columns_of(runs: list[Run], names: Iterable[str]) -> dict[str, Values]:
    """Each metric's value for each run. NaN where it was not recorded."""
    return {name: np.array([run.value(name) for run in runs], dtype=float) for name in names}


def judge_doubtful(
    runs: list[Run], columns: dict[str, Values], terms: JudgingContext, also: Iterable[int] = ()
) -> list[Judged]:
    """`runs` are one series, oldest first. No run that is left out of the answer is over a limit.

    The runs at the positions `also` are judged in any case, on every metric. The set-up is looked at only for a run
    that is over a limit, to see whether that limit should be higher.
    """
    return list(_Replay(runs, columns, terms).judge(also))


class _Batch(NamedTuple):
    positions: range
    places: int  # the most that it can add to a baseline


class _Replay:
    def __init__(self, runs: list[Run], columns: dict[str, Values], terms: JudgingContext) -> None:
        self.terms, self.rules, self.pools = terms, terms.rules, Pools(terms.rules)
        self.runs = list(map(copy, runs))  # each gets its replayed status
        self.positions = {id(run): position for position, run in enumerate(self.runs)}
        self.values = {name: columns[name] for name in self.rules.metrics}
        self.once_each = self.pools.counts_a_pull_request_once and any(run.pull_request for run in runs)
        self.undated = sum(run.date is None for run in runs)
        self.joined_before: list[int] = []  # for each run, how many were joinable at its time
        self.has_true_status: set[int] = set()

    def judge(self, also: Iterable[int]) -> Iterator[Judged]:
        names, wanted = list(self.values), set(also)
        figures = np.array([self._figures(name) for name in names]).reshape(len(names), len(self.runs)).T
        start, baseline_size = 0, 0
        while start < len(self.runs):
            batch = self._batch_from(start, baseline_size)
            shared, baseline_size = self._shared_baseline(batch)
            ranges = [
                safe_range(name, np.sort(values), baseline_size - len(shared), self.rules)
                for name, values in zip(names, self._values_in(shared, names), strict=True)
            ]
            low, high = np.array(ranges).reshape(len(names), 2).T
            start = batch.positions.stop
            own = figures[batch.positions.start : start]
            for position, in_doubt in zip(batch.positions, ((own < low) | (own > high)).tolist(), strict=True):
                self.joined_before.append(len(self.pools.joinable))
                if position in wanted:
                    yield self._judge(position, names)
                elif True in in_doubt:
                    yield self._judge(position, [name for name, is_so in zip(names, in_doubt, strict=True) if is_so])
                else:
                    self._add_ordinary(position)

    def _figures(self, name: str) -> Values:
        """What is judged: the value, or else its known part. NaN where there is neither."""
        figures = self.values[name].copy()
        if name in ("cost_usd", "total_tokens"):
            unknown = np.flatnonzero(np.isnan(figures))
            figures[unknown] = np.array([self.runs[each].known_part(name) for each in unknown.tolist()], dtype=float)
        return figures

    def _values_in(self, baseline: list[Run], names: Iterable[str]) -> list[Values]:
        positions = np.array([self.positions[id(run)] for run in baseline], dtype=int)
        columns = (self.values[name][positions] for name in names)
        return [column[~np.isnan(column)] for column in columns]

    def _batch_from(self, start: int, baseline_size: int) -> _Batch:
        most_places = max(1, int(baseline_size * _BATCH_SHARE))
        if not self.once_each:
            positions = range(start, min(start + most_places, len(self.runs)))
            return _Batch(positions, len(positions))
        places: set[object] = set()
        stop = start
        while stop < len(self.runs) and len(places) < most_places:
            run = self.runs[stop]
            places.add((run.pull_request, run.task) if run.pull_request else stop)
            stop += 1
        return _Batch(range(start, stop), len(places))

    def _shared_baseline(self, batch: _Batch) -> tuple[list[Run], int]:
        """The runs that are in the baseline of every run of the batch, and the most that such a baseline can hold."""
        rule, now = self.rules.baseline, self.terms.now
        runs = self.runs[batch.positions.start : batch.positions.stop]
        dates = [min(run.date or LONG_AGO, now) for run in runs]
        pull_requests = {run.pull_request or -1 for run in runs}  # values that no run has, as in `latest_others`
        urls = {run.run_url or "" for run in runs}

        def seen_by_all(others: list[Run]) -> list[Run]:
            return [other for other in others if other.pull_request not in pull_requests and other.run_url not in urls]

        shared = []
        if batch.places < rule.last:
            latest, fewer = structs.replace(_NOWHERE, started_at=max(dates)), rule.last - batch.places
            near = baseline_of(
                latest, self.pools.joinable, structs.replace(rule, last=fewer), now, once_each=self.once_each
            )
            shared = seen_by_all(near)
        if self.once_each:
            # A run that leaves its own pull request out reaches further back, where an older push may win the draw.
            reach = rule.last + batch.places
            while len(far := self._latest(self.pools.joinable, reach)) == reach and len(seen_by_all(far)) < rule.last:
                reach += reach // 2
            winners = set(map(id, far))
            shared = [other for other in shared if id(other) in winners]
            places = len(far)
        else:
            places = len(self.pools.joinable)
        return shared, min(rule.last, batch.places + self._young_places(min(dates), places))

    def _young_places(self, date: datetime, places: int) -> int:
        """At most so many of the baseline's places are held by runs that are not too old at that date."""
        rule, joinable = self.rules.baseline, self.pools.joinable
        oldest = max(oldest_allowed(date, rule) or LONG_AGO, rule.since or LONG_AGO)
        if not places or oldest == LONG_AGO or (joinable[-min(places, rule.last)].date or oldest) >= oldest:
            return places
        young = list(takewhile(lambda run: (run.date or oldest) >= oldest, reversed(joinable)))
        return min(places, len(self._latest(young, rule.last)) + self.undated)

    def _latest(self, runs: Sequence[Run], count: int) -> list[Run]:
        return latest_others(_NOWHERE, runs, count, once_each=self.once_each)

    def _now_for(self, run: Run) -> datetime:
        return self.terms.now if run.date else LONG_AGO  # for an undated run, none is too old

    def _baseline_among(self, joinable: list[Run], run: Run) -> list[Run]:
        return baseline_of(run, joinable, self.rules.baseline, self._now_for(run), once_each=self.once_each)

    def _lists_in(self, baseline: list[Run], names: Iterable[str]) -> dict[str, list[float]]:
        return {name: values.tolist() for name, values in zip(names, self._values_in(baseline, names), strict=True)}

    def _judge(self, position: int, names: list[str]) -> Judged:
        run = self.runs[position]
        baseline = self._baseline_among(self.pools.joinable, run)
        values = self._lists_in(baseline, names)
        judged = Judged(position, {name: judge_what_is_known(run, name, values[name], self.rules) for name in names})
        if not judged.over_limit:
            self._add_ordinary(position)
            return judged

        capped = {name: result for name, result in judged.metrics.items() if result.reason == "cap"}
        if capped or self.rules.method != "log":  # neither a cap nor the classic method makes room
            self._add_replayed(position, "fail", over_limit=True)
            return Judged(position, capped or judged.metrics)

        values |= self._lists_in(baseline, [name for name in self.values if name not in values])
        past = self.pools.past_of(run, self._now_for(run), baseline)
        past.stored = []  # it serves only to put a finding in dollars a month, which is slow
        self._settle_heavy_runs(past.others, {name: values[name] for name in names if judged.metrics[name].over_limit})
        assessed = assess(run, judge_metrics(run, values, self.rules), past, self.terms)
        judged = Judged(position, assessed.metrics)
        over_limit = judged.over_limit or any(each.status == "fail" for each in assessed.setup)
        self._add_replayed(position, assessed.status, over_limit=over_limit)
        return judged

    def _settle_heavy_runs(self, others: list[Run], baseline: dict[str, list[float]]) -> None:
        """The room for a recurring task asks whether its peers only warned. Of a cleared run, that is not yet known."""
        positions = np.array([self.positions[id(other)] for other in others], dtype=int)
        for name, values in baseline.items():
            is_heavy = self.values[name][positions] > Sample(values).set_aside_above(METRICS[name].scale)
            for position in set(positions[is_heavy].tolist()) - self.has_true_status:
                run = self.runs[position]
                its_baseline = self._baseline_among(self.pools.joinable[: self.joined_before[position]], run)
                metrics = judge_metrics(run, self._lists_in(its_baseline, self.values), self.rules)
                run.status = status_of(run, metrics, self.rules)
                self.has_true_status.add(position)

    def _add_ordinary(self, position: int) -> None:
        run = self.runs[position]
        run.over_limit = False
        self.pools.add(run)

    def _add_replayed(self, position: int, status: Status, *, over_limit: bool) -> None:
        run = self.runs[position]
        run.status, run.over_limit = status, over_limit
        self.has_true_status.add(position)
        self.pools.add(run)
