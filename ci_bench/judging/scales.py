"""Turns a metric's values into positions on its scale, and back. On each scale a difference is a log ratio."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ci_bench.model.metrics import Scale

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
