"""Renders a Report, or the runs of `measure`, for the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from ci_bench.check.output import wording
from ci_bench.check.output.wording import COLUMNS, SUITE_COLUMNS, Remark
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
    verdict = [verdict_text(report.status, report.verdict)]
    verdict += map(remark_text, wording.setup_remarks(report) + wording.background_remarks(report))
    if len(report.runs) == 1 and not report.suite:
        [run] = report.runs
        yield from verdict
        yield from _render_run(run, wording.single_run_remarks(run), narrow)
    else:
        for run in report.runs:
            yield verdict_text(run.status, f"{wording.run_name(run)}: {run.verdict}")
            yield from _render_run(run, wording.run_details(run), narrow)
            yield ""
        if report.suite:
            yield table(SUITE_COLUMNS, (wording.suite_row(result, _ICONS) for result in report.suite), left=(0, 6))
            yield from (remark_text(remark) for result in report.suite for remark in wording.explain_cost(result))
            yield ""
        yield from verdict
    if total := wording.pull_request_total(report):
        yield total
    yield from map(remark_text, wording.closing_remarks(report, how_to_accept))


def _render_run(report: RunReport, remarks: list[Remark], narrow: bool) -> Iterator[RenderableType]:
    rows = []
    for metric, result in report.metrics.items():
        colour = _COLOURS[result.status] if result.status in _ICONS else ""
        rows.append(
            [Text(cell, colour) for cell in wording.metric_row(metric, result, report.baseline.min_runs, _ICONS)]
        )
    yield from (wording.headline(report), "")
    if narrow:  # with a column for each metric, the table fits in 80 characters
        titles, *transposed = zip(COLUMNS, *rows, strict=True)
        yield table(list(map(str, titles)), transposed)
    else:
        yield table(COLUMNS, rows, left=(0, 5))
    yield Text(wording.footer(report), "dim")
    if remarks or report.notes:
        yield ""
        yield from map(remark_text, remarks + wording.note_remarks(report.notes))


def runs_table(runs: list[Run]) -> RenderableType:
    rows = []
    for run in runs:
        outcome = "stopped" if run.stopped_by else run.outcome or "—"
        cells = {metric: figures.format_value(metric, run.value(metric), "unknown") for metric in _MEASURE_COLUMNS}
        if run.is_lower_bound and run.value("cost_usd"):
            cells["cost_usd"] = f"at least {cells['cost_usd']}"
        rows.append([clean(run.id, 40), clean(run.model or "—", 40), outcome, *cells.values()])
    return table(["Run", "Model", "Outcome", *map(figures.title, _MEASURE_COLUMNS)], rows, left=(0, 1, 2))


def verdict_text(status: str, verdict: str) -> Text:
    return Text.assemble((status.upper(), f"bold {_COLOURS[status]}"), "  ", (verdict, "bold"))


def remark_text(remark: Remark) -> Text:
    return Text.assemble((remark.lead, "bold"), " ", remark.text)
