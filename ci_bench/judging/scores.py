"""One value against a baseline. docs/statistics.md gives the reasons for each constant."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ci_bench.judging.scales import Values, positions, value_at
from ci_bench.model.metrics import Scale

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
