"""The job summary and the pull-request comment."""

from collections.abc import Callable, Iterable, Sequence

from ci_bench.model.report import Report, RunReport
from ci_bench.model.result import GRAVEST_FIRST
from ci_bench.render import charts, remarks, tables
from ci_bench.render.remarks import Remark
from ci_bench.render.tables import ICONS
from ci_bench.text.escape import code
from ci_bench.text.phrases import counted

Chart = Callable[[RunReport], str | None]
SUMMARY_BYTES = 1_000_000
COMMENT_BYTES = 60_000  # GitHub takes 65,536, of which the hidden marker needs some
_SPARE_BYTES = 300  # for the folding, and for the line that says what was left out
_RUNS_WITH_A_FULL_CHART = 3
_SUITE_ROWS, _EXPLAINED_SUITE_ROWS = 60, 12
_TEXT_COLUMNS = ("Metric", "Suite metric", "Label", "Result")


def summary(report: Report, how_to_accept: str | None = None) -> str:
    return _in_full(report, how_to_accept, SUMMARY_BYTES, charts.mermaid)


def comment(report: Report, how_to_accept: str | None = None, *, resolved: bool = False) -> str:
    """A run that needs no attention takes one line, with the rest folded."""
    if report.status in ("fail", "warn"):
        return _in_full(report, how_to_accept, COMMENT_BYTES, charts.sparkline)
    verdict = f"{ICONS[report.status]} **{report.verdict}**"
    if resolved:
        verdict += " (resolved)"
    first = report.runs[0]
    subject = remarks.headline(first) if len(report.runs) == 1 else code(first.run.series or "")
    opening = _paragraphs([f"{verdict} · {subject}", *_with_bold_leads(remarks.notes(report))])
    details = _details(report, [], COMMENT_BYTES - _size(opening), charts.sparkline)
    return f"{opening}\n\n{_folded(details)}\n"


def error(message: str) -> str:
    return f"### ❌ ci-bench could not judge this run\n\n{code(message, 2000)}\n"


def withdrawn(series: str) -> str:
    """The comment of a job that could not judge. The cause stays in the log, since it may name a path or a server."""
    return error(f"See the log of {series}.")


def _in_full(report: Report, how_to_accept: str | None, most_bytes: int, chart: Chart) -> str:
    opening, first = f"### {ICONS[report.status]} {report.verdict}", report.runs[0]
    if len(report.runs) == 1:
        opening += f"\n{remarks.headline(first)}"
    elif first.run.series:
        opening += f"\nSeries {code(first.run.series)}."
    closing = remarks.next_step(report, how_to_accept) + remarks.notes(report)
    return f"{opening}\n\n{_details(report, closing, most_bytes - _size(opening), chart)}\n"


def _details(report: Report, closing: list[Remark], most_bytes: int, chart: Chart) -> str:
    parts = _suite_parts(report)
    if len(report.runs) == 1:
        return _paragraphs([*parts, _run_details(report.runs[0], closing, chart)])

    parts += _with_bold_leads(closing)
    room = most_bytes - _size(_paragraphs(parts)) - _SPARE_BYTES
    for index, run in enumerate(sorted(report.runs, key=lambda run: GRAVEST_FIRST.index(run.status))):
        section = _run_section(run, chart if index < _RUNS_WITH_A_FULL_CHART else charts.sparkline)
        room -= _size(f"\n\n{section}")
        if room < 0:
            parts.append(f"Not shown, for lack of room: {counted(len(report.runs) - index, 'more run')}.")
            break
        parts.append(section)
    return _paragraphs(parts)


def _suite_parts(report: Report) -> list[str]:
    if not report.suite:
        return []
    reasons = [remark for result in report.suite[:_EXPLAINED_SUITE_ROWS] for remark in remarks.why(result)]
    return [_table(tables.SUITE_COLUMNS, map(tables.suite_row, report.suite[:_SUITE_ROWS])), *_with_bold_leads(reasons)]


def _run_section(run: RunReport, chart: Chart) -> str:
    """One of several runs."""
    heading = f"#### {ICONS[run.status]} {remarks.name_of(run)}: {run.verdict}\n{remarks.headline(run)}"
    details = _run_details(run, [], chart)
    return _paragraphs([heading, details if run.status in ("fail", "warn") else _folded(details)])


def _run_details(run: RunReport, closing: list[Remark], chart: Chart) -> str:
    rows = [tables.metric_row(metric, result, run.baseline.min_runs) for metric, result in run.metrics.items()]
    return _paragraphs(
        [
            _table(tables.COLUMNS, rows) if rows else None,
            *_with_bold_leads([*remarks.why(run), *remarks.background(run), *closing]),
            chart(run),
            f"<sub>{remarks.footer(run)}</sub>",
        ]
    )


def _folded(text: str) -> str:
    return f"<details><summary>Details</summary>\n\n{text}\n\n</details>"


def _with_bold_leads(lines: list[Remark]) -> list[str]:
    return [f"**{remark.lead}** {remark.text}" for remark in lines]


def _table(columns: Sequence[str], rows: Iterable[list[str]]) -> str:
    alignments = "|".join("---" if name in _TEXT_COLUMNS else "--:" for name in columns)
    return "\n".join([f"| {' | '.join(columns)} |", f"|{alignments}|", *(f"| {' | '.join(row)} |" for row in rows)])


def _paragraphs(parts: Iterable[str | None]) -> str:
    return "\n\n".join(filter(None, parts))


def _size(text: str) -> int:
    return len(text.encode())
