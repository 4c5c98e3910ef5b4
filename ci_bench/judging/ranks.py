"""Several values against a baseline: suites and drift. Values are logarithms, so a difference is a ratio."""

import math
from typing import NamedTuple

import numpy as np

from ci_bench.judging.scales import Values

RECENT, _EARLIER, _FEWEST_EARLIER = 20, 180, 30
_DRIFT_Z = 3.5
LEAST_RATIO = 1.1


def mann_whitney_z(group: Values, others: Values) -> float:
    """Positive when the group lies above the others. Corrected for ties."""
    k, n = len(group), len(others)
    ordered = np.sort(others)
    wins = (ordered.searchsorted(group, side="left") + ordered.searchsorted(group, side="right")).sum() / 2
    ties = np.unique(np.concatenate([group, others]), return_counts=True)[1].astype(np.float64)
    variance = k * n / 12 * (k + n + 1 - float((ties**3 - ties).sum()) / ((k + n) * (k + n - 1)))
    return (float(wins) - k * n / 2) / math.sqrt(variance) if variance > 1e-9 else 0.0


def ratio_with_interval(group: Values, others: Values) -> tuple[float, tuple[float, float]]:
    """The ratio of geometric means, and its 95% t interval with a pooled variance."""
    k, n = len(group), len(others)
    freedom = k + n - 2
    variance = float(group.var() * k + others.var() * n) / freedom
    t = 1.96 + 2.37 / freedom + 2.82 / freedom**2 + 2.56 / freedom**3  # Cornish-Fisher series for the quantile
    shift, margin = float(group.mean() - others.mean()), t * math.sqrt(variance * (1 / k + 1 / n))
    return math.exp(shift), (math.exp(shift - margin), math.exp(shift + margin))


def paired(group: dict[str, list[float]], others: dict[str, list[float]]) -> tuple[Values, Values]:
    """Subtracts from each value the baseline's mean for its task. For a baseline value, the mean of the others."""
    ours, theirs = [], []
    for task, values in group.items():
        baseline = np.array(others[task])
        n = len(baseline)
        ours.append(np.array(values) - baseline.mean())
        theirs.append(baseline - (baseline.sum() - baseline) / (n - 1))
    # Rounding keeps equal values tied, which the subtractions would tell apart by their last bits.
    return np.concatenate(ours).round(9), np.concatenate(theirs).round(9)


class Shift(NamedTuple):
    ratio: float
    z: float
    length: int  # how many of the last values have shifted


def shift(series: Values) -> Shift | None:
    """Whether the last values have moved against those before."""
    series = series[-(RECENT + _EARLIER) :]
    if len(series) < RECENT + _FEWEST_EARLIER:
        return None
    z = mann_whitney_z(series[-RECENT:], series[:-RECENT])
    if abs(z) <= _DRIFT_Z:
        return None
    # It began at the split that best separates before from after.
    n, before = len(series), np.arange(1, len(series))
    separation = -np.cumsum(series - series.mean())[:-1] / np.sqrt(before * (n - before))
    start = 1 + int(np.argmax(separation * np.sign(z)))
    ratio = math.exp(float(series[max(start, n - RECENT) :].mean() - series[:start].mean()))
    size = ratio if z > 0 else 1 / ratio
    if size <= LEAST_RATIO:
        return None
    return Shift(ratio, z, n - start)
