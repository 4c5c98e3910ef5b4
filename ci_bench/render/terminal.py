"""A Report for the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from ci_bench import units
from ci_bench.escape import clean
from ci_bench.render import wording
from ci_bench.render.console import table
from ci_bench.render.wording import Remark
from ci_bench.report import Report, RunReport
from ci_bench.run import Run

WIDE_TABLE = 115  # characters
_STYLES = {"fail": "red", "warn": "yellow", "pass": "green", "learning": "blue"}
_MARKS = {"fail": "✗", "warn": "!"}


def report_parts(report: Report, how_to_accept: str | None = None, *, narrow: bool = False) -> Iterator[RenderableType]:
    several = len(report.runs) > 1 or bool(report.suite)
    for run in report.runs:
        yield _verdict(run.status, f"{wording.name_of(run)}: {run.verdict}" if several else run.verdict)
        yield from _block(run, narrow)
        if several:
            yield ""
    if report.suite:
        yield table(wording.SUITE_COLUMNS, (wording.suite_row(result, _MARKS) for result in report.suite), left=(0, 6))
        yield from (_remark(remark) for result in report.suite for remark in wording.why(result))
        yield ""
    if several:
        yield _verdict(report.status, report.verdict)
    step = wording.next_step(report, how_to_accept)
    yield from map(_remark, [*([step] if step else []), *(Remark("Note:", note) for note in report.notes)])


def _block(report: RunReport, narrow: bool) -> Iterator[RenderableType]:
    rows = (
        [
            Text(cell, _STYLES[result.status]) if result.status in _MARKS else cell
            for cell in wording.row(metric, result, report.baseline.min_runs, _MARKS)
        ]
        for metric, result in report.metrics.items()
    )
    yield from (wording.headline(report), "")
    if narrow:  # a column for each metric fits in 80 characters
        titles, *turned = zip(wording.COLUMNS, *rows, strict=True)
        yield table(list(map(str, titles)), turned)
    else:
        yield table(wording.COLUMNS, rows, left=(0, 5))
    yield Text(wording.footer(report), "dim")
    if remarks := [*wording.why(report), *wording.context(report)]:
        yield ""
        yield from map(_remark, remarks)


def runs_table(runs: list[Run]) -> RenderableType:
    metrics = ("cost_usd", "total_tokens", "model_calls", "tool_calls", "subagents", "complexity")
    rows = []
    for run in runs:
        figures = (units.figure(metric, run.value(metric), "unknown") for metric in metrics)
        rows.append([clean(run.id, 40), clean(run.model or "—", 40), run.outcome or "—", *figures])
    return table(["Run", "Model", "Outcome", *map(units.title, metrics)], rows, left=(0, 1, 2))


def _verdict(status: str, verdict: str) -> Text:
    return Text.assemble((status.upper(), f"bold {_STYLES[status]}"), "  ", (verdict, "bold"))


def _remark(remark: Remark) -> Text:
    return Text.assemble((remark.lead, "bold"), " ", remark.text)
