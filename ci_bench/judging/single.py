"""Judges one run against its baseline."""

from ci_bench.judging.metric import judge_metric
from ci_bench.report import MetricResult, worst
from ci_bench.run import Run, Status
from ci_bench.thresholds import Rules


def judge_metrics(run: Run, values: dict[str, list[float]], rules: Rules) -> dict[str, MetricResult]:
    """`values` are the baseline's, by metric."""
    return {name: judge_metric(name, run.value(name), values[name], rules, run.broke_off) for name in rules.metrics}


def status_of(run: Run, metrics: dict[str, MetricResult], rules: Rules) -> Status:
    broke_off = ["fail" if rules.strict else "warn"] if run.broke_off else []
    return worst([*(result.status for result in metrics.values()), *broke_off])
