"""Tests on several runs at once: a suite against its baseline, and drift within the baseline.

The rank tests take values on their metric's log scale, so a difference is a ratio.
"""

import math
from collections import defaultdict
from statistics import median

import numpy as np

from ci_bench.check.baseline import BaselinePool, JudgingContext
from ci_bench.check.estimator import estimate_ratio, estimate_success, records_passed, shared_tasks
from ci_bench.check.explanation import explain_suite
from ci_bench.check.report import Drift, SuiteResult
from ci_bench.check.scores import FloatArray, to_log
from ci_bench.config.thresholds import Rules
from ci_bench.core.run import METRICS, Run, metric_values

_LogsByTask = dict[str, list[float]]  # runs without a task are under ""

_MIN_RATIO = 1.1
_SUITE_Z = 2.5
_FAIL_SIGNIFICANCE = 0.01  # for a fall in success. Unlike a comparison, a suite judges ordinary builds
_MIN_SUITE_RUNS = 3  # with fewer, no rank test reaches _SUITE_Z
_DRIFT_Z = 3.5
_RECENT_RUNS = 20
_MIN_EARLIER_RUNS, _MAX_EARLIER_RUNS = 30, 180


def judge_suite(
    runs: list[Run], baseline: list[Run], repriced: list[Run], context: JudgingContext
) -> list[SuiteResult]:
    """Tests one job's runs as a single experiment.

    `repriced` is the baseline under a new setup that raises the runs' limits, or empty if there is none.
    """
    rules, acceptance = context.rules, context.acceptance
    finished = [run for run in runs if not run.ended_early]
    results = []
    for metric, rule in rules.metrics.items():
        if not metric_values(finished, metric) or not rule.is_scored:
            continue
        result = _test_metric(metric, finished, baseline, context)
        if result.rose and repriced:
            adjusted = _test_metric(metric, finished, repriced, context)
            if adjusted.status == "pass":
                result = adjusted
        if result.rose:
            result.accepted = acceptance is not None and acceptance.covers(metric, max(metric_values(runs, metric)))
            result.status = "warn" if result.accepted or rule.fail_z is None else "fail"
            if metric == "cost_usd":
                result.explanation = explain_suite(finished, baseline)
        elif result.status == "learning" and rules.strict:
            result.status = "fail"
        results.append(result)
    return results


def judge_success(runs: list[Run], pool: BaselinePool, context: JudgingContext) -> list[SuiteResult]:
    """Returns no result if there are too few runs, or if all have finished and none records `passed`."""
    if len(runs) < _MIN_SUITE_RUNS or (all(run.succeeded for run in runs) and not records_passed(runs)):
        return []
    rules, attempts = context.rules, pool.attempts_for(runs[-1], context.now)
    checked = [run for run in attempts if run.passed is not None]
    if records_passed(runs) and len(checked) >= rules.baseline.min_runs:
        attempts = checked  # the others would count as passed merely because they finished
    if len(attempts) < rules.baseline.min_runs:
        return []
    success, paired = estimate_success(attempts, runs), bool(shared_tasks(attempts, runs))
    if success.before is None or success.after is None:
        return []
    result = SuiteResult(
        series=context.series, metric="success", runs=len(runs), n=len(attempts), paired=paired, status="pass"
    )
    result.success = success
    if success.fell:
        result.accepted = context.acceptance is not None and context.acceptance.lifts_limits
        can_fail = any(rule.fail_z is not None for rule in rules.metrics.values())
        is_certain = estimate_success(attempts, runs, _FAIL_SIGNIFICANCE).fell
        result.status = "fail" if can_fail and is_certain and not result.accepted else "warn"
    return [result]


def _logs_by_task(runs: list[Run], metric: str) -> _LogsByTask:
    by_task = defaultdict(list)
    for run in runs:
        value = run.value(metric)
        if value is not None:
            by_task[run.task or ""].append(float(to_log(value, METRICS[metric].scale)))
    return by_task


def _test_metric(metric: str, runs: list[Run], baseline: list[Run], context: JudgingContext) -> SuiteResult:
    """Ranks decide whether it rose, since one runaway on either side cannot sway them. The size is the bill's."""
    ours, theirs = _logs_by_task(runs, metric), _logs_by_task(baseline, metric)
    min_runs = max(context.rules.baseline.min_runs, 2)
    pairable = _pairable_tasks(ours, theirs, min_runs)
    if pairable:
        group, others = _subtract_task_means(pairable, theirs)
    else:
        group, others = _flatten(ours), _flatten(theirs)
    k, n = len(group), len(others)
    result = SuiteResult(series=context.series, metric=metric, runs=k, n=n, paired=bool(pairable), status="learning")
    if n < min_runs:
        return result

    z = mann_whitney_z(group, others)
    max_z_without_ties = math.sqrt(3 * k * n / (k + n + 1))
    if max(z, max_z_without_ties) <= _SUITE_Z:  # a test that could not have failed does not count as a pass
        return result
    result.status, result.z = "pass", z
    result.rose = z > _SUITE_Z and math.exp(group.mean() - others.mean()) > _MIN_RATIO

    estimate = estimate_ratio(baseline, runs, metric)
    result.ratio = estimate.ratio if estimate else None
    if estimate and estimate.low is not None and estimate.high is not None:
        result.interval = estimate.low, estimate.high
        # Ranks miss a rise in a few expensive tasks, and cannot pair a task that has only one baseline run.
        if metric == "cost_usd" and estimate.paired:
            result.paired = True
            result.rose |= estimate.low > 1 and estimate.ratio >= (context.rules.setup.fail_ratio or math.inf)
    return result


def _pairable_tasks(ours: _LogsByTask, theirs: _LogsByTask, min_runs: int) -> _LogsByTask:
    """Returns the suite's tasks that the baseline has too, or none if that drops most runs or leaves too few."""
    known = {task: values for task, values in ours.items() if task and len(theirs.get(task, ())) >= 2}
    known_runs, all_runs = sum(map(len, known.values())), sum(map(len, ours.values()))
    covers_most_runs = known_runs >= max(all_runs / 2, min(all_runs, _MIN_SUITE_RUNS))
    has_enough_baseline = sum(len(theirs[task]) for task in known) >= min_runs
    return known if covers_most_runs and has_enough_baseline else {}


def _subtract_task_means(ours: _LogsByTask, theirs: _LogsByTask) -> tuple[FloatArray, FloatArray]:
    """Subtracts the baseline's mean for each value's task. A baseline value is left out of its own mean."""
    group, others = [], []
    for task, values in ours.items():
        baseline = np.array(theirs[task])
        group.append(np.array(values) - baseline.mean())
        others.append(baseline - (baseline.sum() - baseline) / (len(baseline) - 1))
    # Rounding keeps equal values tied. Without it they would differ in their last bits.
    return np.concatenate(group).round(9), np.concatenate(others).round(9)


def _flatten(by_task: _LogsByTask) -> FloatArray:
    return np.array([value for values in by_task.values() for value in values])


def find_drift(baseline: list[Run], values_by_metric: dict[str, list[float]], rules: Rules) -> list[Drift]:
    """Finds the metrics whose recent values have moved. The judged run is left out, so it is never the cause."""
    found = []
    for name, rule in rules.metrics.items():
        metric, values = METRICS[name], values_by_metric[name]
        if not rule.is_scored or len(values) < _RECENT_RUNS + _MIN_EARLIER_RUNS:
            continue
        logs = to_log(values, metric.scale)[-(_RECENT_RUNS + _MAX_EARLIER_RUNS) :]
        z = mann_whitney_z(logs[-_RECENT_RUNS:], logs[:-_RECENT_RUNS])
        if abs(z) <= _DRIFT_Z:
            continue

        runs_ago = _count_drifted_runs(logs, z)
        ratio = math.exp(float(logs[-min(runs_ago, _RECENT_RUNS) :].mean() - logs[:-runs_ago].mean()))
        size = ratio if z > 0 else 1 / ratio
        if size <= _MIN_RATIO or (ratio < 1 and metric.direction == "rise"):
            continue
        if abs(median(values[-runs_ago:]) - median(values[:-runs_ago])) > (rule.min_increase or 0):
            first = [run for run in baseline if run.value(name) is not None][-runs_ago]
            found.append(Drift(name, ratio, z, runs_ago, first.date))
    return found


def _count_drifted_runs(logs: FloatArray, z: float) -> int:
    """Returns how many values follow the split that best separates earlier from later, in the direction of `z`."""
    n, before = len(logs), np.arange(1, len(logs))
    separation = -np.cumsum(logs - logs.mean())[:-1] / np.sqrt(before * (n - before))
    return n - 1 - int(np.argmax(separation * np.sign(z)))


def mann_whitney_z(group: FloatArray, others: FloatArray) -> float:
    """Returns the z-score of the U test, corrected for ties. It is positive if the group lies above the others."""
    k, n = len(group), len(others)
    ordered = np.sort(others)
    wins = (ordered.searchsorted(group, side="left") + ordered.searchsorted(group, side="right")).sum() / 2
    ties = np.unique(np.concatenate([group, others]), return_counts=True)[1].astype(np.float64)
    variance = k * n / 12 * (k + n + 1 - float((ties**3 - ties).sum()) / ((k + n) * (k + n - 1)))
    return (float(wins) - k * n / 2) / math.sqrt(variance) if variance > 1e-9 else 0.0
