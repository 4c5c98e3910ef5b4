"""Renders a Report, or an error, as Markdown for the job summary and the pull-request comment."""

import re
from collections.abc import Callable, Sequence

from ci_bench.check.output import tables, wording
from ci_bench.check.output.message import WHAT_TO_DO, Message
from ci_bench.check.output.run_wording import describe_run
from ci_bench.check.output.tables import COLUMNS, ICONS, SUITE_COLUMNS
from ci_bench.check.report import Report, RunReport, Trend, hardest_first, needs_author_attention
from ci_bench.core import figures
from ci_bench.core.errors import UnappliedLimit
from ci_bench.core.run import METRICS
from ci_bench.core.text import capitalize, code, counted

_MAX_SUMMARY_BYTES = 1_000_000
_MAX_COMMENT_BYTES = 60_000  # GitHub takes 65,536, and the hidden marker needs some of them
_RESERVED_BYTES = 300  # for the <details> tags, and for the line that says what was left out
_MAX_FULL_CHARTS = 3
_MAX_SUITE_ROWS = 60
_END_OF_FOLD = "\n\n</details>"
_LEFT_ALIGNED = ("Metric", "Suite metric", "Label", "Result")
_BARS = "▁▂▃▄▅▆▇█"
_GREEN, _AMBER, _RED, _GREY = "#1a7f37", "#bf8700", "#cf222e", "#8c959f"

# Draws recent runs, this run and the limit. A chart holds no names, so it needs no escaping.
_DrawChart = Callable[[RunReport, Trend], str]


def summary(report: Report, how_to_accept: str | None = None) -> str:
    """Renders the job summary. Its details are not folded, because readers come here to see them."""
    message = wording.describe_report(report, how_to_accept)
    return render_summary(message, _tables_and_charts(report, message, _MAX_SUMMARY_BYTES, _mermaid_chart))


def comment(report: Report, how_to_accept: str | None = None, *, resolved: bool = False) -> str:
    """Renders the pull request's comment. `resolved` means that it has shown a problem before."""
    message = wording.describe_report(report, how_to_accept)
    if resolved and not needs_author_attention(report):
        message = message._replace(title=f"{message.title} (resolved)")
    if report.notes and report.status not in ("fail", "warn"):  # such as that the run was not saved
        last = report.notes[-1]
        message = message._replace(
            to_do=last, details=[*(each for each in message.details if each != last), message.to_do]
        )
    return render_comment(message, _tables_and_charts(report, message, _MAX_COMMENT_BYTES, _sparkline))


def render_summary(message: Message, tables_and_charts: str = "") -> str:
    return paragraphs(_opening(message), tables_and_charts, _bullets(message.details)) + "\n"


def render_comment(message: Message, tables_and_charts: str = "") -> str:
    """A comment that passes takes one line above its folded details."""
    opening = _opening(_with_merge_hint(message))
    if message.status not in ("fail", "warn"):
        line = (f"{ICONS[message.status]} **{message.title}.**", message.happened, message.cost, message.to_do)
        opening = " ".join(filter(None, line))
    return paragraphs(opening, _fold(paragraphs(tables_and_charts, _bullets(message.details)))) + "\n"


def error(problem: str | Exception, estimates: Sequence[str] = (), *, is_tolerated: bool = False, log: str = "") -> str:
    """`log` names the job whose log has the error. With it, `problem` is only what is safe to show in public."""
    if isinstance(problem, UnappliedLimit):
        happened, to_do = capitalize(problem.problem), problem.advice or "Fix the cause that the log names."
    elif log:
        happened, to_do = str(problem), f"Fix the cause that the log of {code(log, 200)} names."
    else:  # it may quote a file
        happened, to_do = code(str(problem), 2000), "Fix that."
    to_do += " Then re-run the job."
    if is_tolerated:
        to_do += " Meanwhile nothing is blocked, since the step has `on-error: warn`."
    status = "warn" if is_tolerated else "fail"
    message = Message(status, "ci-bench could not judge this run", happened, " ".join(estimates), to_do)
    return render_summary(_with_merge_hint(message))


def with_commit(text: str, commit: str) -> str:
    name = commit if re.fullmatch(r"[0-9a-f]{7,64}", commit) else code(commit)  # GitHub shortens and links a bare hash
    return _add_to_fold(text, commit and f"<sub>For commit {name}</sub>")


def with_note(text: str, note: str) -> str:
    return text if note in text else _add_to_fold(text, _bullets([note]))


def appended_notes(notes: list[str]) -> str:
    """Renders notes to append to a summary."""
    return f"\n{_bullets(notes)}\n"


def _add_to_fold(text: str, paragraph: str) -> str:
    text = text.rstrip()
    if text.endswith(_END_OF_FOLD):
        return paragraphs(text.removesuffix(_END_OF_FOLD), paragraph) + _END_OF_FOLD
    return paragraphs(text, _fold(paragraph))


def _with_merge_hint(message: Message) -> Message:
    """A pull request is judged by its base's thresholds, so an edit in the pull request itself would not help."""
    if "`thresholds.yaml`" not in message.to_do:
        return message
    return message._replace(to_do=f"{message.to_do} An edit to `thresholds.yaml` applies only once it is merged.")


def _opening(message: Message, heading: str = "###") -> str:
    return paragraphs(f"{heading} {ICONS[message.status]} {message.title}", *message.paragraphs(f"**{WHAT_TO_DO}**"))


def _tables_and_charts(report: Report, message: Message, max_bytes: int, chart: _DrawChart) -> str:
    """Renders the tables. Each of several runs gets a section, the most severe first, until `max_bytes` is reached."""
    parts = [render_table(SUITE_COLUMNS, list(map(tables.suite_row, report.suite[:_MAX_SUITE_ROWS])))]
    if len(report.runs) == 1:
        return paragraphs(*parts, _statistics(report.runs[0], chart))
    bytes_left = max_bytes - len(render_summary(message, *parts).encode()) - _RESERVED_BYTES
    for index, run in enumerate(sorted(report.runs, key=hardest_first)):
        section = _run_section(run, chart if index < _MAX_FULL_CHARTS else _sparkline)
        bytes_left -= len(f"\n\n{section}".encode())
        if bytes_left < 0:
            parts.append(f"Not shown, for lack of space: {counted(len(report.runs) - index, 'more run')}.")
            break
        parts.append(section)
    return paragraphs(*parts)


def _run_section(run: RunReport, chart: _DrawChart) -> str:
    message = describe_run(run)
    details = paragraphs(_statistics(run, chart), _bullets(message.details))
    return paragraphs(_opening(message, "####"), details if run.status in ("fail", "warn") else _fold(details))


def _statistics(run: RunReport, chart: _DrawChart) -> str:
    rows = [tables.metric_row(metric, result, run.baseline.min_runs) for metric, result in run.metrics.items()]
    drawn = chart(run, run.trend) if run.trend and len(run.trend.values) >= 2 else ""
    return paragraphs(render_table(COLUMNS, rows), drawn, f"<sub>{tables.footer(run)}</sub>")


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
    return text and f"<details><summary>Details</summary>\n\n{text}{_END_OF_FOLD}"


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {line}" for line in lines if line)


def render_table(columns: Sequence[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    alignments = "|".join("---" if name in _LEFT_ALIGNED else "--:" for name in columns)
    return "\n".join([f"| {' | '.join(columns)} |", f"|{alignments}|", *(f"| {' | '.join(row)} |" for row in rows)])


def paragraphs(*parts: str) -> str:
    """Joins the parts that are not empty."""
    return "\n\n".join(filter(None, parts))
