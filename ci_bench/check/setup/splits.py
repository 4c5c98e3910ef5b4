"""Finds where in a series a change began.

The likely causes of a change: what the runs since have that the runs before had not.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from statistics import median
from typing import NamedTuple

from ci_bench.check.report import Differences, Split
from ci_bench.core.run import Run

USUAL_RUNS = 30  # the latest runs before a change stand for the usual work
MAD_TO_STDDEV = 1.4826
_MOST_OF_THE_WAY = 0.6
_LASTING, _LONG_LASTING = 2, 10  # other runs since the change

Signal = list[tuple[Run, float]]  # oldest first


class Found(NamedTuple):
    split: Split
    comes_and_goes: bool  # it has been there at least twice before


def robust_spread(deviations: Iterable[float]) -> float:
    """A standard deviation that a few wild values do not inflate."""
    return MAD_TO_STDDEV * median(map(abs, deviations))


def count_spells(flags: Sequence[bool]) -> int:
    """The number of unbroken rows of True."""
    return sum(flag for flag, _ in groupby(flags))


def find_split(others: Sequence[Run], shares: Sequence[bool], min_runs: int) -> Found | None:
    """`shares` says which of the other runs have the judged run's set-up.

    The change began where those runs lead the rest by most, so a few stragglers with the old set-up do not hide it.
    None if too few runs came before it, or if the new set-up is by now the more common one.
    """
    start, lead, best_lead = len(others), 0, 0
    for index in reversed(range(len(others))):
        lead += 1 if shares[index] else -1
        if lead > best_lead:
            start, best_lead = index, lead
    since = [run for run, has_it in zip(others[start:], shares[start:], strict=True) if has_it]
    earlier = [(run, has_it) for run, has_it in zip(others[:start], shares, strict=False) if not run.was_rejected]
    before = [run for run, has_it in earlier if not has_it]
    if len(before) < max(min_runs, len(since) + 1):
        return None

    # A run that was accepted on its pull request comes before the merge, often by many runs.
    trials = [run for run, has_it in earlier[-USUAL_RUNS:] if has_it and run.accepted]
    spells = count_spells([has_it for run, has_it in earlier if not (has_it and run.accepted)])
    return Found(Split(before, trials + since), comes_and_goes=spells >= 2)


class Shift(NamedTuple):
    split: Split
    usual: float
    spread: float


def find_shift(value: float, signal: Signal, least_z: float, least_spread: float, min_runs: int) -> Shift | None:
    """Whether a value lies far from the usual ones, and since when.

    The latest runs give the usual value. Once a change fills those, the whole signal does.
    """
    if len(signal) < min_runs:
        return None
    runs, values = [run for run, _ in signal], [each for _, each in signal]
    windows = [(values[-USUAL_RUNS:], 0)]
    if len(values) > USUAL_RUNS:
        windows.append((values, _LONG_LASTING))
    for window, fewest_since in windows:
        usual = median(window)
        spread = math.hypot(robust_spread(each - usual for each in window), least_spread)
        if abs(value - usual) <= least_z * spread:
            continue
        found = find_split(runs, [(each - usual) / (value - usual) > _MOST_OF_THE_WAY for each in values], min_runs)
        if found and len(found.split.since) >= max(fewest_since, _LASTING if found.comes_and_goes else 0):
            before = set(map(id, found.split.before[-USUAL_RUNS:]))
            return Shift(found.split, median(each for run, each in signal if id(run) in before), spread)
    return None


_LAST_RUNS = 5  # versions change often, so only the runs just before the change count


def differences(run: Run, split: Split) -> Differences:
    usual, first = split.before[-USUAL_RUNS:], (*split.since[:1], run)
    return Differences(
        model=_replaced(usual[-_LAST_RUNS:], (run,), lambda each: each.model),
        version=_replaced(usual[-1:], first, lambda each: each.agent_version),
        tier=_replaced(usual[-_LAST_RUNS:], (run,), lambda each: each.price_tier or "standard"),
        tools=_new_tools(run, usual),
        servers=_new_servers(run, usual),
    )


def _replaced(
    before: list[Run], after: tuple[Run, ...], name_of: Callable[[Run], str | None]
) -> tuple[str, str] | None:
    old = Counter(filter(None, map(name_of, before)))
    new = next((name for name in map(name_of, after) if name and name not in old), None)
    if not old or new is None:
        return None
    return old.most_common(1)[0][0], new


def _new_tools(run: Run, before: list[Run]) -> list[str]:
    known = [other.loaded_tools for other in before if other.loaded_tools is not None]
    if not known:
        return []
    return sorted(set(run.loaded_tools or ()).difference(*known))


def _new_servers(run: Run, before: list[Run]) -> list[str]:
    """A server that has more tools than it ever had counts as new too."""
    known = [other.mcp_servers or {} for other in before if other.loaded_tools is not None]
    if not known:
        return []
    servers = (run.mcp_servers or {}).items()
    return [name for name, tools in servers if all(tools > other.get(name, -1) for other in known)]
