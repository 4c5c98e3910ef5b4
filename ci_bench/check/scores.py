"""Scores one figure of one run against its baseline. docs/statistics.md gives the reason for each constant."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ci_bench.check.report import MetricLabel, MetricResult, MetricStatus, Reason
from ci_bench.config.thresholds import Rules
from ci_bench.core.run import METRICS, Run, Scale

FloatArray = NDArray[np.float64]

FULL_SHARE = 100  # percent
MIN_RUNAWAY_LOG = math.log(8)  # a runaway is at least 8 times the median
MIN_SPREAD = 0.1
_IQR_PER_STDDEV = 1.349
_MAX_SHARE = 99.95  # shares have one decimal, and the odds of 100% would be infinite
_MAX_LOG = 100  # far above any real figure, and its exponential is still finite


def judge_metric(run: Run, name: str, baseline: list[float], rules: Rules) -> MetricResult:
    """Judges one metric. A partial figure over the limit fails. Under the limit, the result is unknown."""
    value, known_part = run.value(name), run.known_part(name)
    if value is None and known_part is not None:
        result = judge_value(name, known_part, baseline, rules, is_lower_bound=True)
        if result.over_limit:
            result.is_partial = True
            return result
    return judge_value(name, value, baseline, rules, run.ended_early)


def judge_value(
    name: str, value: float | None, baseline: list[float], rules: Rules, is_lower_bound: bool
) -> MetricResult:
    rule = rules.metrics[name]
    result = MetricResult(value=value, n=len(baseline), limit=rule.max, max=rule.max)
    scorer = None
    if baseline:
        sample = SampleStats(baseline)
        result.mean, result.median, result.stddev, result.p90 = sample.mean, sample.median, sample.stddev, sample.p90
        if value is not None:
            result.percentile = sample.percentile(value)
        if len(baseline) >= rules.baseline.min_runs:
            scorer = _Scorer(name, sample, rules)
            limits = (rule.max, scorer.limit_at(rule.fail_z))
            result.limit = min((limit for limit in limits if limit is not None), default=None)

    if value is None:
        is_expected = baseline or rule.max is not None or (rules.strict and name == "cost_usd")
        if is_expected:
            result.status, result.reason = "fail" if rules.strict else "warn", "unknown"
        return result

    if scorer is None:
        result.status, result.reason = "fail" if rules.strict else "learning", "learning"
    else:
        result.z = scorer.z_score(value)
        result.status, result.reason = scorer.score(value, result.z, is_lower_bound)
        result.label = "outlier" if result.reason == "outlier" else _label(value, result.z, sample.mean)
    if rule.max is not None and value > rule.max:
        result.status, result.reason = "fail", "cap"
    return result


def _label(value: float, z: float | None, mean: float) -> MetricLabel:
    if z is None:
        is_above, is_below = value > mean, value < mean
    else:
        is_above, is_below = z > 1, z < -1
    if is_above:
        return "above average"
    if is_below:
        return "below average"
    return "typical"


class _Scorer:
    """Fits a baseline that has enough runs, and applies a metric's rule to it."""

    def __init__(self, name: str, sample: "SampleStats", rules: Rules) -> None:
        self.metric, self.rule, self.median = METRICS[name], rules.metrics[name], sample.median
        self.uses_logs = rules.method == "log"
        self.centre, self.spread = sample.mean, sample.stddev
        if self.uses_logs:
            # Runaways are left out, so that one in the baseline does not hide the next.
            logs = to_log(sample.ordered, self.metric.scale)
            self.centre, stddev = _mean_and_stddev(logs[logs <= _upper_fence(logs)])
            self.spread = math.hypot(stddev, MIN_SPREAD) * (1 + 2 / len(logs))

    def z_score(self, value: float) -> float | None:
        if not self.spread:
            return None
        if self.uses_logs:
            value = float(to_log(value, self.metric.scale))
        return (value - self.centre) / self.spread

    def limit_at(self, z: float | None) -> float | None:
        """Returns the value above which a run exceeds both this z-score and `min_increase`."""
        if z is None or not self.spread:
            return None
        limit = self.centre + z * self.spread
        if self.uses_logs:
            limit = from_log(limit, self.metric.scale)
        limit = max(limit, 0)
        if self.rule.min_increase is not None:
            limit = max(limit, self.median + self.rule.min_increase)
        if self.metric.scale == "share":
            return min(limit, FULL_SHARE)
        return limit

    def score(self, value: float, z: float | None, is_lower_bound: bool) -> tuple[MetricStatus, Reason | None]:
        rule = self.rule
        has_fallen = value < self.centre if z is None else z < 0
        if has_fallen and self.metric.direction == "rise":
            return "pass", None
        is_far_from_median = not rule.min_increase or abs(value - self.median) > rule.min_increase
        if z is None:  # every run of the baseline has the same value
            differs = rule.is_scored and value != self.centre and is_far_from_median
            return ("warn", "differs") if differs else ("pass", None)

        # A rise is compared with the limit and not with the z-score, so the verdict flips exactly at the limit shown.
        if _exceeds(value, self.limit_at(rule.fail_z)):
            return "fail", "outlier"
        if _exceeds(value, self.limit_at(rule.warn_z)):
            return "warn", "high"

        # Under `log` a fall only warns. `classic` is two-sided, so there it can fail.
        if self.uses_logs:
            if _exceeds(-z, rule.fail_z) and self.metric.direction == "rise or fall":
                return "warn", "low"
        elif is_far_from_median:
            if _exceeds(-z, rule.fail_z) and not is_lower_bound:
                return "fail", "outlier"
            if _exceeds(-z, rule.fail_z) or _exceeds(-z, rule.warn_z):
                return "warn", "low"
        return "pass", None


def _exceeds(value: float, threshold: float | None) -> bool:
    return threshold is not None and value > threshold


class SampleStats:
    """The statistics of a non-empty list of values."""

    def __init__(self, values: Sequence[float]) -> None:
        self.ordered: FloatArray = np.sort(np.array(values, dtype=np.float64))
        self.mean, self.stddev = _mean_and_stddev(self.ordered)
        self.median, self.p90 = _quantiles(self.ordered, 0.5, 0.9)

    def percentile(self, value: float) -> float:
        return 100 * int(self.ordered.searchsorted(value, side="right")) / len(self.ordered)

    def runaway_threshold(self, scale: Scale) -> float:
        """Returns the value above which the method `log` leaves a run out of its fit."""
        return from_log(_upper_fence(to_log(self.ordered, scale)), scale)


def _upper_fence(logs: FloatArray) -> float:
    """Returns the logarithm above which a value is a runaway."""
    lower, median, upper = _quantiles(logs, 0.25, 0.5, 0.75)
    return median + max(MIN_RUNAWAY_LOG, 3 * (upper - lower) / _IQR_PER_STDDEV * (1 + 4 / len(logs)))


def _quantiles(ordered: FloatArray, *shares: float) -> list[float]:
    """Interpolates as PostgreSQL's percentile_cont does. On sorted values this is much faster than np.quantile."""
    last = len(ordered) - 1
    found: list[float] = np.interp([share * last for share in shares], np.arange(last + 1), ordered).tolist()
    return found


def _mean_and_stddev(ordered: FloatArray) -> tuple[float, float]:
    if ordered[0] == ordered[-1]:
        return float(ordered[0]), 0.0  # summing would leave a rounding error
    mean = float(ordered.sum()) / len(ordered)
    deviations = ordered - mean
    return mean, math.sqrt(float(deviations @ deviations) / (len(ordered) - 1))


def to_log(values: ArrayLike, scale: Scale) -> FloatArray:
    """Converts values to a metric's log scale, on which a difference is the logarithm of a ratio."""
    array = np.asarray(values, dtype=np.float64)
    match scale:
        case "amount":
            return np.log(array)
        case "count":
            return np.log(array + 1)
        case "share":
            share = np.minimum(array, _MAX_SHARE)
            odds: FloatArray = (share + 1) / (FULL_SHARE - share)  # as with a count, the 1 allows for a share of zero
            return np.log(odds)


def from_log(log: float, scale: Scale) -> float:
    exponential = math.exp(min(log, _MAX_LOG))
    match scale:
        case "amount":
            return exponential
        case "count":
            return exponential - 1
        case "share":
            return FULL_SHARE - (FULL_SHARE + 1) / (exponential + 1)


def scale_value(value: float, factor: float, scale: Scale) -> float:
    """Multiplies a value by a factor. For a share, the factor applies to its odds."""
    if scale == "share":
        return max(value, from_log(float(to_log(value, scale)) + math.log(factor), scale))
    return value * factor
