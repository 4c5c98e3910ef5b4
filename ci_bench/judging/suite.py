"""Judges the runs of one change as one experiment."""

import math
from collections import defaultdict

import numpy as np

from ci_bench.analysis import ranks
from ci_bench.analysis.scales import positions
from ci_bench.judging.acceptance import Acceptance
from ci_bench.judging.explanation import explain_suite
from ci_bench.model.metrics import METRICS
from ci_bench.report import SuiteResult
from ci_bench.run import Run, recorded
from ci_bench.thresholds import Rules

_SUITE_Z = 2.5
_FEWEST_RUNS = 3  # with fewer, no rank test reaches _SUITE_Z


def judge_suite(runs: list[Run], baseline: list[Run], rules: Rules, acceptance: Acceptance | None) -> list[SuiteResult]:
    finished = [run for run in runs if not run.broke_off]
    results = []
    for metric, rule in rules.metrics.items():
        ours, theirs = _logs_by_task(finished, metric), _logs_by_task(baseline, metric)
        if not ours or not rule.is_scored:
            continue
        result = _compare(runs[0].series, metric, ours, theirs, max(rules.baseline.min_runs, 2))
        if result.z and result.ratio and result.z > _SUITE_Z and result.ratio > ranks.LEAST_RATIO:
            result.rose = True
            result.explanation = explain_suite(finished, baseline) if metric == "cost_usd" else None
            result.accepted = acceptance is not None and acceptance.covers(metric, max(recorded(runs, metric)))
            result.status = "warn" if result.accepted or rule.fail_z is None else "fail"
        elif result.status == "learning" and rules.strict:
            result.status = "fail"
        results.append(result)
    return results


def _logs_by_task(runs: list[Run], metric: str) -> dict[str, list[float]]:
    logs = defaultdict(list)
    for run in runs:
        if (value := run.value(metric)) is not None:
            logs[run.task or ""].append(float(positions(value, METRICS[metric].scale)))
    return logs


def _compare(
    series: str | None, metric: str, ours: dict[str, list[float]], theirs: dict[str, list[float]], min_runs: int
) -> SuiteResult:
    group, others = (np.array([log for logs in side.values() for log in logs]) for side in (ours, theirs))
    known = {task: logs for task, logs in ours.items() if task and len(theirs.get(task, ())) >= 2}
    # A new task has nothing to pair with. It is left out, as long as most runs do.
    paired = sum(map(len, known.values())) >= max(len(group) / 2, min(len(group), _FEWEST_RUNS))
    paired = paired and sum(len(theirs[task]) for task in known) >= min_runs
    if paired:
        group, others = ranks.paired(known, theirs)
    result = SuiteResult(series=series, metric=metric, runs=len(group), n=len(others), paired=paired, status="learning")
    if len(others) < min_runs:
        return result
    z = ranks.mann_whitney_z(group, others)
    highest_z = math.sqrt(3 * len(group) * len(others) / (len(group) + len(others) + 1))  # without ties
    if highest_z > _SUITE_Z or z > _SUITE_Z:  # a test that could not have failed is no pass
        result.status, result.z = "pass", z
        result.ratio, result.interval = ranks.ratio_with_interval(group, others)
    return result
