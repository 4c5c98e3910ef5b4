"""Finds the steps in a whole series of figures, with the rule by which the gate finds one at its end."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ci_bench.judging.setup.splits import MAD_TO_STDDEV
from ci_bench.judging.setup.step import FEWEST_RUNS, LEAST_NOISE, NOISE_RUNS, step_at_the_end

Logs = NDArray[np.float64]
_LEAST_Z = 4.5  # the best of many places to split is always a little better than chance
_MOST_TIMES_THE_NOISE = 3  # by which one wild run counts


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
    """Where single runs are too noisy for the gate, it is shown the medians of 2, 4, 8 or more runs in a row."""
    size = 1
    while len(before) >= min_runs * size and len(since) >= FEWEST_RUNS * size:
        blocks_before = min(len(before) // size, NOISE_RUNS)
        around = np.concatenate([before[-blocks_before * size :], since[: FEWEST_RUNS * size]])
        if step_at_the_end(np.median(around.reshape(-1, size), axis=1).tolist(), min_runs):
            return True
        size *= 2
    return False


def _likeliest_split(logs: Logs, min_runs: int) -> int | None:
    """Where the means of the two sides lie most standard errors apart."""
    count = len(logs)
    if count < min_runs + FEWEST_RUNS:
        return None
    noise = max(LEAST_NOISE, MAD_TO_STDDEV * float(np.median(np.abs(np.diff(logs)))) / math.sqrt(2))
    level = np.median(sliding_window_view(np.pad(logs, 2, mode="reflect"), 5), axis=1)
    tamed = np.clip(logs, level - _MOST_TIMES_THE_NOISE * noise, level + _MOST_TIMES_THE_NOISE * noise)
    splits = np.arange(min_runs, count - FEWEST_RUNS + 1)
    excess_before = np.cumsum(tamed - tamed.mean())[splits - 1]
    z = np.abs(excess_before) / np.sqrt(splits * (count - splits) / count) / noise
    return int(splits[z.argmax()]) if z.max() >= _LEAST_Z else None
