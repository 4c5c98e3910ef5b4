"""Distributions of any numeric field of a JSONL trace, under trace-stats' names."""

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

from ci_bench.errors import InputError
from ci_bench.readers.source import lines_of, open_text
from ci_bench.spelling import lookup

Event = Mapping[str, Any]
Method = Literal["nearest", "linear"]
Columns = dict[str, "array[float]"]
_PERCENTILES = (50, 90, 95, 99)
_LARGEST = 1e150  # whose square is still finite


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


def stream_jsonl(path: Path | None) -> Iterator[dict[str, Any]]:
    """None is standard input."""
    name = str(path or "standard input")
    try:
        with open_text(path) as file:
            for number, line in enumerate(lines_of(file, name), 1):
                if line.strip():
                    yield _event(line, f"{name}, line {number}")
    except InputError as error:
        raise TraceStatsError(str(error)) from None


def _event(line: str, where: str) -> dict[str, Any]:
    try:
        event = json.loads(line)
    except (ValueError, RecursionError) as error:
        column = f", column {error.colno}" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(f"{where}{column}: not valid JSON; a trace is UTF-8 with one JSON object a line") from None
    if not isinstance(event, dict):
        raise InputError(f"{where}: not a JSON object")
    return event


def load_jsonl(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    return list(stream_jsonl(Path(path)))


def field_stats(events: Iterable[Event], field: str, *, method: Method = "nearest") -> FieldStats:
    return multi_field_stats(events, [field], method=method)[field]


def multi_field_stats(
    events: Iterable[Event], fields: Iterable[str], *, method: Method = "nearest"
) -> dict[str, FieldStats]:
    return {field: summarise(field, values, method) for field, values in collect(events, list(fields))[""].items()}


def as_text(value: object) -> str:
    """A value as a filter or a group names it."""
    return value if isinstance(value, str) else json.dumps(value)


def matching(events: Iterable[Event], conditions: Sequence[tuple[str, str]]) -> Iterator[Event]:
    """Events that meet every condition."""

    def equal(value: object, wanted: str) -> bool:
        return as_text(value) == wanted or (type(value) in (int, float) and value == _number(wanted))

    return (event for event in events if all(equal(lookup(event, key), wanted) for key, wanted in conditions))


def collect(events: Iterable[Event], fields: Sequence[str], by: str | None = None) -> dict[str, Columns]:
    """Each field's values in one pass, by group; without `by` there is one group, named by the empty string."""
    groups: dict[str, Columns] = defaultdict(lambda: {field: array("d") for field in fields})
    for event in events:
        group = "" if by is None else "(none)" if (name := lookup(event, by)) is None else as_text(name)
        for field, values in groups[group].items():
            if (value := _number(lookup(event, field))) is not None:
                values.append(value)
    return groups


def _number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        return number if abs(number := float(value)) <= _LARGEST else None
    except (ValueError, OverflowError):
        return None


def summarise(field: str, values: Sequence[float], method: Method) -> FieldStats:
    if not (n := len(values)):
        return FieldStats(field)
    ordered, total = np.sort(np.asarray(values)), math.fsum(values)
    if method == "linear":
        p50, p90, p95, p99 = np.percentile(ordered, _PERCENTILES).tolist()
    else:  # the rank is found in integers; in floats it can come out one too high
        p50, p90, p95, p99 = (float(ordered[-(-p * n // 100) - 1]) for p in _PERCENTILES)
    stddev = float(ordered.std(ddof=1)) if ordered[0] != ordered[-1] else 0.0
    return FieldStats(field, n, total, total / n, float(ordered[0]), float(ordered[-1]), p50, p90, p95, p99, stddev)
