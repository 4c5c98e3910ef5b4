"""Renders a Report, or the runs of `measure`, for the terminal."""

from collections.abc import Iterable, Iterator

from rich.console import RenderableType
from rich.text import Text

from ci_bench.check.output import tables, wording
from ci_bench.check.output.message import WHAT_TO_DO, Message
from ci_bench.check.output.run_wording import describe_run
from ci_bench.check.output.tables import COLUMNS, SUITE_COLUMNS
from ci_bench.check.report import Report, RunReport
from ci_bench.core import figures
from ci_bench.core.console import table
from ci_bench.core.run import Run
from ci_bench.core.text import clean

TABLE_WIDTH = 115  # the characters that the metrics' table needs, unless it is transposed
_COLOURS = {"fail": "red", "warn": "yellow", "pass": "green", "learning": "blue"}
_ICONS = {"fail": "✗", "warn": "!"}
_MEASURE_COLUMNS = ("cost_usd", "total_tokens", "model_calls", "tool_calls", "subagents", "complexity")


def render_report(
    report: Report, how_to_accept: str | None = None, *, narrow: bool = False
) -> Iterator[RenderableType]:
    if len(report.runs) == 1:
        grids = list(_statistics(report.runs[0], narrow))
    else:  # the verdict comes last, so that it stays on the screen
        grids = []
        for run in report.runs:
            yield from render_message(describe_run(run), _statistics(run, narrow))
            yield ""
    if report.suite:
        rows = (tables.suite_row(result, _ICONS) for result in report.suite)
        grids.append(table(SUITE_COLUMNS, rows, left=(0, 6)))
    yield from render_message(wording.describe_report(report, how_to_accept), grids)


def render_message(message: Message, tables_and_charts: Iterable[RenderableType]) -> Iterator[RenderableType]:
    status = (message.status.upper(), f"bold {_COLOURS[message.status]}")
    yield Text.assemble(status, "  ", (message.title, "bold"))
    yield from filter(None, (message.happened, message.cost))
    if message.to_do:
        yield Text.assemble((WHAT_TO_DO, "bold"), " ", message.to_do)
    for block in (list(tables_and_charts), [f"- {line}" for line in message.details]):
        if block:
            yield from ("", *block)


def _statistics(report: RunReport, narrow: bool) -> Iterator[RenderableType]:
    rows = []
    for metric, result in report.metrics.items():
        colour = _COLOURS[result.status] if result.status in _ICONS else ""
        cells = tables.metric_row(metric, result, report.baseline.min_runs, _ICONS)
        rows.append([Text(cell, colour) for cell in cells])
    if narrow:  # with a column for each metric, the table fits in 80 characters
        titles, *transposed = zip(COLUMNS, *rows, strict=True)
        yield table(list(map(str, titles)), transposed)
    else:
        yield table(COLUMNS, rows, left=(0, 5))
    yield Text(tables.footer(report), "dim")


def runs_table(runs: list[Run]) -> RenderableType:
    rows = []
    for run in runs:
        outcome = "stopped" if run.stopped_by else run.outcome or "—"
        cells = {metric: figures.format_value(metric, run.value(metric), "unknown") for metric in _MEASURE_COLUMNS}
        if run.is_lower_bound and run.value("cost_usd"):
            cells["cost_usd"] = f"at least {cells['cost_usd']}"
        rows.append([clean(run.id, 40), clean(run.model or "—", 40), outcome, *cells.values()])
    return table(["Run", "Model", "Outcome", *map(figures.title, _MEASURE_COLUMNS)], rows, left=(0, 1, 2))
