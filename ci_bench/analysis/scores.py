"""One value against a baseline. docs/statistics.md gives the reasons for each constant."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

_RUNAWAY = math.log(8)
_IQR_OF_A_NORMAL = 1.349
_SPREAD_FLOOR = 0.1
_LARGEST_EXPONENT = 100  # far above any figure, and still finite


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


class Scale(NamedTuple):
    """Where z is 0 and how long one z is: on ln(value + offset), or on the values if offset is None."""

    centre: float
    spread: float
    offset: float | None

    def z(self, value: float) -> float | None:
        position = value if self.offset is None else math.log(value + self.offset)
        return (position - self.centre) / self.spread if self.spread else None

    def value_at(self, z: float) -> float:
        position = self.centre + z * self.spread
        return position if self.offset is None else math.exp(min(position, _LARGEST_EXPONENT)) - self.offset


class Sample:
    """A baseline's values of one metric; there is at least one."""

    def __init__(self, values: Sequence[float]) -> None:
        self.ordered: Values = np.sort(np.array(values, dtype=np.float64))
        self.mean, self.stddev = _mean_and_stddev(self.ordered)
        self.median, self.p90 = quantiles(self.ordered, 0.5, 0.9)

    def percentile(self, value: float) -> float:
        return 100 * int(self.ordered.searchsorted(value, side="right")) / len(self.ordered)

    def classic_scale(self) -> Scale:
        return Scale(self.mean, self.stddev, None)

    def log_scale(self, offset: float) -> Scale:
        logs, n = np.log(self.ordered + offset), len(self.ordered)
        lower, median, upper = quantiles(logs, 0.25, 0.5, 0.75)
        runaway = median + max(_RUNAWAY, 3 * (upper - lower) / _IQR_OF_A_NORMAL * (1 + 4 / n))
        mean, stddev = _mean_and_stddev(logs[logs <= runaway])
        return Scale(mean, math.hypot(stddev, _SPREAD_FLOOR) * (1 + 2 / n), offset)
