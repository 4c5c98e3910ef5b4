"""One value against a baseline. docs/statistics.md gives the reasons for each constant.

Turns a metric's values into positions on its scale, and back. On each scale a difference is a log ratio.

Judges one figure of one run.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from ci_bench.check.report import MetricLabel, MetricResult, MetricStatus, Reason
from ci_bench.config.thresholds import MetricRule, Rules
from ci_bench.core.metrics import METRICS, Metric, Scale

Values = NDArray[np.float64]

WHOLE_SHARE = 100
_LARGEST_SHARE = 99.95  # shares have one decimal, and the odds of 100% would be infinite
_LARGEST_POSITION = 100  # far above any figure, and its exponential is still finite


def positions(values: ArrayLike, scale: Scale) -> Values:
    array = np.asarray(values, dtype=np.float64)
    match scale:
        case "amount":
            return np.log(array)
        case "count":
            return np.log(array + 1)
        case "share":
            share = np.minimum(array, _LARGEST_SHARE)
            odds: Values = (share + 1) / (WHOLE_SHARE - share)  # as with a count, the 1 allows for a share of zero
            return np.log(odds)


def value_at(position: float, scale: Scale) -> float:
    exponential = math.exp(min(position, _LARGEST_POSITION))
    match scale:
        case "amount":
            return exponential
        case "count":
            return exponential - 1
        case "share":
            return WHOLE_SHARE - (WHOLE_SHARE + 1) / (exponential + 1)


def grown(value: float, factor: float, scale: Scale) -> float:
    """A value times a factor. A share's odds are multiplied instead."""
    if scale == "share":
        return max(value, value_at(float(positions(value, scale)) + math.log(factor), scale))
    return value * factor


RUNAWAY = math.log(8)
_IQR_OF_A_NORMAL = 1.349
SPREAD_FLOOR = 0.1


def quantiles(ordered: Values, *shares: float) -> list[float]:
    """Interpolated, as by PostgreSQL's percentile_cont. On sorted values this is much faster than np.quantile."""
    last = len(ordered) - 1
    found: list[float] = np.interp([share * last for share in shares], np.arange(last + 1), ordered).tolist()
    return found


def _mean_and_stddev(ordered: Values) -> tuple[float, float]:
    if ordered[0] == ordered[-1]:
        return float(ordered[0]), 0.0  # exactly, where summing would leave a rounding error
    mean = float(ordered.sum()) / len(ordered)
    deviations = ordered - mean
    return mean, math.sqrt(float(deviations @ deviations) / (len(ordered) - 1))


class Fit(NamedTuple):
    """Converts between values and z-scores. `centre` and `spread` are positions on the scale, or plain values."""

    centre: float
    spread: float
    scale: Scale | None

    def z(self, value: float) -> float | None:
        if not self.spread:
            return None
        position = value if self.scale is None else float(positions(value, self.scale))
        return (position - self.centre) / self.spread

    def value_at(self, z: float) -> float:
        position = self.centre + z * self.spread
        return position if self.scale is None else value_at(position, self.scale)


class Sample:
    """A baseline's values of one metric; there is at least one."""

    def __init__(self, values: Sequence[float]) -> None:
        self.ordered: Values = np.sort(np.array(values, dtype=np.float64))
        self.mean, self.stddev = _mean_and_stddev(self.ordered)
        self.median, self.p90 = quantiles(self.ordered, 0.5, 0.9)

    def percentile(self, value: float) -> float:
        return 100 * int(self.ordered.searchsorted(value, side="right")) / len(self.ordered)

    def classic_fit(self) -> Fit:
        return Fit(self.mean, self.stddev, None)

    def log_fit(self, scale: Scale) -> Fit:
        """Runaways are set aside first, so that one in the baseline does not hide the next."""
        logs, n = positions(self.ordered, scale), len(self.ordered)
        mean, stddev = _mean_and_stddev(logs[logs <= _fence(logs)])
        return Fit(mean, math.hypot(stddev, SPREAD_FLOOR) * (1 + 2 / n), scale)

    def set_aside_above(self, scale: Scale) -> float:
        return value_at(_fence(positions(self.ordered, scale)), scale)


def _fence(logs: Values) -> float:
    lower, median, upper = quantiles(logs, 0.25, 0.5, 0.75)
    return median + max(RUNAWAY, 3 * (upper - lower) / _IQR_OF_A_NORMAL * (1 + 4 / len(logs)))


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
