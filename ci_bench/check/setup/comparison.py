"""Compares a job's runs before and after a change: where it began, what else differs, and how to describe it."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from statistics import median
from typing import Literal, NamedTuple

from msgspec import Struct, field

from ci_bench.core import figures
from ci_bench.core.run import DiffEffect, Run, metric_values
from ci_bench.core.text import code, listed

USUAL_RUNS = 30  # this many runs before a change represent the usual work
MAD_TO_STDDEV = 1.4826
MAX_NAMES = 4

_MIN_SHARE_OF_SHIFT = 0.6  # another run has the change if it has moved this far towards the judged run
_MIN_RUNS_IF_INTERMITTENT, _MIN_RUNS_IF_OLD = 2, 10  # since the change
_RECENT_RUNS = 5  # models and tiers change often, so only the runs just before the change count


class Split(Struct):
    """The other runs on either side of a change. Both lists are oldest first."""

    before: list[Run]
    since: list[Run]  # only those that have the new setup
    is_intermittent: bool = False  # the same setup has come and gone at least twice before


class Differences(Struct):
    """What is new since a change, and so may have caused it. Pairs are before and after."""

    model: tuple[str, str] | None = None
    version: tuple[str, str] | None = None
    tier: tuple[str, str] | None = None
    tools: list[str] = field(default_factory=list)
    servers: list[str] = field(default_factory=list)


class SetupChange(Struct, kw_only=True):
    """A change that the runs show. `findings.py` decides its cause and its status."""

    kind: Literal["price", "cache", "opening", "step"]
    ratio: float  # what it does to the cost of the usual work
    # The figure that moved: the hit rate for `cache`, tokens for `opening`, and USD a run for `step`.
    before: float = 0
    after: float = 0
    split: Split
    differences: Differences
    factors: dict[str, float]  # what it does to each metric
    may_be_work: bool = False  # the run's own task can cause it too, as with paid searches or a long prompt
    overlaps: bool = False  # another change already accounts for it
    is_confirmed: bool = True  # a second run or a diff shows it too
    accepted_by: Run | DiffEffect | None = None  # the earlier run or the diff that the label accepted with it

    @property
    def has_new_model_or_tier(self) -> bool:
        return bool(self.differences.model or self.differences.tier)

    @property
    def is_lasting(self) -> bool:
        """A task does not choose its model, so one run at a higher price is enough for an alert."""
        return self.is_confirmed or (self.has_new_model_or_tier and self.ratio > 1)


class LevelShift(NamedTuple):
    split: Split
    size: float  # the judged run's figure minus the usual one
    usual: float
    spread: float


def find_shift(
    run: Run, others: list[Run], figure: Callable[[Run], float | None], min_z: float, min_spread: float, min_runs: int
) -> LevelShift | None:
    """Finds whether a figure of the run lies far from its usual value, and since when.

    The latest runs give the usual value. For a change so old that it fills those, all the runs do.
    """
    value = figure(run)
    if value is None:
        return None
    points = [(other, each) for other in others if (each := figure(other)) is not None]
    if len(points) < min_runs:
        return None
    runs, values = [other for other, _ in points], [each for _, each in points]
    windows = [(values[-USUAL_RUNS:], 0)]
    if len(values) > USUAL_RUNS:
        windows.append((values, _MIN_RUNS_IF_OLD))
    for window, min_since in windows:
        usual = median(window)
        spread = math.hypot(robust_spread(each - usual for each in window), min_spread)
        if abs(value - usual) <= min_z * spread:
            continue
        split = find_split(runs, [(each - usual) / (value - usual) > _MIN_SHARE_OF_SHIFT for each in values], min_runs)
        if split and len(split.since) >= max(min_since, _MIN_RUNS_IF_INTERMITTENT if split.is_intermittent else 0):
            before = set(map(id, split.before[-USUAL_RUNS:]))
            usual = median(each for other, each in points if id(other) in before)
            return LevelShift(split, value - usual, usual, spread)
    return None


def find_split(others: Sequence[Run], has_change: Sequence[bool], min_runs: int) -> Split | None:
    """Finds where a change began. `has_change` says which of the other runs have the judged run's setup.

    It began where those runs outnumber the rest by most, so a few stragglers with the old setup do not hide it.
    Returns None if too few runs came before it, or if the new setup is by now the more common one.
    """
    start, lead, best_lead = len(others), 0, 0
    for index in reversed(range(len(others))):
        lead += 1 if has_change[index] else -1
        if lead > best_lead:
            start, best_lead = index, lead
    since = [run for run, has_it in zip(others[start:], has_change[start:], strict=True) if has_it]
    earlier = [(run, has_it) for run, has_it in zip(others[:start], has_change, strict=False) if not run.was_rejected]
    before = [run for run, has_it in earlier if not has_it]
    if len(before) < max(min_runs, len(since) + 1):
        return None

    # A run that was accepted on its pull request comes before the merge, often by many runs.
    accepted = [run for run, has_it in earlier[-USUAL_RUNS:] if has_it and run.accepted]
    streaks = count_streaks([has_it for run, has_it in earlier if not (has_it and run.accepted)])
    return Split(before, accepted + since, is_intermittent=streaks >= 2)


def median_ratios(before: list[Run], since: list[Run], metrics: Iterable[str]) -> dict[str, float]:
    ratios = {}
    for metric in metrics:
        old, new = metric_values(before, metric), metric_values(since, metric)
        if old and new and median(old):
            ratios[metric] = median(new) / median(old)
    return ratios


def robust_spread(deviations: Iterable[float]) -> float:
    """Estimates a standard deviation in a way that a few extreme values do not inflate."""
    return MAD_TO_STDDEV * median(map(abs, deviations))


def count_streaks(flags: Sequence[bool]) -> int:
    """Counts the unbroken stretches of True."""
    return sum(flag for flag, _ in groupby(flags))


def find_differences(run: Run, split: Split) -> Differences:
    usual = split.before[-USUAL_RUNS:]
    found = Differences(
        model=_find_switch(usual[-_RECENT_RUNS:], [run], lambda each: each.model),
        version=_find_switch(usual[-1:], [*split.since[:1], run], lambda each: each.agent_version),
        tier=_find_switch(usual[-_RECENT_RUNS:], [run], lambda each: each.price_tier or "standard"),
    )
    with_tools = [other for other in usual if other.loaded_tools is not None]
    if with_tools:
        found.tools = sorted(set(run.loaded_tools or ()).difference(*(each.loaded_tools or () for each in with_tools)))
        # A server that has more tools than it ever had counts as new too.
        for name, tools in (run.mcp_servers or {}).items():
            if all(tools > (other.mcp_servers or {}).get(name, -1) for other in with_tools):
                found.servers.append(name)
    return found


def _find_switch(before: list[Run], after: list[Run], get_name: Callable[[Run], str | None]) -> tuple[str, str] | None:
    """Returns the most common name before, and the first name after that none of those runs had."""
    old = Counter(filter(None, map(get_name, before)))
    new = next((name for name in map(get_name, after) if name and name not in old), None)
    if not old or new is None:
        return None
    return old.most_common(1)[0][0], new


# The wording that setup findings, explanations and `spend` share


def describe_differences(differences: Differences) -> str:
    """Returns a sentence to append to another, with its leading space, or nothing."""
    switches = {"agent version": differences.version, "model": differences.model, "price tier": differences.tier}
    clauses = [describe_switch(noun, *pair) for noun, pair in switches.items() if pair]
    if differences.servers:
        clauses.append(f"there are new tools from {describe_servers(differences.servers)}")
    if differences.tools:
        clauses.append(f"the agent gained {list_names(differences.tools)}")
    return f" At the same time, {listed(clauses)}." if clauses else ""


def describe_switch(noun: str, before: str, after: str) -> str:
    return f"the {noun} changed from {code(before)} to {code(after)}"


def describe_cache_change(before: float, after: float) -> str:
    return f"cache hits {'fell' if after < before else 'rose'} from {before:.0%} to {after:.0%}"


def describe_size_change(before: float, after: float) -> str:
    verb = "grew" if after > before else "shrank"
    return f"{verb} from {figures.format_estimate(before)} to {figures.format_estimate(after)} tokens"


def describe_servers(servers: list[str]) -> str:
    return f"the MCP {'server' if len(servers) == 1 else 'servers'} {list_names(servers)}"


def list_names(items: list[str]) -> str:
    """Lists the first few names as code spans, and counts the rest."""
    shown = list(map(code, items[:MAX_NAMES]))
    if len(items) > MAX_NAMES:
        shown.append(f"{len(items) - MAX_NAMES:,} more")
    return listed(shown)
