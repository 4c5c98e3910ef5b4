"""Distributions of any numeric field of a JSONL trace, under trace-stats' names."""

import json
import math
import os
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ci_bench.core.errors import InputError
from ci_bench.core.files import lines_of, name_of, open_text
from ci_bench.core.parse import lookup

Event = Mapping[str, Any]
Method = Literal["nearest", "linear"]
Columns = dict[str, "array[float]"]
_PERCENTILES = (50, 90, 95, 99)
_LARGEST = 1e150  # its square is still finite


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


class Distribution(NamedTuple):
    stats: FieldStats
    values: Sequence[float]


def stream_jsonl(path: Path | None) -> Iterator[dict[str, Any]]:
    """A path of None reads standard input."""
    name = name_of(path)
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
    columns = values_by_group(events, list(fields))[""]
    return {field: summarise(field, values, method) for field, values in columns.items()}


def matching(events: Iterable[Event], conditions: Sequence[tuple[str, str]]) -> Iterator[Event]:
    """The events in which every key has the wanted value."""
    return (event for event in events if all(_equals(lookup(event, key), wanted) for key, wanted in conditions))


def _equals(value: object, wanted: str) -> bool:
    if type(value) in (int, float) and value == _number(wanted):
        return True
    return _as_text(value) == wanted


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def values_by_group(events: Iterable[Event], fields: Sequence[str], by: str | None = None) -> dict[str, Columns]:
    """Each field's values, in one pass. Without `by` there is one group, whose name is empty."""

    def empty_columns() -> Columns:
        return {field: array("d") for field in fields}

    groups: dict[str, Columns] = defaultdict(empty_columns)
    if by is None:
        groups[""] = empty_columns()
    for event in events:
        for field, values in groups[_group_of(event, by)].items():
            value = _number(lookup(event, field))
            if value is not None:
                values.append(value)
    return groups


def _group_of(event: Event, by: str | None) -> str:
    if by is None:
        return ""
    value = lookup(event, by)
    return "(none)" if value is None else _as_text(value)


def _number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if abs(number) <= _LARGEST else None


def summarise(field: str, values: Sequence[float], method: Method) -> FieldStats:
    n = len(values)
    if not n:
        return FieldStats(field)
    ordered, total = np.sort(np.asarray(values)), math.fsum(values)
    if method == "linear":
        p50, p90, p95, p99 = np.percentile(ordered, _PERCENTILES).tolist()
    else:  # the rank is found in integers; in floats it can come out one too high
        p50, p90, p95, p99 = (float(ordered[-(-p * n // 100) - 1]) for p in _PERCENTILES)
    stddev = float(ordered.std(ddof=1)) if ordered[0] != ordered[-1] else 0.0
    return FieldStats(field, n, total, total / n, float(ordered[0]), float(ordered[-1]), p50, p90, p95, p99, stddev)
