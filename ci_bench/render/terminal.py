"""A Report, or the runs of `measure`, for the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from ci_bench.model.report import Report, RunReport
from ci_bench.model.run import Run
from ci_bench.render import figures, remarks, story, tables
from ci_bench.render.console import table
from ci_bench.render.remarks import Remark
from ci_bench.text.escape import clean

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
            yield _verdict(run.status, f"{remarks.name_of(run)}: {run.verdict}")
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
        rows.append(
            [Text(cell, colour) for cell in tables.metric_row(metric, result, report.baseline.min_runs, _MARKS)]
        )
    yield from (remarks.headline(report), "")
    if narrow:  # with a column for each metric, the table fits in 80 characters
        titles, *turned_rows = zip(tables.COLUMNS, *rows, strict=True)
        yield table(list(map(str, titles)), turned_rows)
    else:
        yield table(tables.COLUMNS, rows, left=(0, 5))
    yield Text(remarks.footer(report), "dim")

    below_the_table = why + remarks.notes(report)
    if below_the_table:
        yield ""
        yield from map(_remark, below_the_table)


def _suite_parts(report: Report) -> Iterator[RenderableType]:
    if report.suite:
        yield table(tables.SUITE_COLUMNS, (tables.suite_row(result, _MARKS) for result in report.suite), left=(0, 6))
        yield from (_remark(remark) for result in report.suite for remark in remarks.why(result))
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
