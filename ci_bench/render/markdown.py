"""The job summary and the pull-request comment."""

from collections.abc import Iterable, Sequence

from ci_bench.escape import code
from ci_bench.phrases import counted
from ci_bench.render import charts, wording
from ci_bench.render.wording import ICONS, Remark
from ci_bench.report import SEVERITY, Report, RunReport

SUMMARY_BYTES = 1_000_000
COMMENT_BYTES = 60_000  # GitHub takes 65,536, of which the hidden marker needs some
_CHARTED_RUNS = 3
_SUITE_ROWS, _EXPLAINED_SUITE_ROWS = 60, 12


def summary(report: Report, how_to_accept: str | None = None) -> str:
    return _document(report, how_to_accept, SUMMARY_BYTES, mermaid=True)


def comment(report: Report, how_to_accept: str | None = None, *, resolved: bool = False) -> str:
    """A run that needs no attention takes one line, with the rest folded."""
    if report.status in ("fail", "warn"):
        return _document(report, how_to_accept, COMMENT_BYTES, mermaid=False)
    first = report.runs[0]
    about = wording.headline(first) if len(report.runs) == 1 else code(first.run.series or "")
    line = f"{ICONS[report.status]} **{report.verdict}**{' (resolved)' if resolved else ''} · {about}"
    opening = _paragraphs([line, *_remarks(_notes(report))])
    details = _details(report, None, COMMENT_BYTES - len(opening.encode()) - 100, mermaid=False, with_notes=False)
    return f"{opening}\n\n{_folded(details)}\n"


def error(message: str) -> str:
    return f"### ❌ ci-bench could not judge this run\n\n{code(message, 2000)}\n"


def withdrawn(series: str) -> str:
    """The comment of a job that could not judge. The cause stays in the log, since it may name a path or a server."""
    return error(f"See the log of {series}.")


def _document(report: Report, how_to_accept: str | None, budget: int, mermaid: bool) -> str:
    first = report.runs[0]
    about = (
        wording.headline(first) if len(report.runs) == 1 else first.run.series and f"Series {code(first.run.series)}."
    )
    opening = f"### {ICONS[report.status]} {report.verdict}\n{about or ''}".rstrip()
    return f"{opening}\n\n{_details(report, how_to_accept, budget - len(opening.encode()) - 10, mermaid)}\n"


def _details(report: Report, how_to_accept: str | None, budget: int, mermaid: bool, with_notes: bool = True) -> str:
    step = wording.next_step(report, how_to_accept)
    closing = [*([step] if step else []), *(_notes(report) if with_notes else [])]
    parts = [_table(wording.SUITE_COLUMNS, map(wording.suite_row, report.suite[:_SUITE_ROWS]))] if report.suite else []
    parts += _remarks([remark for result in report.suite[:_EXPLAINED_SUITE_ROWS] for remark in wording.why(result)])
    if len(report.runs) == 1:
        return _paragraphs([*parts, _block(report.runs[0], closing, mermaid)])

    parts += _remarks(closing)
    budget -= len(_paragraphs(parts).encode()) + 200
    for index, run in enumerate(sorted(report.runs, key=lambda run: SEVERITY.index(run.status))):
        heading = f"#### {ICONS[run.status]} {wording.name_of(run)}: {run.verdict}\n{wording.headline(run)}"
        body = _block(run, [], mermaid and index < _CHARTED_RUNS)
        block = _paragraphs([heading, body if run.status in ("fail", "warn") else _folded(body)])
        budget -= len(block.encode()) + 2
        if budget < 0:
            parts.append(f"Not shown, for lack of room: {counted(len(report.runs) - index, 'more run')}.")
            break
        parts.append(block)
    return _paragraphs(parts)


def _block(report: RunReport, closing: list[Remark], mermaid: bool) -> str:
    rows = (wording.row(metric, result, report.baseline.min_runs) for metric, result in report.metrics.items())
    return _paragraphs(
        [
            _table(wording.COLUMNS, rows) if report.metrics else None,
            *_remarks([*wording.why(report), *wording.context(report), *closing]),
            charts.mermaid(report) if mermaid else charts.sparkline(report),
            f"<sub>{wording.footer(report)}</sub>",
        ]
    )


def _folded(text: str) -> str:
    return f"<details><summary>Details</summary>\n\n{text}\n\n</details>"


def _notes(report: Report) -> list[Remark]:
    return [Remark("Note:", note) for note in report.notes]


def _remarks(remarks: list[Remark]) -> list[str]:
    return [f"**{remark.lead}** {remark.text}" for remark in remarks]


def _table(columns: Sequence[str], rows: Iterable[list[str]]) -> str:
    """The cells are figures and our own words, so none needs escaping."""
    rule = "|".join("---" if name in ("Metric", "Suite metric", "Label", "Result") else "--:" for name in columns)
    return "\n".join([f"| {' | '.join(columns)} |", f"|{rule}|", *(f"| {' | '.join(row)} |" for row in rows)])


def _paragraphs(parts: Iterable[str | None]) -> str:
    return "\n\n".join(filter(None, parts))
