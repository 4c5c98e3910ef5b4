"""`stats`: the distribution of numeric fields in a JSONL file. The API and the output follow trace-stats."""

import json
import math
import os
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ci_bench.core.errors import InputError
from ci_bench.core.files import display_name, iter_lines, open_text
from ci_bench.core.parse import lookup
from ci_bench.core.text import clean, for_log

_PERCENTILES = (50, 90, 95, 99)
_MAX_VALUE = 1e150  # its square is still finite
_HISTOGRAM_BINS, _MAX_BAR_WIDTH = 10, 30
_NAMES_BY_LINE = (("n", "total"), ("mean", "stddev"), ("min", "p50", "p90", "p95", "p99", "max"))
_NAMES = [name for line in _NAMES_BY_LINE for name in line]
_ATTRIBUTES = {"n": "count", "min": "minimum", "max": "maximum"}  # where FieldStats has another name


class TraceStatsError(InputError):
    """A trace cannot be read."""


@dataclass(frozen=True)
class FieldStats:
    """With no values, every figure is 0."""

    field: str
    count: int = 0
    total: float = 0.0
    mean: float = 0.0
    minimum: float = 0.0
    maximum: float = 0.0
    p50: float = 0.0
    p90: float = 0.0
    p95: float = 0.0
    p99: float = 0.0
    stddev: float = 0.0


Event = Mapping[str, Any]
Method = Literal["nearest", "linear"]
ValuesByGroup = dict[str, dict[str, "array[float]"]]  # by group, then by field


def load_jsonl(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    return list(read_events(Path(path)))


def field_stats(events: Iterable[Event], field: str, *, method: Method = "nearest") -> FieldStats:
    return multi_field_stats(events, [field], method=method)[field]


def multi_field_stats(
    events: Iterable[Event], fields: Iterable[str], *, method: Method = "nearest"
) -> dict[str, FieldStats]:
    by_field = collect_values(events, list(fields), None)[""]
    return {field: _summarize(field, values, method) for field, values in by_field.items()}


def read_events(path: Path | None, conditions: Sequence[tuple[str, str]] = ()) -> Iterator[dict[str, Any]]:
    """Yields the events in which each key of `conditions` has its value. A path of None reads standard input."""
    name = display_name(path)
    try:
        with open_text(path) as file:
            for number, line in enumerate(iter_lines(file, name), 1):
                if line.strip():
                    event = _parse_event(line, f"{name}, line {number}")
                    if all(_equals(lookup(event, key), wanted) for key, wanted in conditions):
                        yield event
    except InputError as error:
        raise TraceStatsError(str(error)) from None


def _parse_event(line: str, where: str) -> dict[str, Any]:
    try:
        event = json.loads(line)
    except (ValueError, RecursionError) as error:
        column = f", column {error.colno}" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(f"{where}{column}: not valid JSON; use a UTF-8 file with one JSON object a line") from None
    if not isinstance(event, dict):
        raise InputError(f"{where}: not a JSON object; use a file with one JSON object a line")
    return event


def _equals(value: object, wanted: str) -> bool:
    if type(value) in (int, float) and value == _as_number(wanted):
        return True
    return _as_text(value) == wanted


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _as_number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if abs(number) <= _MAX_VALUE else None


def collect_values(events: Iterable[Event], fields: Sequence[str], group_by: str | None) -> ValuesByGroup:
    """Reads the events once. Without `group_by` there is one group, whose name is empty."""
    groups: ValuesByGroup = defaultdict(lambda: {field: array("d") for field in fields})
    for event in events:
        for field, values in groups[_group_name(event, group_by)].items():
            value = _as_number(lookup(event, field))
            if value is not None:
                values.append(value)
    names = [""] if group_by is None else sorted(groups)
    return {clean(name, 200): groups[name] for name in names}


def _group_name(event: Event, group_by: str | None) -> str:
    if group_by is None:
        return ""
    value = lookup(event, group_by)
    return "(none)" if value is None else _as_text(value)


def _summarize(field: str, values: Sequence[float], method: Method) -> FieldStats:
    n = len(values)
    if not n:
        return FieldStats(field)
    ordered, total = np.sort(np.asarray(values)), math.fsum(values)
    if method == "linear":
        p50, p90, p95, p99 = np.percentile(ordered, _PERCENTILES).tolist()
    else:  # the rank is computed in integers, because in floats it can come out one too high
        p50, p90, p95, p99 = (float(ordered[-(-p * n // 100) - 1]) for p in _PERCENTILES)
    stddev = float(ordered.std(ddof=1)) if ordered[0] != ordered[-1] else 0.0
    return FieldStats(field, n, total, total / n, float(ordered[0]), float(ordered[-1]), p50, p90, p95, p99, stddev)


def stats_document(groups: ValuesByGroup, group_by: str | None, method: Method) -> object:
    document = {
        group: {field: _named_figures(field, values, method) for field, values in by_field.items()}
        for group, by_field in groups.items()
    }
    return document[""] if group_by is None else document


def _named_figures(field: str, values: Sequence[float], method: Method) -> dict[str, float | None]:
    """With no values, each figure is None instead of 0."""
    if not values:
        return dict.fromkeys(_NAMES) | {"n": 0}
    stats = _summarize(field, values, method)
    return {name: getattr(stats, _ATTRIBUTES.get(name, name)) for name in _NAMES}


def print_stats(
    groups: ValuesByGroup, fields: Sequence[str], group_by: str | None, method: Method, *, with_histograms: bool
) -> None:
    for field in dict.fromkeys(fields):
        by_group = {group: by_field[field] for group, by_field in groups.items()}
        if not any(by_group.values()):
            print(for_log(f"{field}: no values found"))
            continue
        print(for_log(f"{field}:"))
        figures = {group: _named_figures(field, values, method) for group, values in by_group.items()}
        if group_by is None:
            for names in _NAMES_BY_LINE:
                print("  " + " ".join(f"{name}={_format_number(figures[''][name])}" for name in names))
        else:
            from ci_bench.core.console import show, table  # loads rich

            rows = [[f"  {clean(group, 40)}", *map(_format_number, each.values())] for group, each in figures.items()]
            show([table([f"  {clean(group_by)}", *_NAMES], rows)])
        if with_histograms:
            print(for_log("\n".join(_histogram_lines(by_group))))


def _format_number(value: float | None) -> str:
    """Writes six decimals, or more where that would leave under four digits; never an exponent."""
    if value is None:
        return "—"
    if isinstance(value, int):
        return str(value)
    if 0 < abs(value) < 0.0001:
        return np.format_float_positional(value, precision=4, fractional=False, trim="0")
    return np.format_float_positional(value + 0.0, precision=6, trim="0")  # adding 0.0 turns -0.0 into 0.0


def _histogram_lines(by_group: Mapping[str, Sequence[float]]) -> Iterator[str]:
    """The groups share their bins, so that they can be compared."""
    filled = {group: np.asarray(values) for group, values in by_group.items() if values}
    low = min(values.min() for values in filled.values())
    high = max(values.max() for values in filled.values())
    edges = np.unique(np.linspace(low, high, _HISTOGRAM_BINS + 1)).tolist() if high > low else [low, high]
    labels = [_format_number(float(f"{edge:.6g}")) for edge in edges]
    width = max(map(len, labels))
    for group, values in filled.items():
        if group:
            yield f"  {group}:"
        counts = np.histogram(values, edges)[0].tolist()
        for start, end, count in zip(labels, labels[1:], counts, strict=False):
            bar = "█" * math.ceil(count * _MAX_BAR_WIDTH / max(counts))
            yield f"  {start:>{width}} to {end:>{width}} | {bar:<{_MAX_BAR_WIDTH}} {count}"
