"""A chart as SVG paths, which stretch to any width, and as labels and links, which are HTML and keep their size.

A chart's axes: where a value lies, and the round values that get a label.
"""

import math
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
from dateutil import rrule
from msgspec import Struct, field

from ci_bench.check.scores import Values
from ci_bench.core.metrics import Unit

_HOUR, _DAY = 3600, 86_400
_MOST_DATES = 5  # whose labels fit side by side on a phone
# The steps between labels: a frequency, how many of it, and the seconds in one.
_TIMES: tuple[tuple[Any, int, int], ...] = (
    *((rrule.MINUTELY, count, 60) for count in (1, 5, 15, 30)),
    *((rrule.HOURLY, count, _HOUR) for count in (1, 3, 6, 12)),
    *((rrule.DAILY, count, _DAY) for count in (1, 2, 4, 7, 14)),
    *((rrule.MONTHLY, count, 30 * _DAY) for count in (1, 2, 3, 6)),
    *((rrule.YEARLY, count, 365 * _DAY) for count in (1, 2, 5, 20, 100, 2000)),
)


class Tick(NamedTuple):
    share: float  # of the axis' length, from the left or the bottom
    label: str


class Axis(NamedTuple):
    start: float
    end: float
    ticks: list[Tick]

    def share(self, value: float) -> float:
        """A value beyond the axis is drawn at its end."""
        return min(1, max(0, (value - self.start) / (self.end - self.start)))


def value_axis(highest: float, unit: Unit, *, is_cut: bool = False) -> Axis:
    """From zero to a round value. With `is_cut`, the top label says that some values lie above it."""
    step = _round_step((highest or 1) / 5)
    if unit in ("tokens", "calls", "count"):
        step = max(1, step)
    count = max(1, math.ceil(highest / step))
    ticks = [Tick(index / count, _label(index * step, step, unit)) for index in range(count + 1)]
    if is_cut:
        ticks[-1] = Tick(1, f"≥{ticks[-1].label}")
    return Axis(0, count * step, ticks)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * digit for digit in (1, 2, 5, 10) if power * digit >= least)


def _label(value: float, step: float, unit: Unit) -> str:
    if unit == "ms":
        return f"{value / 1000:,g} s"
    prefix, suffix = "$" if unit == "usd" else "", "%" if unit == "percent" else ""
    for size, letter in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= size and step >= 1000:
            return f"{prefix}{value / size:g}{letter}"
    decimals = max(0, -math.floor(math.log10(step))) if value else 0
    if unit == "usd" and decimals == 1:
        decimals = 2
    return f"{prefix}{value:,.{decimals}f}{suffix}"


def time_axis(start: float, end: float) -> Axis:
    """`start` and `end` are seconds since 1970."""
    frequency, count, seconds = next(each for each in _TIMES if end - start < each[1] * each[2] * _most_labels(each[2]))
    first, last = datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC)
    origin = first.replace(hour=0, minute=0, second=0, microsecond=0)
    if seconds > _DAY:
        origin = origin.replace(month=1, day=1)
    ticks: list[Tick] = []
    for when in rrule.rrule(frequency, origin, interval=count, until=last):
        if when >= first:
            label = _time_label(when, seconds, first.year != last.year, is_first=not ticks)
            ticks.append(Tick((when.timestamp() - start) / (end - start), label))
    return Axis(start, end, ticks)


def _most_labels(seconds: int) -> int:
    return _MOST_DATES if seconds == _DAY else _MOST_DATES - 1


def _time_label(when: datetime, seconds: int, spans_years: bool, *, is_first: bool) -> str:
    day = f"{when.day} {when:%b}"
    if seconds < _DAY and (when.hour or when.minute):
        return f"{day} {when:%H:%M}" if is_first else f"{when:%H:%M}"
    return f"{when:%b %Y}" if seconds > _DAY and spans_years else day


def count_axis(count: int) -> Axis:
    """For runs that no date tells apart."""
    numbers = sorted({1, (count + 1) // 2, count})
    return Axis(0.5, count + 0.5, [Tick((number - 0.5) / count, f"run {number:,}") for number in numbers])


WIDTH, HEIGHT = 1000, 200  # of the drawing's own grid
_BINS = 20


class Mark(NamedTuple):
    """An outlier. Places are shares of the chart's width and height."""

    x: float
    y: float
    text: str
    url: str | None


class Flag(NamedTuple):
    """A lasting change."""

    x: float
    text: str
    is_rise: bool


class Bar(NamedTuple):
    path: str
    text: str


class Chart(Struct, kw_only=True):
    title: str
    x: Axis
    y: Axis
    paths: dict[str, str] = field(default_factory=dict)  # by CSS class
    legend: dict[str, str] = field(default_factory=dict)  # likewise
    bars: list[Bar] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    flags: list[Flag] = field(default_factory=list)
    spread: str = ""  # how many runs lie at each height

    def line(self, xs: Values, ys: Values) -> str:
        columns, rows = self._on_the_grid(xs, ys)
        return (
            "M" + " ".join(f"{x},{y}" for x, y in zip(columns.tolist(), rows.tolist(), strict=True)) if len(xs) else ""
        )

    def dots(self, xs: Values, ys: Values, most: int) -> str:
        """Of dots that would lie close together, one is drawn. So a lone one is never left out."""
        columns, rows = self._on_the_grid(xs, ys)
        kept, closeness = np.arange(len(columns)), 1
        while len(kept) > most:
            cells = columns[kept] // closeness * (HEIGHT + 1) + rows[kept] // closeness
            kept = kept[np.unique(cells, return_index=True)[1]]
            closeness *= 2
        return "".join([f"M{x},{y}h0" for x, y in zip(columns[kept].tolist(), rows[kept].tolist(), strict=True)])

    def bar(self, start: float, end: float, value: float) -> str:
        left, right = WIDTH * self.x.share(start), WIDTH * self.x.share(end)
        gap, top = (right - left) * 0.12, HEIGHT * (1 - self.y.share(value))
        return f"M{left + gap:.1f},{HEIGHT}V{top:.1f}H{right - gap:.1f}V{HEIGHT}z"

    def histogram(self, values: Values) -> str:
        """On a grid of 100 by 20, lying on its side."""
        bins = np.minimum(values / self.y.end * _BINS, _BINS - 1).astype(int)
        counts = np.bincount(bins, minlength=_BINS)[::-1]
        lengths = np.ceil(100 * counts / counts.max()).astype(int).tolist()
        return "".join([f"M0,{row}.5h{length}" for row, length in enumerate(lengths) if length])

    def _on_the_grid(self, xs: Values, ys: Values) -> tuple[np.ndarray, np.ndarray]:
        columns = (xs - self.x.start) / (self.x.end - self.x.start) * WIDTH
        rows = HEIGHT - np.minimum(ys / self.y.end, 1) * HEIGHT
        return np.rint(columns).astype(int), np.rint(rows).astype(int)
