"""`stats`: the distribution of numeric fields in a JSONL file.

Distributions, as JSON and for the terminal, in the layout of trace-stats.
"""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct

from ci_bench.analysis.stats import Distribution, FieldStats, Method, matching, stream_jsonl, summarise, values_by_group
from ci_bench.core.text import clean, for_log


class StatsRequest(Struct, frozen=True, kw_only=True):
    file: Path | None  # None is standard input
    fields: Sequence[str]
    conditions: Sequence[tuple[str, str]] = ()  # keys, and the value that each must have
    group_by: str | None = None
    method: Method = "nearest"


def distributions(request: StatsRequest) -> dict[str, dict[str, Distribution]]:
    """By group, then by field. Without `group_by` there is one group, whose name is empty."""
    events = matching(stream_jsonl(request.file), request.conditions)
    groups = values_by_group(events, request.fields, request.group_by)
    return {
        clean(group, 200): {
            field: Distribution(summarise(field, values, request.method), values)
            for field, values in groups[group].items()
        }
        for group in sorted(groups)
    }


Groups = dict[str, dict[str, Distribution]]  # by group, then by field
_BINS, _LONGEST_BAR = 10, 30
_LINES = (("n", "total"), ("mean", "stddev"), ("min", "p50", "p90", "p95", "p99", "max"))
_NAMES = [name for line in _LINES for name in line]
_ATTRIBUTES = {"n": "count", "min": "minimum", "max": "maximum"}


def stats_document(groups: Groups, group_by: str | None) -> object:
    document = {
        group: {field: _figures(distribution.stats) for field, distribution in fields.items()}
        for group, fields in groups.items()
    }
    return document[""] if group_by is None else document


def _figures(stats: FieldStats) -> dict[str, float | None]:
    """With no values, a figure is unknown and not 0."""
    if not stats.count:
        return dict.fromkeys(_NAMES) | {"n": 0}
    return {name: getattr(stats, _ATTRIBUTES.get(name, name)) for name in _NAMES}


def print_stats(groups: Groups, fields: Sequence[str], group_by: str | None, *, with_histograms: bool) -> None:
    for field in dict.fromkeys(fields):
        by_group = {group: distributions[field] for group, distributions in groups.items()}
        if not any(each.values for each in by_group.values()):
            print(for_log(f"{field}: no values found"))
            continue
        print(for_log(f"{field}:"))
        if group_by is None:
            _print_three_lines(by_group[""].stats)
        else:
            _print_side_by_side(group_by, by_group)
        if with_histograms:
            print(for_log("\n".join(_histograms(by_group))))


def _print_three_lines(stats: FieldStats) -> None:
    figures = _figures(stats)
    for names in _LINES:
        print("  " + " ".join(f"{name}={_plain(figures[name])}" for name in names))


def _print_side_by_side(group_by: str, by_group: dict[str, Distribution]) -> None:
    from ci_bench.core.console import show, table

    rows = [[f"  {clean(group, 40)}", *map(_plain, _figures(each.stats).values())] for group, each in by_group.items()]
    show([table([f"  {clean(group_by)}", *_NAMES], rows)])


def _plain(value: float | None) -> str:
    """Six decimals, or more where that would leave under four digits; never an exponent."""
    if value is None:
        return "—"
    if isinstance(value, int):
        return str(value)
    if 0 < abs(value) < 0.0001:
        return np.format_float_positional(value, precision=4, fractional=False, trim="0")
    return np.format_float_positional(value + 0.0, precision=6, trim="0")  # adding 0.0 turns -0.0 into 0.0


def _histograms(by_group: dict[str, Distribution]) -> Iterator[str]:
    """The groups share their bins, so that they can be compared."""
    filled = {group: each for group, each in by_group.items() if each.values}
    low = min(each.stats.minimum for each in filled.values())
    high = max(each.stats.maximum for each in filled.values())
    edges = np.unique(np.linspace(low, high, _BINS + 1)).tolist() if high > low else [low, high]
    labels = [_plain(float(f"{edge:.6g}")) for edge in edges]
    width = max(map(len, labels))
    for group, distribution in filled.items():
        if group:
            yield f"  {group}:"
        counts = np.histogram(distribution.values, edges)[0].tolist()
        for start, end, count in zip(labels, labels[1:], counts, strict=False):
            bar = "█" * math.ceil(count * _LONGEST_BAR / max(counts))
            yield f"  {start:>{width}} to {end:>{width}} | {bar:<{_LONGEST_BAR}} {count}"
