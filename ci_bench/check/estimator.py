"""Measures how two sets of runs differ in cost and in success, with 90% intervals.

`compare`, suites and the changes in `spend` all use this. docs/compare.md gives the method and its error rates.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, pvariance
from typing import NamedTuple

from msgspec import Struct, structs

from ci_bench.core.run import Run

_Z = 1.6449  # for a 90% interval

Group = list[Run]  # runs that are not independent of each other


class Samples(NamedTuple):
    """The independent parts of both sides. If they are paired, equal positions hold the same task."""

    before: list[Group]
    after: list[Group]
    paired: bool


class _Sum(NamedTuple):
    total: float
    runs: int


class _Difference(NamedTuple):
    low: float
    high: float
    chance: float  # of such a fall in success, if nothing had changed


class RatioEstimate(Struct, frozen=True, kw_only=True):
    before: float  # the mean of a run. Paired tasks count equally, however often they were repeated
    after: float
    paired: bool
    samples: int  # on the smaller side
    error: float | None  # the standard error of the ratio's logarithm; None if there are too few samples
    freedom: float = 1

    @property
    def ratio(self) -> float:
        return self.after / self.before

    @property
    def low(self) -> float | None:
        return None if self.error is None else self.ratio / self.margin()

    @property
    def high(self) -> float | None:
        return None if self.error is None else self.ratio * self.margin()

    @property
    def is_clear(self) -> bool:
        """Whether the interval rules out a ratio of 1."""
        return self.low is not None and self.high is not None and not round(self.low, 9) <= 1 <= round(self.high, 9)

    def margin(self, times_the_samples: float = 1) -> float:
        """Returns the factor by which the interval reaches to either side, now or with more samples."""
        error = (self.error or 0) / math.sqrt(times_the_samples)
        return math.exp(_t_quantile(self.freedom * times_the_samples) * error)


class SuccessEstimate(Struct, frozen=True):
    """Rates from 0 to 1. `low` and `high` bound the rate after minus the rate before."""

    before: float | None
    after: float | None
    low: float | None = None
    high: float | None = None
    fell: bool = False  # by more than chance explains


def shared_tasks(before: Sequence[Run], after: Sequence[Run]) -> set[str]:
    """Returns the tasks to pair by. There are none unless they make up at least half of one side's runs."""
    shared = {run.task for run in before if run.task} & {run.task for run in after if run.task}
    covers_a_side = any(2 * sum(run.task in shared for run in side) >= len(side) for side in (before, after))
    return shared if covers_a_side else set()


def _find_samples(before: Sequence[Run], after: Sequence[Run]) -> Samples:
    tasks = shared_tasks(before, after)
    if tasks:
        before, after = ([run for run in side if run.task in tasks] for side in (before, after))
    if len(tasks) < 2:  # the repeats of a single task are all that can vary
        return Samples(_independent_groups(before), _independent_groups(after), paired=False)
    old, new = group_by("task", before), group_by("task", after)
    return Samples(list(old.values()), [new[task] for task in old], paired=True)


def _independent_groups(runs: Sequence[Run]) -> list[Group]:
    """Repeats of one task cost about the same, and so do the pushes of one pull request."""
    for field in ("task", "pull_request"):
        groups = group_by(field, runs)
        if 1 < len(groups) < len(runs):
            return list(groups.values())
    return [[run] for run in runs]


def group_by(field: str, runs: Sequence[Run]) -> dict[object, Group]:
    """A run that lacks the field is a group of its own."""
    groups: dict[object, Group] = defaultdict(list)
    for index, run in enumerate(runs):
        groups[getattr(run, field) or (None, index)].append(run)
    return groups


# Cost, and the other metrics


def known_value(run: Run, metric: str = "cost_usd") -> float | None:
    """Unlike a baseline, a bill includes the run that failed before it had cost anything."""
    return run.cost_usd if metric == "cost_usd" and not run.is_unpriced else run.value(metric)


def estimate_ratio(before: Sequence[Run], after: Sequence[Run], metric: str = "cost_usd") -> RatioEstimate | None:
    """Returns the ratio of the means, which is what a bill follows, with a jackknife t interval on its logarithm.

    Runs that lack the metric are left out. It returns None if a side has none left, or if the earlier mean is zero.
    """
    samples = _find_samples(
        *([run for run in side if known_value(run, metric) is not None] for side in (before, after))
    )

    def add_up(group: Group) -> _Sum:
        values = [known_value(run, metric) or 0 for run in group]
        return _Sum(fmean(values), 1) if samples.paired else _Sum(sum(values), len(values))

    old, new = list(map(add_up, samples.before)), list(map(add_up, samples.after))
    if not old or not new or not _mean(old):
        return None
    estimate = RatioEstimate(
        before=_mean(old), after=_mean(new), paired=samples.paired, samples=min(len(old), len(new)), error=None
    )
    old_logs, new_logs = _log_means_without_each(old), _log_means_without_each(new)
    if not old_logs or not new_logs:
        return estimate

    if samples.paired:
        variance = _jackknife_variance([b - a for a, b in zip(old_logs, new_logs, strict=True)])
        freedom = _freedom(
            [a.total / estimate.before + b.total / estimate.after for a, b in zip(old, new, strict=True)]
        )
    else:
        variances = _jackknife_variance(old_logs), _jackknife_variance(new_logs)
        freedoms = (_freedom([each.total for each in side]) for side in (old, new))
        variance = sum(variances)
        spread = sum(each**2 / freedom for each, freedom in zip(variances, freedoms, strict=True))
        freedom = variance**2 / spread if spread else 1  # Welch's approximation
    return structs.replace(estimate, error=math.sqrt(variance), freedom=freedom)


def _mean(sums: list[_Sum]) -> float:
    return math.fsum(each.total for each in sums) / sum(each.runs for each in sums)


def _log_means_without_each(sums: list[_Sum]) -> list[float]:
    """Returns the logarithm of the mean with each sample left out in turn, or nothing if one of those is zero."""
    total, runs = math.fsum(each.total for each in sums), sum(each.runs for each in sums)
    if any(each.total >= total for each in sums):
        return []
    return [math.log((total - each.total) / (runs - each.runs)) for each in sums]


def _jackknife_variance(estimates: list[float]) -> float:
    mean = fmean(estimates)
    return (len(estimates) - 1) * fmean((each - mean) ** 2 for each in estimates)


def _freedom(amounts: list[float]) -> float:
    """Uses Kish's effective sample size, since a bill that a few expensive tasks dominate is less certain."""
    return max(1, sum(amounts) ** 2 / sum(each**2 for each in amounts) - 1)


def _t_quantile(freedom: float) -> float:
    """Returns the 95th percentile of Student's t to within 1%: a Cornish-Fisher series, with the last term fitted."""
    return _Z + 1.5238 / freedom + 1.4202 / freedom**2 + 0.9830 / freedom**3 + 0.7419 / freedom**4


# Success


def records_passed(runs: Sequence[Run]) -> bool:
    return any(run.passed is not None for run in runs)


def estimate_success(before: Sequence[Run], after: Sequence[Run], significance: float = 0.05) -> SuccessEstimate:
    """A side's rate is unknown if none of its runs says how it ended, unless later runs were seen not to finish.

    `significance` is one-sided, so its default agrees with the interval.
    """
    samples = _find_samples(before, after)
    can_compare = has_results(before) or any(run.is_unfinished for run in after)
    old = _success_rate(samples.before, samples.paired) if can_compare else None
    new = _success_rate(samples.after, samples.paired) if has_results(after) else None
    if old is None or new is None:
        return SuccessEstimate(old, new)

    low, high, chance = _difference(samples)
    fell = chance < significance
    if fell and records_passed(after) and any(run.passed is None and run.succeeded for run in before):
        fell = _chance_if_judged_alike(before, after) < significance
    if records_passed(before) != records_passed(after):  # the rates mean different things
        return SuccessEstimate(old, new, fell=fell)
    # The interval is an approximation, so where it disagrees with the exact test, it gives way.
    return SuccessEstimate(old, new, max(low, -1), min(high, 0) if fell else min(max(high, 0), 1), fell)


def has_results(runs: Sequence[Run]) -> bool:
    return any(run.passed is not None or run.outcome or run.stopped_by for run in runs)


def _chance_if_judged_alike(before: Sequence[Run], after: Sequence[Run]) -> float:
    """Repeats the test without `passed`, and then with only the earlier runs that record it.

    Otherwise earlier runs that succeeded merely by finishing would make a newly added test look like a fall.
    """
    pairs = [[[structs.replace(run, passed=None) for run in side] for side in (before, after)]]
    if checked := [run for run in before if run.passed is not None]:
        pairs.append([checked, list(after)])
    return min(_difference(_find_samples(*sides)).chance for sides in pairs)


def _share_passed(runs: Group) -> float:
    return fmean(run.succeeded for run in runs)


def _success_rate(groups: list[Group], paired: bool) -> float:
    return fmean(map(_share_passed, groups)) if paired else _share_passed([run for group in groups for run in group])


def _difference(samples: Samples) -> _Difference:
    return _paired_difference(samples) if samples.paired else _unpaired_difference(samples)


def _paired_difference(samples: Samples) -> _Difference:
    """Uses Bonett and Price's interval over the tasks."""
    pairs = list(zip(samples.before, samples.after, strict=True))
    changes = [_share_passed(new) - _share_passed(old) for old, new in pairs]
    padded = [*changes, -1, 1]  # so that tasks which all agree do not give an interval of no width
    middle, margin = fmean(padded), _Z * math.sqrt(pvariance(padded) / len(padded))

    # Repeats can prove a fall in one task, which says little about the others.
    is_general = middle + margin < 0 or 2 * sum(each < 0 for each in changes) > len(changes)
    tables = [(_count_passes(old), _count_passes(new)) for old, new in pairs]
    return _Difference(middle - margin, middle + margin, _exact_test(tables) if is_general else 1)


def _unpaired_difference(samples: Samples) -> _Difference:
    """Uses Agresti and Caffo's interval. A group counts as one run."""
    old, new = _success_rate(samples.before, paired=False), _success_rate(samples.after, paired=False)
    old_count, new_count = len(samples.before), len(samples.after)
    old_padded, new_padded = (old * old_count + 1) / (old_count + 2), (new * new_count + 1) / (new_count + 2)
    variance = old_padded * (1 - old_padded) / (old_count + 2) + new_padded * (1 - new_padded) / (new_count + 2)
    middle, margin = new_padded - old_padded, _Z * math.sqrt(variance)
    table = _Sum(round(old * old_count), old_count), _Sum(round(new * new_count), new_count)
    return _Difference(middle - margin, middle + margin, _exact_test([table]))


def _count_passes(runs: Group) -> _Sum:
    return _Sum(sum(run.succeeded for run in runs), len(runs))


def _exact_test(tasks: list[tuple[_Sum, _Sum]]) -> float:
    """Returns the chance that the later side would get so few of each task's successes, if nothing had changed.

    With one run of each task on each side, this is the sign test. With one task, it is Fisher's test.
    """
    import numpy as np  # `measure` imports this module through the report, and must stay quick to start

    chances, observed = np.ones(1), 0  # by how many more successes it gets than the fewest possible
    for old, new in tasks:
        passed = int(old.total + new.total)
        counts = range(max(0, passed - old.runs), min(passed, new.runs) + 1)
        ways = np.array([_log_choices(new.runs, count) + _log_choices(old.runs, passed - count) for count in counts])
        chances = np.convolve(chances, np.exp(ways - _log_choices(old.runs + new.runs, passed)))
        observed += int(new.total) - counts[0]
    return round(float(chances[: observed + 1].sum()), 9)


def _log_choices(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)
