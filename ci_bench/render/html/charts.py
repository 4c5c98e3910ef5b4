"""A chart as SVG paths, which stretch to any width, and as labels and links, which are HTML and keep their size."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from ci_bench.judging.scales import Values
from ci_bench.render.html.axes import Axis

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
