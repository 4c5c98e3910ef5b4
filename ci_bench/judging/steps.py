"""Finds the steps in a whole series of figures, building on the rule by which the gate finds one at its end."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ci_bench.judging.setup.splits import MAD_TO_STDDEV
from ci_bench.judging.setup.step import FEWEST_RUNS, LEAST_NOISE, NOISE_RUNS, step_at_the_end

Logs = NDArray[np.float64]
_LEAST_Z = 4.5  # the best of many places to split is always a little better than chance
_MOST_TIMES_THE_NOISE = 3  # by which one wild run counts
_LONG_STRETCH = 5  # figures since a step, from which their mean can prove it


def steps_in(logs: Logs, min_runs: int) -> list[int]:
    """The indexes at which a new level begins. The clearest step comes first, and then each side is searched."""
    found, stretches = [], [(0, len(logs))]
    while stretches:
        start, end = stretches.pop()
        split = _likeliest_split(logs[start:end], min_runs)
        if split and is_a_step(logs[start : start + split], logs[start + split : end], min_runs):
            found.append(start + split)
            stretches += [(start, start + split), (start + split, end)]
    return sorted(found)


def is_a_step(before: Logs, since: Logs, min_runs: int) -> bool:
    """Whether the gate's rule finds it in the first few figures, or a longer stretch stands out from the noise."""
    if len(before) < min_runs or len(since) < FEWEST_RUNS:
        return False
    if step_at_the_end([*before[-NOISE_RUNS:].tolist(), *since[:FEWEST_RUNS].tolist()], min_runs):
        return True
    return len(since) >= _LONG_STRETCH and _z_of_splits(np.concatenate([before, since]), [len(before)])[0] >= _LEAST_Z


def first_of_the_new_level(logs: Logs, old: float, new: float) -> int:
    """The split that leaves the figures nearest to the old level before it, and to the new one from it on."""
    regret = np.abs(logs - old) - np.abs(logs - new)
    return int(np.concatenate([[0], np.cumsum(regret[:-1])]).argmin())


def _likeliest_split(logs: Logs, min_runs: int) -> int | None:
    splits = range(min_runs, len(logs) - FEWEST_RUNS + 1)
    if not splits:
        return None
    z = _z_of_splits(logs, splits)
    return splits[z.argmax()] if z.max() >= _LEAST_Z else None


def _z_of_splits(logs: Logs, splits: Sequence[int]) -> Logs:
    """How many standard errors the means of the two sides lie apart."""
    count, sizes = len(logs), np.asarray(splits)
    rough_noise = max(LEAST_NOISE, MAD_TO_STDDEV * float(np.median(np.abs(np.diff(logs)))) / math.sqrt(2))
    level = np.median(sliding_window_view(np.pad(logs, 2, mode="reflect"), 5), axis=1)
    tamed = np.clip(logs, level - _MOST_TIMES_THE_NOISE * rough_noise, level + _MOST_TIMES_THE_NOISE * rough_noise)
    noise = max(rough_noise, float(np.diff(tamed).std()) / math.sqrt(2))
    excess_before = np.cumsum(tamed - tamed.mean())[sizes - 1]
    z: Logs = np.abs(excess_before) / np.sqrt(sizes * (count - sizes) / count) / noise
    return z
