"""Judges one run against its baseline."""

from ci_bench.config.thresholds import Rules
from ci_bench.judging.acceptance import Acceptance
from ci_bench.judging.drift import find_drift
from ci_bench.judging.explanation import explain
from ci_bench.judging.metric import judge_metric
from ci_bench.model.result import BaselineSummary, MetricResult, RunJudgement, Trend, worst
from ci_bench.model.run import Run, Status, recorded

_CHARTED_RUNS = 24
ValuesByMetric = dict[str, list[float]]


def judge_run(
    run: Run, baseline: list[Run], rules: Rules, in_suite: bool, acceptance: Acceptance | None
) -> RunJudgement:
    values = {name: recorded(baseline, name) for name in rules.metrics}
    metrics = judge_metrics(run, values, rules)
    for name, result in metrics.items():
        if result.reason != "outlier":
            continue
        if in_suite and not run.broke_off:  # the suite's test decides, but it leaves out runs that broke off
            result.status = "warn"
        elif acceptance and acceptance.covers(name, result.value):
            result.status, result.reason = "warn", "accepted"

    status, drift = status_of(run, metrics, rules), find_drift(baseline, values, rules)
    if any(each.ratio > 1 for each in drift):
        status = worst([status, "warn"])
    cost_stands_out = "cost_usd" in metrics and metrics["cost_usd"].status in ("warn", "fail")
    return RunJudgement(
        run=run,
        status=status,
        metrics=metrics,
        baseline=BaselineSummary(len(baseline), _days_spanned(baseline), rules.method, rules.baseline.min_runs),
        rise=explain(run, baseline) if cost_stands_out else None,
        drift=drift,
        trend=_trend(metrics, values),
        mixes_sources=any(other.counted_by != run.counted_by for other in baseline),
    )


def judge_metrics(run: Run, baseline: ValuesByMetric, rules: Rules) -> dict[str, MetricResult]:
    return {name: judge_metric(name, run.value(name), baseline[name], rules, run.broke_off) for name in rules.metrics}


def status_of(run: Run, metrics: dict[str, MetricResult], rules: Rules) -> Status:
    statuses = [result.status for result in metrics.values()]
    if run.broke_off:
        statuses.append("fail" if rules.strict else "warn")
    return worst(statuses)


def _days_spanned(runs: list[Run]) -> int | None:
    dates = list(filter(None, (run.date for run in runs)))
    if not dates:
        return None
    return (max(dates).date() - min(dates).date()).days + 1


def _trend(metrics: dict[str, MetricResult], baseline: ValuesByMetric) -> Trend | None:
    """The first failed metric is charted, else the first that both the run and its baseline have."""
    comparable = [name for name, result in metrics.items() if result.value is not None and result.n]
    failed = [name for name in comparable if metrics[name].status == "fail"]
    if not comparable:
        return None
    charted = (failed or comparable)[0]
    return Trend(charted, baseline[charted][-_CHARTED_RUNS:])
