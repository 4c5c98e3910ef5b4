"""Judges one figure."""

from ci_bench.analysis.scores import Sample, Scale
from ci_bench.report import Label, MetricResult, MetricStatus, Reason
from ci_bench.run import SPEND_METRICS
from ci_bench.thresholds import MetricRule, Rules


def log_offset(metric: str) -> int:
    """Counts can be zero, so they are compared as ln(1 + x)."""
    return 0 if metric in SPEND_METRICS else 1


def judge_metric(
    metric: str, value: float | None, baseline: list[float], rules: Rules, lower_bound: bool
) -> MetricResult:
    rule = rules.metrics[metric]
    result = MetricResult(value=value, n=len(baseline), limit=rule.max, max=rule.max)
    doubt: MetricStatus = "fail" if rules.strict else "warn"
    scale = None
    if baseline:
        sample = Sample(baseline)
        result.mean, result.median, result.stddev, result.p90 = sample.mean, sample.median, sample.stddev, sample.p90
        result.percentile = None if value is None else sample.percentile(value)
        if len(baseline) >= rules.baseline.min_runs:
            scale = sample.log_scale(log_offset(metric)) if rules.method == "log" else sample.classic_scale()
            limits = (rule.max, _limit(scale, rule.fail_z, sample.median, rule))
            result.limit = min((limit for limit in limits if limit is not None), default=None)

    if value is None:
        if baseline or rule.max is not None or (rules.strict and metric == "cost_usd"):
            result.status, result.reason = doubt, "unknown"
        return result
    if scale is None:
        result.status, result.reason = "fail" if rules.strict else "learning", "learning"
    else:
        result.z = scale.z(value)
        result.status, result.reason = _scored(value, scale, sample.median, rule, lower_bound)
        result.label = _label(result, value - sample.mean)
    if rule.max is not None and value > rule.max:
        result.status, result.reason = "fail", "cap"
    return result


def _limit(scale: Scale, z: float | None, median: float, rule: MetricRule) -> float | None:
    if z is None or not scale.spread:
        return None
    return max(scale.value_at(z), 0 if rule.min_increase is None else median + rule.min_increase)


def _scored(
    value: float, scale: Scale, median: float, rule: MetricRule, lower_bound: bool
) -> tuple[MetricStatus, Reason | None]:
    """The rise is tested against the limit and not the z-score, so the verdict turns exactly at the limit shown."""
    z, classic = scale.z(value), scale.offset is None
    matters = not rule.min_increase or abs(value - median) > rule.min_increase
    if z is None:
        gated = rule.fail_z is not None or rule.warn_z is not None
        return ("warn", "differs") if gated and matters and value != scale.centre else ("pass", None)

    def above(line: float | None) -> bool:
        limit = _limit(scale, line, median, rule)
        return limit is not None and value > limit

    def below(line: float | None) -> bool:
        return line is not None and z < -line and (matters or not classic)

    if above(rule.fail_z) or (classic and not lower_bound and below(rule.fail_z)):
        return "fail", "outlier"
    if above(rule.warn_z):
        return "warn", "high"
    if below(rule.fail_z) or (classic and below(rule.warn_z)):
        return "warn", "low"
    return "pass", None


def _label(result: MetricResult, above_mean: float) -> Label:
    if result.reason == "outlier":
        return "outlier"
    distance = result.z if result.z is not None else 2 * (above_mean > 0) - 2 * (above_mean < 0)
    return "above average" if distance > 1 else "below average" if distance < -1 else "typical"
