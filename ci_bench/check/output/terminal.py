"""A Report, or the runs of `measure`, for the terminal.

The cells of a report's tables. They hold figures and our own words only, so none needs escaping.
"""

from collections.abc import Iterator, Mapping

from rich.console import RenderableType
from rich.text import Text

from ci_bench.check.output import story
from ci_bench.check.output.story import Remark, footer, headline, name_of, notes, why
from ci_bench.check.report import MetricResult, Report, RunReport, SuiteResult
from ci_bench.core import figures
from ci_bench.core.console import table
from ci_bench.core.run import Run
from ci_bench.core.text import clean

COLUMNS = ("Metric", "Session value", "Population mean", "Percentile", "z-score", "Label", "Median", "p90", "Limit")
SUITE_COLUMNS = ("Suite metric", "Change", "95% interval", "Rank z", "Runs", "Baseline", "Result")
ICONS = {"fail": "❌", "warn": "⚠️", "pass": "✅", "learning": "⏳"}
_LABELS_BY_REASON = {
    "cap": "over the cap",
    "accepted": "outlier, accepted",
    "high": "running high",
    "low": "unusually low",
}


def metric_row(metric: str, result: MetricResult, min_runs: int, marks: Mapping[str, str] = ICONS) -> list[str]:
    return [
        figures.title(metric),
        ("≥ " if result.is_partial else _arrow(result)) + figures.figure(metric, result.value, "unknown"),
        figures.figure(metric, result.mean),
        figures.percentile(result.percentile),
        figures.z_score(result.z),
        _marked(label(result, min_runs), result.status, marks),
        figures.figure(metric, result.median),
        figures.figure(metric, result.p90),
        figures.figure(metric, result.limit),
    ]


def label(result: MetricResult, min_runs: int) -> str:
    if result.reason == "learning":
        return f"learning, {result.n} of {min_runs}"
    return _LABELS_BY_REASON.get(result.reason or "") or result.label or "not recorded"


def _arrow(result: MetricResult) -> str:
    """Against the median, as the headline's "usual" is."""
    if result.value is None or result.median is None or result.value == result.median:
        return ""
    return "▲ " if result.value > result.median else "▼ "


def suite_row(result: SuiteResult, marks: Mapping[str, str] = ICONS) -> list[str]:
    return [
        figures.ratio_noun(result.metric).capitalize(),
        "—" if result.ratio is None else figures.change(result.ratio),
        " to ".join(map(figures.change, result.interval or ())) or "—",
        figures.z_score(result.z),
        f"{result.runs:,} paired" if result.paired else f"{result.runs:,}",
        f"{result.n:,}",
        _marked(_suite_label(result), result.status, marks),
    ]


def _suite_label(result: SuiteResult) -> str:
    if result.accepted:
        return "accepted"
    if result.rose:
        return "rose"
    if result.ratio:
        return "no clear rise"
    return "too few runs"


def _marked(text: str, status: str, marks: Mapping[str, str]) -> str:
    return f"{marks[status]} {text}" if status in ("fail", "warn") else text


WIDE_TABLE = 115  # characters
_COLOURS = {"fail": "red", "warn": "yellow", "pass": "green", "learning": "blue"}
_MARKS = {"fail": "✗", "warn": "!"}
_MEASURED = ("cost_usd", "total_tokens", "model_calls", "tool_calls", "subagents", "complexity")


def report_parts(report: Report, how_to_accept: str | None = None, *, narrow: bool = False) -> Iterator[RenderableType]:
    setup = story.about_the_setup(report) + story.aside(report)
    if len(report.runs) == 1 and not report.suite:
        [run] = report.runs
        yield _verdict(report.status, report.verdict)
        yield from map(_remark, setup)
        yield from _run_parts(run, story.about_the_work(run), narrow)
    else:
        for run in report.runs:
            yield _verdict(run.status, f"{name_of(run)}: {run.verdict}")
            yield from _run_parts(run, story.loop_and_causes(run), narrow)
            yield ""
        yield from _suite_parts(report)
        yield _verdict(report.status, report.verdict)
        yield from map(_remark, setup)
    yield from filter(None, [story.spent_so_far(report)])
    yield from map(_remark, story.closing(report, how_to_accept))


def _run_parts(report: RunReport, why: list[Remark], narrow: bool) -> Iterator[RenderableType]:
    rows = []
    for metric, result in report.metrics.items():
        colour = _COLOURS[result.status] if result.status in _MARKS else ""
        rows.append([Text(cell, colour) for cell in metric_row(metric, result, report.baseline.min_runs, _MARKS)])
    yield from (headline(report), "")
    if narrow:  # with a column for each metric, the table fits in 80 characters
        titles, *turned_rows = zip(COLUMNS, *rows, strict=True)
        yield table(list(map(str, titles)), turned_rows)
    else:
        yield table(COLUMNS, rows, left=(0, 5))
    yield Text(footer(report), "dim")

    below_the_table = why + notes(report)
    if below_the_table:
        yield ""
        yield from map(_remark, below_the_table)


def _suite_parts(report: Report) -> Iterator[RenderableType]:
    if report.suite:
        yield table(SUITE_COLUMNS, (suite_row(result, _MARKS) for result in report.suite), left=(0, 6))
        yield from (_remark(remark) for result in report.suite for remark in why(result))
        yield ""


def runs_table(runs: list[Run]) -> RenderableType:
    rows = []
    for run in runs:
        cells = (figures.figure(metric, run.value(metric), "unknown") for metric in _MEASURED)
        rows.append(
            [
                clean(run.id, 40),
                clean(run.model or "—", 40),
                "stopped" if run.stopped_by else run.outcome or "—",
                *cells,
            ]
        )
    return table(["Run", "Model", "Outcome", *map(figures.title, _MEASURED)], rows, left=(0, 1, 2))


def _verdict(status: str, verdict: str) -> Text:
    return Text.assemble((status.upper(), f"bold {_COLOURS[status]}"), "  ", (verdict, "bold"))


def _remark(remark: Remark) -> Text:
    return Text.assemble((remark.lead, "bold"), " ", remark.text)
