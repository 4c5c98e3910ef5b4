"""Judges one figure of one run."""

from msgspec import Struct

from ci_bench.config.thresholds import MetricRule, Rules
from ci_bench.judging.scales import WHOLE_SHARE
from ci_bench.judging.scores import Fit, Sample
from ci_bench.model.metrics import METRICS, Metric
from ci_bench.model.result import MetricLabel, MetricResult, MetricStatus, Reason


def judge_metric(
    name: str, value: float | None, baseline: list[float], rules: Rules, is_lower_bound: bool
) -> MetricResult:
    rule = rules.metrics[name]
    result = MetricResult(value=value, n=len(baseline), limit=rule.max, max=rule.max)
    yardstick = None
    if baseline:
        sample = Sample(baseline)
        result.mean, result.median, result.stddev, result.p90 = sample.mean, sample.median, sample.stddev, sample.p90
        if value is not None:
            result.percentile = sample.percentile(value)
        if len(baseline) >= rules.baseline.min_runs:
            metric = METRICS[name]
            fit = sample.log_fit(metric.scale) if rules.method == "log" else sample.classic_fit()
            yardstick = _Yardstick(metric, rule, sample, fit)
            result.limit = _lowest(rule.max, yardstick.limit_at(rule.fail_z))

    if value is None:
        is_expected = baseline or rule.max is not None or (rules.strict and name == "cost_usd")
        if is_expected:
            result.status, result.reason = "fail" if rules.strict else "warn", "unknown"
        return result

    if yardstick is None:
        result.status, result.reason = "fail" if rules.strict else "learning", "learning"
    else:
        result.z = yardstick.fit.z(value)
        result.status, result.reason = yardstick.score(value, result.z, is_lower_bound)
        result.label = "outlier" if result.reason == "outlier" else yardstick.label(value, result.z)
    if rule.max is not None and value > rule.max:
        result.status, result.reason = "fail", "cap"
    return result


def _lowest(*limits: float | None) -> float | None:
    return min((limit for limit in limits if limit is not None), default=None)


class _Yardstick(Struct):
    """A metric's rule, applied to a baseline that is large enough."""

    metric: Metric
    rule: MetricRule
    sample: Sample
    fit: Fit

    def limit_at(self, z: float | None) -> float | None:
        """The value above which a run is beyond both this z-score and `min_increase`."""
        if z is None or not self.fit.spread:
            return None
        limit = max(self.fit.value_at(z), 0)
        if self.rule.min_increase is not None:
            limit = max(limit, self.sample.median + self.rule.min_increase)
        if self.metric.scale == "share":
            return min(limit, WHOLE_SHARE)
        return limit

    def score(self, value: float, z: float | None, is_lower_bound: bool) -> tuple[MetricStatus, Reason | None]:
        rule = self.rule
        has_fallen = value < self.fit.centre if z is None else z < 0
        if has_fallen and self.metric.direction == "rise":
            return "pass", None
        if z is None:  # every run of the baseline has the same value
            differs = rule.is_scored and value != self.fit.centre and self._is_far_from_median(value)
            return ("warn", "differs") if differs else ("pass", None)

        # A rise is compared with the limit and not with the z-score, so the verdict turns exactly at the limit shown.
        if _is_above(value, self.limit_at(rule.fail_z)):
            return "fail", "outlier"
        if _is_above(value, self.limit_at(rule.warn_z)):
            return "warn", "high"
        if self.fit.scale is None:
            return self._score_classic_fall(value, z, is_lower_bound)
        if _is_above(-z, rule.fail_z) and self.metric.direction == "rise or fall":
            return "warn", "low"
        return "pass", None

    def _score_classic_fall(self, value: float, z: float, is_lower_bound: bool) -> tuple[MetricStatus, Reason | None]:
        if not self._is_far_from_median(value):
            return "pass", None
        if _is_above(-z, self.rule.fail_z) and not is_lower_bound:
            return "fail", "outlier"
        if _is_above(-z, self.rule.fail_z) or _is_above(-z, self.rule.warn_z):
            return "warn", "low"
        return "pass", None

    def _is_far_from_median(self, value: float) -> bool:
        return not self.rule.min_increase or abs(value - self.sample.median) > self.rule.min_increase

    def label(self, value: float, z: float | None) -> MetricLabel:
        if z is None:
            is_above, is_below = value > self.sample.mean, value < self.sample.mean
        else:
            is_above, is_below = z > 1, z < -1
        if is_above:
            return "above average"
        if is_below:
            return "below average"
        return "typical"


def _is_above(value: float, line: float | None) -> bool:
    return line is not None and value > line
