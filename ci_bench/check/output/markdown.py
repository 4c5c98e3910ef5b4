"""Renders a Report, or an error, as Markdown for the job summary and the pull-request comment."""

import re
from collections.abc import Callable, Iterable, Sequence

from ci_bench.check.output import wording
from ci_bench.check.output.wording import COLUMNS, ICONS, SUITE_COLUMNS, Remark, note_remarks
from ci_bench.check.report import MOST_SEVERE_FIRST, Report, RunReport, Trend, needs_author_attention
from ci_bench.core import figures
from ci_bench.core.errors import UnappliedLimit
from ci_bench.core.run import METRICS
from ci_bench.core.text import code, counted

_MAX_SUMMARY_BYTES = 1_000_000
_MAX_COMMENT_BYTES = 60_000  # GitHub takes 65,536, and the hidden marker needs some of them
_RESERVED_BYTES = 300  # for the <details> tags, and for the line that says what was left out
_MAX_FULL_CHARTS = 3
_MAX_SUITE_ROWS, _MAX_EXPLAINED_SUITE_ROWS = 60, 12
_LEFT_ALIGNED = ("Metric", "Suite metric", "Label", "Result")
_BARS = "▁▂▃▄▅▆▇█"
_GREEN, _AMBER, _RED, _GREY = "#1a7f37", "#bf8700", "#cf222e", "#8c959f"

# Draws recent runs, this run and the limit. A chart holds no names, so it needs no escaping.
_DrawChart = Callable[[RunReport, Trend], str]


def summary(report: Report, how_to_accept: str | None = None) -> str:
    """Renders the job summary. Its table is not folded, because readers follow the comment's link to see it."""
    opening, closing = _opening(report), wording.closing_remarks(report, how_to_accept)
    if len(report.runs) != 1:
        return _several_runs(report, opening, closing, _MAX_SUMMARY_BYTES, _mermaid_chart)
    [run] = report.runs
    remarks = wording.single_run_remarks(run) + note_remarks(run.notes) + closing
    return paragraphs(opening, _suite(report), _statistics(run, remarks, _mermaid_chart)) + "\n"


def comment(report: Report, how_to_accept: str | None = None, *, resolved: bool = False) -> str:
    """Renders the pull request's comment. It is meant for the author, so the statistics are folded."""
    if not needs_author_attention(report):
        return _short_comment(report, resolved)
    opening, closing = _opening(report), wording.closing_remarks(report, how_to_accept)
    if len(report.runs) != 1:
        return _several_runs(report, opening, closing, _MAX_COMMENT_BYTES, _sparkline, fold_all=True)

    [run] = report.runs
    shown, folded = wording.single_run_remarks(run), []
    if wording.setup_remarks(report):  # the opening already explains the cost
        shown, folded = wording.stop_and_loop(run), wording.explain_cost(run)
    remarks = render_remarks(shown + closing + note_remarks(run.notes))
    return paragraphs(opening, _suite(report), remarks, _fold(_statistics(run, folded, _sparkline))) + "\n"


def error(problem: str | Exception, estimates: Sequence[str] = (), *, is_tolerated: bool = False) -> str:
    message = str(problem)
    parts = [
        f"### {ICONS['warn' if is_tolerated else 'fail']} ci-bench could not judge this run",
        message[0].upper() + message[1:] if isinstance(problem, UnappliedLimit) else code(message, 2000),
        render_remarks(Remark("The diff:", estimate) for estimate in estimates),
    ]
    if is_tolerated:
        parts.append("The step passes all the same, since `on-error` is `warn`.")
    return paragraphs(*parts) + "\n"


def refusal(verdict: str, remarks: list[Remark]) -> str:
    """Renders the guard's summary when it refuses to start the agent."""
    return paragraphs(f"### {ICONS['fail']} {verdict}", render_remarks(remarks)) + "\n"


def with_commit(text: str, commit: str) -> str:
    name = commit if re.fullmatch(r"[0-9a-f]{7,64}", commit) else code(commit)  # GitHub shortens and links a bare hash
    return paragraphs(text.rstrip(), commit and f"<sub>For commit {name}</sub>")


def appended_notes(notes: list[str]) -> str:
    """Renders notes to append to a summary."""
    return f"\n{render_remarks(note_remarks(notes))}\n"


def with_note(text: str, note: str) -> str:
    if note in text:
        return text
    return f"{text.rstrip()}\n{appended_notes([note])}".rstrip()


def _opening(report: Report) -> str:
    """Renders the verdict and the cost. A setup change comes before the cost, since it outlasts this run."""
    heading, cost = f"### {ICONS[report.status]} {report.verdict}", _cost_line(report)
    setup, background = (
        render_remarks(wording.setup_remarks(report)),
        render_remarks(wording.background_remarks(report)),
    )
    if not setup:
        return paragraphs(f"{heading}\n{cost}".rstrip(), background)
    if len(report.runs) == 1:
        cost = f"**This run:** {cost.removeprefix('This run ')}"
    return paragraphs(heading, setup, background, cost)


def _cost_line(report: Report) -> str:
    sentences = [wording.pull_request_total(report)]
    if len(report.runs) == 1:
        sentences.insert(0, wording.headline(report.runs[0]))
    elif report.runs and report.runs[0].run.series:
        sentences.insert(0, f"Job {code(report.runs[0].run.series)}.")
    return " ".join(filter(None, sentences))


def _short_comment(report: Report, resolved: bool) -> str:
    """Renders a comment that asks nothing of the author: the verdict, a line for each remark, the rest folded."""
    verdict = f"{ICONS[report.status]} **{report.verdict}**"
    if resolved:
        verdict += " (resolved)"
    first_line = " · ".join(filter(None, (verdict, _cost_line(report))))
    shown = wording.background_remarks(report) + wording.budget_remarks(report) + note_remarks(report.notes)
    if len(report.runs) == 1:
        [run] = report.runs
        folded = note_remarks(run.notes)
        if any(result.room and result.label == "above average" for result in run.metrics.values()):
            shown, folded = shown + folded, []  # the notes say why the limit was raised
        details = paragraphs(_suite(report), _statistics(run, folded, _sparkline))
    else:
        bytes_left = _MAX_COMMENT_BYTES - len(paragraphs(first_line, render_remarks(shown)).encode())
        details = _several_runs(report, "", [], bytes_left, _sparkline).strip()
    return paragraphs(first_line, render_remarks(shown), details and _fold(details)) + "\n"


def _several_runs(
    report: Report, opening: str, closing: list[Remark], max_bytes: int, chart: _DrawChart, *, fold_all: bool = False
) -> str:
    """Adds a section for each run, the most severe first, until `max_bytes` is reached."""
    parts = [opening, _suite(report), render_remarks(closing)]
    bytes_left = max_bytes - len(paragraphs(*parts).encode()) - _RESERVED_BYTES
    for index, run in enumerate(sorted(report.runs, key=lambda run: MOST_SEVERE_FIRST.index(run.status))):
        section = _run_section(run, chart if index < _MAX_FULL_CHARTS else _sparkline, fold_all)
        bytes_left -= len(f"\n\n{section}".encode())
        if bytes_left < 0:
            parts.append(f"Not shown, for lack of space: {counted(len(report.runs) - index, 'more run')}.")
            break
        parts.append(section)
    return paragraphs(*parts) + "\n"


def _run_section(run: RunReport, chart: _DrawChart, fold_all: bool) -> str:
    heading = f"#### {ICONS[run.status]} {wording.run_name(run)}: {run.verdict}\n{wording.headline(run)}"
    remarks = wording.run_details(run) + note_remarks(run.notes)
    if run.status not in ("fail", "warn"):
        return paragraphs(heading, _fold(_statistics(run, remarks, chart)))
    if fold_all:
        return paragraphs(heading, render_remarks(remarks), _fold(_statistics(run, [], chart)))
    return paragraphs(heading, _statistics(run, remarks, chart))


def _suite(report: Report) -> str:
    rows = list(map(wording.suite_row, report.suite[:_MAX_SUITE_ROWS]))
    remarks = [remark for result in report.suite[:_MAX_EXPLAINED_SUITE_ROWS] for remark in wording.explain_cost(result)]
    return paragraphs(render_table(SUITE_COLUMNS, rows), render_remarks(remarks))


def _statistics(run: RunReport, remarks: list[Remark], chart: _DrawChart) -> str:
    """Renders the table of metrics, with the remarks, the chart and the footer below it."""
    rows = [wording.metric_row(metric, result, run.baseline.min_runs) for metric, result in run.metrics.items()]
    drawn = chart(run, run.trend) if run.trend and len(run.trend.values) >= 2 else ""
    return paragraphs(render_table(COLUMNS, rows), render_remarks(remarks), drawn, f"<sub>{wording.footer(run)}</sub>")


def _sparkline(run: RunReport, trend: Trend) -> str:
    metric, earlier = trend.metric, trend.values
    value, limit = run.metrics[metric].value or 0, run.metrics[metric].limit
    top = max(*earlier, value, limit or 0) or 1

    def bar(height: float) -> str:
        return _BARS[round(height / top * (len(_BARS) - 1))]

    parts = [
        f"{figures.title(metric)}, last {len(earlier)} runs `{''.join(map(bar, earlier))}`",
        f"this run `{bar(value)}` {figures.format_value(metric, value)}",
    ]
    if limit is not None:
        parts.append(f"limit `{bar(limit)}` {figures.format_value(metric, limit)}")
    return " · ".join(parts)


def _mermaid_chart(run: RunReport, trend: Trend) -> str:
    metric, earlier = trend.metric, trend.values
    value, limit = run.metrics[metric].value or 0, run.metrics[metric].limit
    top = max(*earlier, value, limit or 0, 0.0001) * 1.1
    colour = {"fail": _RED, "warn": _AMBER}.get(run.status, _GREEN)
    unit = "USD" if METRICS[metric].unit == "usd" else figures.noun(metric)
    runs_ago = ", ".join(f'"{ago}"' for ago in [*range(len(earlier), 0, -1), "now"])
    title = f"{figures.title(metric)} of recent runs"
    plots = [
        f"  bar [{_mermaid_numbers([*earlier, value])}]",
        f"  bar [{_mermaid_numbers([*earlier, 0])}]",  # covers all but this run in grey
    ]
    if limit is not None:
        title += " (the line is the limit)"
        plots.append(f"  line [{_mermaid_numbers([limit] * (len(earlier) + 1))}]")
    lines = [
        "---",
        "config:",
        "  xyChart: {width: 800, height: 260}",
        f'  themeVariables: {{xyChart: {{plotColorPalette: "{colour}, {_GREY}, {_RED}"}}}}',
        "---",
        "xychart-beta",
        f'  title "{title}"',
        f'  x-axis "runs ago" [{runs_ago}]',
        f'  y-axis "{unit}" 0 --> {_mermaid_numbers([top])}',
        *plots,
    ]
    return "\n".join(["```mermaid", *lines, "```"])


def _mermaid_numbers(values: list[float]) -> str:
    """Mermaid cannot read exponents."""
    return ", ".join(f"{each:.6f}".rstrip("0").rstrip(".") for each in values)


def _fold(text: str) -> str:
    return f"<details><summary>Details</summary>\n\n{text}\n\n</details>"


def render_remarks(remarks: Iterable[Remark]) -> str:
    return paragraphs(*(f"**{remark.lead}** {remark.text}" for remark in remarks))


def render_table(columns: Sequence[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    alignments = "|".join("---" if name in _LEFT_ALIGNED else "--:" for name in columns)
    return "\n".join([f"| {' | '.join(columns)} |", f"|{alignments}|", *(f"| {' | '.join(row)} |" for row in rows)])


def paragraphs(*parts: str) -> str:
    """Joins the parts that are not empty."""
    return "\n\n".join(filter(None, parts))
