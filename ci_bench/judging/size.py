"""Whether the size of a pull request predicts its cost, in one series' own history."""

import math

import numpy as np
from msgspec import Struct

from ci_bench.model.run import Run

_FEWEST_RUNS = 15
_LEAST_T = 3.5
_FARTHEST = math.log(10)  # beyond the largest pull request in the baseline, since costs level off


class SizeTrend(Struct):
    """Cost grows as the changed lines to the power of `slope`."""

    slope: float
    size: float  # of the judged run, as a logarithm
    usual_lines: float

    def factor_from(self, other: Run) -> float:
        """How much more the other run would have cost at the judged run's size."""
        lines = self.usual_lines if other.changed_lines is None else other.changed_lines
        return math.exp(self.slope * (self.size - math.log1p(lines)))


def size_trend(run: Run, baseline: list[Run]) -> SizeTrend | None:
    """None unless the run's pull request is larger than usual, and larger ones have clearly cost more."""
    if run.changed_lines is None:
        return None
    sized = [other for other in baseline if other.changed_lines is not None and other.value("cost_usd")]
    if len(sized) < _FEWEST_RUNS:
        return None
    lines = np.array([other.changed_lines for other in sized], dtype=np.float64)
    sizes, costs = np.log1p(lines), np.log([other.cost_usd or 1 for other in sized])
    if run.changed_lines <= np.median(lines) or not np.ptp(sizes) or not np.ptp(costs):
        return None

    correlation = float(np.corrcoef(sizes, costs)[0, 1])
    t = correlation * math.sqrt((len(sized) - 2) / max(1 - correlation**2, 1e-9))
    if t < _LEAST_T:
        return None
    slope = min(1, correlation * float(costs.std() / sizes.std()))
    size = min(math.log1p(run.changed_lines), float(sizes.max()) + _FARTHEST)
    return SizeTrend(slope, size, float(np.median(lines)))
