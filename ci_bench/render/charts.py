"""Recent runs, this one and the limit, as a sparkline and in Mermaid. Both hold numbers and our own words only."""

from typing import NamedTuple

from ci_bench.model.metrics import METRICS
from ci_bench.model.report import RunReport
from ci_bench.render import figures

_BARS = "▁▂▃▄▅▆▇█"
_GREEN, _AMBER, _RED, _GREY = "#1a7f37", "#bf8700", "#cf222e", "#8c959f"


class _Charted(NamedTuple):
    metric: str
    earlier: list[float]
    value: float
    limit: float | None


def _charted(report: RunReport) -> _Charted | None:
    if report.trend is None or len(report.trend.values) < 2:
        return None
    result = report.metrics[report.trend.metric]
    return _Charted(report.trend.metric, report.trend.values, result.value or 0, result.limit)


def sparkline(report: RunReport) -> str | None:
    charted = _charted(report)
    if charted is None:
        return None
    metric, earlier, value, limit = charted
    top = max(*earlier, value, limit or 0) or 1

    def bar(height: float) -> str:
        return _BARS[round(height / top * (len(_BARS) - 1))]

    parts = [
        f"{figures.title(metric)}, last {len(earlier)} runs `{''.join(map(bar, earlier))}`",
        f"this run `{bar(value)}` {figures.figure(metric, value)}",
    ]
    if limit is not None:
        parts.append(f"limit `{bar(limit)}` {figures.figure(metric, limit)}")
    return " · ".join(parts)


def mermaid(report: RunReport) -> str | None:
    charted = _charted(report)
    if charted is None:
        return None
    metric, earlier, value, limit = charted
    top = max(*earlier, value, limit or 0, 0.0001) * 1.1
    colour = {"fail": _RED, "warn": _AMBER}.get(report.status, _GREEN)
    unit = "USD" if METRICS[metric].unit == "usd" else figures.noun(metric)
    runs_ago = ", ".join(f'"{ago}"' for ago in [*range(len(earlier), 0, -1), "now"])
    title = f"{figures.title(metric)} of recent runs"
    plots = [
        f"  bar [{_numbers([*earlier, value])}]",
        f"  bar [{_numbers([*earlier, 0])}]",  # covers all but this run in grey
    ]
    if limit is not None:
        title += " (the line is the limit)"
        plots.append(f"  line [{_numbers([limit] * (len(earlier) + 1))}]")
    lines = [
        "---",
        "config:",
        "  xyChart: {width: 800, height: 260}",
        f'  themeVariables: {{xyChart: {{plotColorPalette: "{colour}, {_GREY}, {_RED}"}}}}',
        "---",
        "xychart-beta",
        f'  title "{title}"',
        f'  x-axis "runs ago" [{runs_ago}]',
        f'  y-axis "{unit}" 0 --> {_numbers([top])}',
        *plots,
    ]
    return "\n".join(["```mermaid", *lines, "```"])


def _numbers(values: list[float]) -> str:
    """Mermaid reads no exponents."""
    return ", ".join(f"{each:.6f}".rstrip("0").rstrip(".") for each in values)
