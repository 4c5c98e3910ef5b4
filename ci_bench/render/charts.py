"""Recent runs, this one and the limit, as a sparkline and in Mermaid. Both hold numbers and our own words only."""

from ci_bench import units
from ci_bench.model.metrics import METRICS
from ci_bench.report import RunReport

_BARS = "▁▂▃▄▅▆▇█"


def _series(report: RunReport) -> tuple[str, list[float], float, float | None] | None:
    if report.trend is None or len(report.trend.values) < 2:
        return None
    result = report.metrics[report.trend.metric]
    return report.trend.metric, report.trend.values, result.value or 0, result.limit


def sparkline(report: RunReport) -> str | None:
    if not (series := _series(report)):
        return None
    metric, earlier, value, limit = series
    top = max(*earlier, value, limit or 0) or 1

    def bar(height: float) -> str:
        return _BARS[round(height / top * (len(_BARS) - 1))]

    line = f"{units.title(metric)}, last {len(earlier)} runs `{''.join(map(bar, earlier))}` · this run "
    line += f"`{bar(value)}` {units.figure(metric, value)}"
    return line if limit is None else f"{line} · limit `{bar(limit)}` {units.figure(metric, limit)}"


def mermaid(report: RunReport) -> str | None:
    if not (series := _series(report)):
        return None
    metric, earlier, value, limit = series

    def numbers(values: list[float]) -> str:
        return ", ".join(f"{each:.6f}".rstrip("0").rstrip(".") for each in values)  # Mermaid reads no exponents

    top = max(*earlier, value, limit or 0, 0.0001) * 1.1
    colour = {"fail": "#cf222e", "warn": "#bf8700"}.get(report.status, "#1a7f37")
    title = f"{units.title(metric)} of recent runs" + ("" if limit is None else " (the line is the limit)")
    lines = [
        "---",
        "config:",
        "  xyChart: {width: 800, height: 260}",
        f'  themeVariables: {{xyChart: {{plotColorPalette: "{colour}, #8c959f, #cf222e"}}}}',
        "---",
        "xychart-beta",
        f'  title "{title}"',
        '  x-axis "runs ago" [' + ", ".join([*(f'"{ago}"' for ago in range(len(earlier), 0, -1)), '"now"']) + "]",
        f'  y-axis "{"USD" if METRICS[metric].unit == "usd" else units.noun(metric)}" 0 --> {numbers([top])}',
        f"  bar [{numbers([*earlier, value])}]",
        f"  bar [{numbers([*earlier, 0])}]",  # covers all but this run in grey
        *([] if limit is None else [f"  line [{numbers([limit] * (len(earlier) + 1))}]"]),
    ]
    return "\n".join(["```mermaid", *lines, "```"])
