"""A range in which no value is an outlier, worked out from a part of the baseline."""

import math
from typing import NamedTuple

from ci_bench.config.thresholds import MetricRule, Rules
from ci_bench.judging.scales import WHOLE_SHARE, Values, positions, value_at
from ci_bench.judging.scores import RUNAWAY, SPREAD_FLOOR
from ci_bench.model.metrics import METRICS

_MARGIN = 1e-6  # far above any rounding error, so that a close call is left to the exact rule


class Range(NamedTuple):
    low: float
    high: float


def safe_range(name: str, known: Values, unknown: int, rules: Rules) -> Range:
    """It holds for every baseline that has the `known` values, which are sorted, and at most `unknown` others."""
    rule = rules.metrics[name]
    if rule.fail_z is None or len(known) + unknown < rules.baseline.min_runs:
        safe = Range(-math.inf, math.inf)
    elif len(known) <= unknown:
        safe = Range(math.inf, -math.inf)
    elif rules.method == "log":
        safe = _under_log(name, known, unknown, rule, rule.fail_z)
    else:
        safe = _under_classic(known, unknown, rule, rule.fail_z)

    if METRICS[name].scale == "share":
        safe = Range(safe.low, min(safe.high, WHOLE_SHARE))
    if rule.max is not None:
        safe = Range(safe.low, min(safe.high, rule.max))
    return safe


def _under_log(name: str, known: Values, unknown: int, rule: MetricRule, z: float) -> Range:
    scale, most = METRICS[name].scale, len(known) + unknown
    logs, median = positions(known, scale), _lowest_median(len(known), unknown)
    never_set_aside = logs[: logs.searchsorted(logs[median] + RUNAWAY - _MARGIN)]
    mean, stddev = _mean_and_stddev(never_set_aside)
    least_z = _least_z(z * (1 + 2 / most), len(never_set_aside) / most)
    high = value_at(mean + least_z * math.hypot(stddev, SPREAD_FLOOR), scale) if least_z else -math.inf
    if rule.min_increase is not None:
        high = max(high, known[median] + rule.min_increase)
    return Range(-math.inf, high)


def _under_classic(known: Values, unknown: int, rule: MetricRule, z: float) -> Range:
    mean, stddev = _mean_and_stddev(known)
    least_z = _least_z(z, len(known) / (len(known) + unknown))
    low, high = (mean - least_z * stddev, mean + least_z * stddev) if least_z else (math.inf, -math.inf)
    if rule.min_increase is not None:
        median = _lowest_median(len(known), unknown)
        high = max(high, known[median] + rule.min_increase)
        if z >= 1:  # so a fall of that many sd ends below the median
            low = min(low, known[-1 - median] - rule.min_increase * (1 - _MARGIN))
    return Range(low, high)


def _lowest_median(known: int, unknown: int) -> int:
    """Its index among the known values, if all the unknown ones lie below them."""
    return (known + unknown - 1) // 2 - unknown


def _mean_and_stddev(values: Values) -> tuple[float, float]:
    """Of the values as a whole population, which is less than a sample's."""
    mean = float(values.sum()) / len(values)
    deviations = values - mean
    return mean, math.sqrt(float(deviations @ deviations) / len(values))


def _least_z(z: float, known_share: float) -> float:
    """The whole baseline's mean + z·sd is at least this many of the known part's sd above that part's mean.

    If the rest, a share f, lies d away, the whole has a mean of m + f·d and a variance of at least
    (1 − f)(s² + f·d²). Over all d, the limit is lowest at m + s·√(z²(1 − f) − f). Zero means that there is no bound.
    """
    return math.sqrt(max(0, z * z * known_share - (1 - known_share))) * (1 - _MARGIN)
