"""An estimate for the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType

from ci_bench.model.estimate import Estimate, SeriesEstimate
from ci_bench.render import figures
from ci_bench.render.console import table
from ci_bench.text.escape import clean

_COLUMNS = ("Series", "Runs a month", "A month now", "After", "Change")


def estimate_parts(estimate: Estimate) -> Iterator[RenderableType]:
    rows = [_row(each, estimate) for each in estimate.series]
    if len(rows) > 1:
        rows.append(["Total", "", *_amounts(estimate.usd_per_month, estimate.new_usd_per_month)])
    yield table(_COLUMNS, rows)
    yield ""
    yield from (each.text for each in estimate.series if each.text)
    yield from (f"Note: {note}" for note in estimate.notes)


def _row(series: SeriesEstimate, estimate: Estimate) -> list[str]:
    name = series.series
    if series.repository and len({each.repository for each in estimate.series}) > 1:
        name += f" in {series.repository}"
    return [clean(name), f"{series.runs_per_month:,.0f}", *_amounts(series.usd_per_month, series.new_usd_per_month)]


def _amounts(now: float | None, after: float | None) -> list[str]:
    amounts = ["unknown" if usd is None else f"${usd:,.2f}" for usd in (now, after)]
    return [*amounts, figures.change(after / now) if now and after is not None else "—"]
