"""Chart geometry and axes. Lines are SVG paths that stretch to any width; labels and links are HTML of fixed size."""

import math
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
from dateutil import rrule
from msgspec import Struct, field

from ci_bench.check.scores import FloatArray
from ci_bench.core.run import Unit

_WIDTH, _HEIGHT = 1000, 200  # the SVG's viewBox
_HISTOGRAM_BINS = 20
_HOUR, _DAY = 3600, 86_400
_MAX_DAY_LABELS, _MAX_OTHER_LABELS = 5, 4  # as many as fit side by side on a phone
# The possible steps between labels, shortest first: rrule's frequency, the interval, and the seconds in one unit.
_TIME_STEPS: tuple[tuple[Any, int, int], ...] = (
    *((rrule.MINUTELY, count, 60) for count in (1, 5, 15, 30)),
    *((rrule.HOURLY, count, _HOUR) for count in (1, 3, 6, 12)),
    *((rrule.DAILY, count, _DAY) for count in (1, 2, 4, 7, 14)),
    *((rrule.MONTHLY, count, 30 * _DAY) for count in (1, 2, 3, 6)),
    *((rrule.YEARLY, count, 365 * _DAY) for count in (1, 2, 5, 20, 100, 2000)),
)


class Tick(NamedTuple):
    share: float  # from 0 at the left or bottom to 1
    label: str


class Axis(NamedTuple):
    start: float
    end: float
    ticks: list[Tick]

    def share(self, value: float) -> float:
        """Returns where the value lies, from 0 to 1. A value beyond the axis is drawn at its end."""
        return min(1, max(0, (value - self.start) / (self.end - self.start)))


class OutlierMark(NamedTuple):
    """`x` and `y` are from 0 to 1."""

    x: float
    y: float
    above: float  # for a value beyond the axis, its height in the logarithmic band on top, from 0 to 1
    text: str
    url: str | None


class ChangeFlag(NamedTuple):
    x: float
    text: str
    is_increase: bool


class Bar(NamedTuple):
    path: str
    text: str


class Chart(Struct, kw_only=True):
    title: str
    x: Axis
    y: Axis
    paths: dict[str, str] = field(default_factory=dict)  # by CSS class
    legend: dict[str, str] = field(default_factory=dict)  # by CSS class
    bars: list[Bar] = field(default_factory=list)
    marks: list[OutlierMark] = field(default_factory=list)
    flags: list[ChangeFlag] = field(default_factory=list)
    peak: str = ""  # the label of the band above the axis, if there are marks in it
    spread: str = ""  # the path of a histogram beside the chart

    def line_path(self, xs: FloatArray, ys: FloatArray) -> str:
        if not len(xs):
            return ""
        columns, rows = self._to_grid(xs, ys)
        return "M" + " ".join(f"{x},{y}" for x, y in zip(columns.tolist(), rows.tolist(), strict=True))

    def dots_path(self, xs: FloatArray, ys: FloatArray, max_dots: int) -> str:
        """If there are too many, dots that lie close together are drawn as one. A lone dot is never dropped."""
        columns, rows = self._to_grid(xs, ys)
        kept, cell_size = np.arange(len(columns)), 1
        while len(kept) > max_dots:
            cells = columns[kept] // cell_size * (_HEIGHT + 1) + rows[kept] // cell_size
            kept = kept[np.unique(cells, return_index=True)[1]]
            cell_size *= 2
        return "".join([f"M{x},{y}h0" for x, y in zip(columns[kept].tolist(), rows[kept].tolist(), strict=True)])

    def bar_path(self, start: float, end: float, value: float) -> str:
        left, right = _WIDTH * self.x.share(start), _WIDTH * self.x.share(end)
        gap, top = (right - left) * 0.12, _HEIGHT * (1 - self.y.share(value))
        return f"M{left + gap:.1f},{_HEIGHT}V{top:.1f}H{right - gap:.1f}V{_HEIGHT}z"

    def histogram_path(self, values: FloatArray) -> str:
        """Draws horizontal bars, on a grid of 100 by 20."""
        bins = np.minimum(values / self.y.end * _HISTOGRAM_BINS, _HISTOGRAM_BINS - 1).astype(int)
        counts = np.bincount(bins, minlength=_HISTOGRAM_BINS)[::-1]
        lengths = np.ceil(100 * counts / counts.max()).astype(int).tolist()
        return "".join([f"M0,{row}.5h{length}" for row, length in enumerate(lengths) if length])

    def _to_grid(self, xs: FloatArray, ys: FloatArray) -> tuple[np.ndarray, np.ndarray]:
        columns = (xs - self.x.start) / (self.x.end - self.x.start) * _WIDTH
        rows = _HEIGHT - np.minimum(ys / self.y.end, 1) * _HEIGHT
        return np.rint(columns).astype(int), np.rint(rows).astype(int)


def value_axis(highest: float, unit: Unit, *, is_clipped: bool = False) -> Axis:
    """Returns an axis from zero to a round value. With `is_clipped`, the top label says that values lie above it."""
    step = _round_step((highest or 1) / 5)
    if unit in ("tokens", "calls", "count"):
        step = max(1, step)
    count = max(1, math.ceil(highest / step))
    ticks = [Tick(index / count, _tick_label(index * step, step, unit)) for index in range(count + 1)]
    if is_clipped:
        ticks[-1] = Tick(1, f"≥{ticks[-1].label}")
    return Axis(0, count * step, ticks)


def _round_step(min_step: float) -> float:
    power = 10.0 ** math.floor(math.log10(min_step))
    return next(power * digit for digit in (1, 2, 5, 10) if power * digit >= min_step)


def value_label(value: float, unit: Unit) -> str:
    """Gives three significant digits, in the style of the axis."""
    rounded = float(f"{value:.3g}")
    return _tick_label(rounded, rounded / 100, unit)


def _tick_label(value: float, step: float, unit: Unit) -> str:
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
    frequency, count, seconds = next(
        (frequency, count, seconds)
        for frequency, count, seconds in _TIME_STEPS
        if end - start < count * seconds * (_MAX_DAY_LABELS if seconds == _DAY else _MAX_OTHER_LABELS)
    )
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


def _time_label(when: datetime, seconds: int, spans_years: bool, *, is_first: bool) -> str:
    day = f"{when.day} {when:%b}"
    if seconds < _DAY and (when.hour or when.minute):
        return f"{day} {when:%H:%M}" if is_first else f"{when:%H:%M}"
    return f"{when:%b %Y}" if seconds > _DAY and spans_years else day


def count_axis(count: int) -> Axis:
    """Numbers the runs, for when their dates are missing or too close together."""
    numbers = sorted({1, (count + 1) // 2, count})
    return Axis(0.5, count + 0.5, [Tick((number - 0.5) / count, f"run {number:,}") for number in numbers])
