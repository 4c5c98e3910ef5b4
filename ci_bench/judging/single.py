"""Judges one run against its baseline."""

from statistics import median

import numpy as np

from ci_bench.analysis import ranks
from ci_bench.judging.metric import judge_metric, log_offset
from ci_bench.report import Drift, MetricResult, worst
from ci_bench.run import Run, Status
from ci_bench.thresholds import Rules


def judge_metrics(run: Run, values: dict[str, list[float]], rules: Rules) -> dict[str, MetricResult]:
    """`values` are the baseline's, by metric."""
    return {name: judge_metric(name, run.value(name), values[name], rules, run.broke_off) for name in rules.metrics}


def status_of(run: Run, metrics: dict[str, MetricResult], rules: Rules) -> Status:
    broke_off = ["fail" if rules.strict else "warn"] if run.broke_off else []
    return worst([*(result.status for result in metrics.values()), *broke_off])


def find_drift(baseline: list[Run], values: dict[str, list[float]], rules: Rules) -> list[Drift]:
    """Only the baseline counts, so the judged run is never the cause."""
    found = []
    for name, rule in rules.metrics.items():
        gated = rule.warn_z is not None or rule.fail_z is not None
        if gated and (shift := ranks.shift(np.log(np.array(values[name], dtype=np.float64) + log_offset(name)))):
            before = median(values[name][: -shift.length])
            if abs(median(values[name][-shift.length :]) - before) <= (rule.min_increase or 0):
                continue
            first = [run for run in baseline if run.value(name) is not None][-shift.length]
            found.append(Drift(name, shift.ratio, shift.z, shift.length, first.date))
    return found
