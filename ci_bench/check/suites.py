"""Judges the runs of one change as one experiment.

Several values against a baseline: suites and drift. Values are logarithms, so a difference is a ratio.

Drift: whether a series' recent runs have moved against its earlier ones.
"""

import math
from collections import defaultdict
from statistics import median
from typing import NamedTuple

import numpy as np

from ci_bench.check.context import JudgingContext
from ci_bench.check.explanation import explain_suite
from ci_bench.check.report import Drift, SuiteJudgement, SuiteTest
from ci_bench.check.scores import Values, positions
from ci_bench.config.thresholds import Rules
from ci_bench.core.metrics import METRICS
from ci_bench.core.run import Run, recorded

RECENT, _EARLIER, _FEWEST_EARLIER = 20, 180, 30
_DRIFT_Z = 3.5
LEAST_RATIO = 1.1


def mann_whitney_z(group: Values, others: Values) -> float:
    """Positive when the group lies above the others. Corrected for ties."""
    k, n = len(group), len(others)
    ordered = np.sort(others)
    wins = (ordered.searchsorted(group, side="left") + ordered.searchsorted(group, side="right")).sum() / 2
    ties = np.unique(np.concatenate([group, others]), return_counts=True)[1].astype(np.float64)
    variance = k * n / 12 * (k + n + 1 - float((ties**3 - ties).sum()) / ((k + n) * (k + n - 1)))
    return (float(wins) - k * n / 2) / math.sqrt(variance) if variance > 1e-9 else 0.0


def ratio_with_interval(group: Values, others: Values) -> tuple[float, tuple[float, float]]:
    """The ratio of geometric means, and its 95% t interval with a pooled variance."""
    k, n = len(group), len(others)
    freedom = k + n - 2
    variance = float(group.var() * k + others.var() * n) / freedom
    t = 1.96 + 2.37 / freedom + 2.82 / freedom**2 + 2.56 / freedom**3  # Cornish-Fisher series for the quantile
    shift, margin = float(group.mean() - others.mean()), t * math.sqrt(variance * (1 / k + 1 / n))
    return math.exp(shift), (math.exp(shift - margin), math.exp(shift + margin))


def paired(group: dict[str, list[float]], others: dict[str, list[float]]) -> tuple[Values, Values]:
    """Subtracts from each value the baseline's mean for its task. For a baseline value, the mean of the others."""
    ours, theirs = [], []
    for task, values in group.items():
        baseline = np.array(others[task])
        n = len(baseline)
        ours.append(np.array(values) - baseline.mean())
        theirs.append(baseline - (baseline.sum() - baseline) / (n - 1))
    # Rounding keeps equal values tied, which the subtractions would tell apart by their last bits.
    return np.concatenate(ours).round(9), np.concatenate(theirs).round(9)


class Shift(NamedTuple):
    ratio: float
    z: float
    length: int  # how many of the last values have shifted


def rank_shift(series: Values) -> Shift | None:
    """Whether the last values have moved against those before."""
    series = series[-(RECENT + _EARLIER) :]
    if len(series) < RECENT + _FEWEST_EARLIER:
        return None
    z = mann_whitney_z(series[-RECENT:], series[:-RECENT])
    if abs(z) <= _DRIFT_Z:
        return None
    # It began at the split that best separates before from after.
    n, before = len(series), np.arange(1, len(series))
    separation = -np.cumsum(series - series.mean())[:-1] / np.sqrt(before * (n - before))
    start = 1 + int(np.argmax(separation * np.sign(z)))
    ratio = math.exp(float(series[max(start, n - RECENT) :].mean() - series[:start].mean()))
    size = ratio if z > 0 else 1 / ratio
    if size <= LEAST_RATIO:
        return None
    return Shift(ratio, z, n - start)


_SUITE_Z = 2.5
_FEWEST_RUNS = 3  # with fewer, no rank test reaches _SUITE_Z
ByTask = dict[str, list[float]]  # positions on the metric's scale; runs without a task are under ""


def judge_suite(
    runs: list[Run], baseline: list[Run], repriced: list[Run], terms: JudgingContext
) -> list[SuiteJudgement]:
    """`repriced` is the baseline under a new set-up that the runs get room for. It is empty if there is none."""
    rules, acceptance = terms.rules, terms.acceptance
    min_runs = max(rules.baseline.min_runs, 2)
    finished = [run for run in runs if not run.ended_early]
    judgements = []
    for metric, rule in rules.metrics.items():
        ours, theirs = _by_task(finished, metric), _by_task(baseline, metric)
        if not ours or not rule.is_scored:
            continue
        test = _compare(runs[0].series, metric, ours, theirs, min_runs)
        if test.rose and repriced:
            again = _compare(runs[0].series, metric, ours, _by_task(repriced, metric), min_runs)
            test = again if again.status == "pass" else test
        if test.rose:
            test.accepted = acceptance is not None and acceptance.covers(metric, max(recorded(runs, metric)))
            test.status = "warn" if test.accepted or rule.fail_z is None else "fail"
        elif test.status == "learning" and rules.strict:
            test.status = "fail"
        rise = explain_suite(finished, baseline) if test.rose and metric == "cost_usd" else None
        judgements.append(SuiteJudgement(test, rise))
    return judgements


def _by_task(runs: list[Run], metric: str) -> ByTask:
    by_task = defaultdict(list)
    for run in runs:
        value = run.value(metric)
        if value is not None:
            by_task[run.task or ""].append(float(positions(value, METRICS[metric].scale)))
    return by_task


def _compare(series: str | None, metric: str, ours: ByTask, theirs: ByTask, min_runs: int) -> SuiteTest:
    pairable = _pairable_tasks(ours, theirs, min_runs)
    if pairable:
        group, others = paired(pairable, theirs)
    else:
        group, others = _pooled(ours), _pooled(theirs)
    k, n = len(group), len(others)
    test = SuiteTest(series=series, metric=metric, runs=k, n=n, paired=bool(pairable), status="learning")
    if n < min_runs:
        return test

    z = mann_whitney_z(group, others)
    highest_z_without_ties = math.sqrt(3 * k * n / (k + n + 1))
    if max(z, highest_z_without_ties) <= _SUITE_Z:  # a test that could not have failed is no pass
        return test
    test.status, test.z = "pass", z
    test.ratio, test.interval = ratio_with_interval(group, others)
    test.rose = z > _SUITE_Z and test.ratio > LEAST_RATIO
    return test


def _pairable_tasks(ours: ByTask, theirs: ByTask, min_runs: int) -> ByTask:
    """Our runs of the tasks that the baseline knows. Empty if that would leave out most runs, or leave too few."""
    known = {task: values for task, values in ours.items() if task and len(theirs.get(task, ())) >= 2}
    known_runs, all_runs = sum(map(len, known.values())), sum(map(len, ours.values()))
    covers_most_runs = known_runs >= max(all_runs / 2, min(all_runs, _FEWEST_RUNS))
    has_enough_baseline = sum(len(theirs[task]) for task in known) >= min_runs
    return known if covers_most_runs and has_enough_baseline else {}


def _pooled(by_task: ByTask) -> Values:
    return np.array([value for values in by_task.values() for value in values])


def find_drift(baseline: list[Run], values_by_metric: dict[str, list[float]], rules: Rules) -> list[Drift]:
    """Only the baseline counts, so the judged run is never the cause."""
    found = []
    for name, rule in rules.metrics.items():
        metric, values = METRICS[name], values_by_metric[name]
        shift = rank_shift(positions(values, metric.scale)) if rule.is_scored else None
        if shift is None or (shift.ratio < 1 and metric.direction == "rise"):
            continue
        earlier, recent = values[: -shift.length], values[-shift.length :]
        if abs(median(recent) - median(earlier)) <= (rule.min_increase or 0):
            continue
        first_shifted = [run for run in baseline if run.value(name) is not None][-shift.length]
        found.append(Drift(name, shift.ratio, shift.z, shift.length, first_shifted.date))
    return found
