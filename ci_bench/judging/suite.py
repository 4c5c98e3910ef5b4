"""Judges the runs of one change as one experiment."""

import math
from collections import defaultdict

import numpy as np

from ci_bench.judging import ranks
from ci_bench.judging.explanation import explain_suite
from ci_bench.judging.scales import Values, positions
from ci_bench.judging.terms import Terms
from ci_bench.model.metrics import METRICS
from ci_bench.model.result import SuiteJudgement, SuiteTest
from ci_bench.model.run import Run, recorded

_SUITE_Z = 2.5
_FEWEST_RUNS = 3  # with fewer, no rank test reaches _SUITE_Z
ByTask = dict[str, list[float]]  # positions on the metric's scale; runs without a task are under ""


def judge_suite(runs: list[Run], baseline: list[Run], repriced: list[Run], terms: Terms) -> list[SuiteJudgement]:
    """`repriced` is the baseline under a new set-up that the runs get room for. It is empty if there is none."""
    rules, acceptance = terms.rules, terms.acceptance
    min_runs = max(rules.baseline.min_runs, 2)
    finished = [run for run in runs if not run.broke_off]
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
        group, others = ranks.paired(pairable, theirs)
    else:
        group, others = _pooled(ours), _pooled(theirs)
    k, n = len(group), len(others)
    test = SuiteTest(series=series, metric=metric, runs=k, n=n, paired=bool(pairable), status="learning")
    if n < min_runs:
        return test

    z = ranks.mann_whitney_z(group, others)
    highest_z_without_ties = math.sqrt(3 * k * n / (k + n + 1))
    if max(z, highest_z_without_ties) <= _SUITE_Z:  # a test that could not have failed is no pass
        return test
    test.status, test.z = "pass", z
    test.ratio, test.interval = ranks.ratio_with_interval(group, others)
    test.rose = z > _SUITE_Z and test.ratio > ranks.LEAST_RATIO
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
