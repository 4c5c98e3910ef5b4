"""The job summary and the pull-request comment.

Recent runs, this one and the limit, as a sparkline and in Mermaid. Both hold numbers and our own words only.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ci_bench.check.output import story
from ci_bench.check.output.story import Remark, footer, headline, name_of, notes, why
from ci_bench.check.output.terminal import COLUMNS, ICONS, SUITE_COLUMNS, metric_row, suite_row
from ci_bench.check.report import MOST_SEVERE_FIRST, Report, RunReport, needs_its_author
from ci_bench.core import figures
from ci_bench.core.errors import HistoryError, estimates_in
from ci_bench.core.metrics import METRICS
from ci_bench.core.text import code, counted

_BARS = "▁▂▃▄▅▆▇█"
_GREEN, _AMBER, _RED, _GREY = "#1a7f37", "#bf8700", "#cf222e", "#8c959f"


class _Charted(NamedTuple):
    metric: str
    earlier: list[float]
    value: float
    limit: float | None


def _charted(report: RunReport) -> _Charted | None:
    if report.trend is None or len(report.trend.values) < 2:
        return None
    result = report.metrics[report.trend.metric]
    return _Charted(report.trend.metric, report.trend.values, result.value or 0, result.limit)


def sparkline(report: RunReport) -> str | None:
    charted = _charted(report)
    if charted is None:
        return None
    metric, earlier, value, limit = charted
    top = max(*earlier, value, limit or 0) or 1

    def bar(height: float) -> str:
        return _BARS[round(height / top * (len(_BARS) - 1))]

    parts = [
        f"{figures.title(metric)}, last {len(earlier)} runs `{''.join(map(bar, earlier))}`",
        f"this run `{bar(value)}` {figures.figure(metric, value)}",
    ]
    if limit is not None:
        parts.append(f"limit `{bar(limit)}` {figures.figure(metric, limit)}")
    return " · ".join(parts)


def mermaid(report: RunReport) -> str | None:
    charted = _charted(report)
    if charted is None:
        return None
    metric, earlier, value, limit = charted
    top = max(*earlier, value, limit or 0, 0.0001) * 1.1
    colour = {"fail": _RED, "warn": _AMBER}.get(report.status, _GREEN)
    unit = "USD" if METRICS[metric].unit == "usd" else figures.noun(metric)
    runs_ago = ", ".join(f'"{ago}"' for ago in [*range(len(earlier), 0, -1), "now"])
    title = f"{figures.title(metric)} of recent runs"
    plots = [
        f"  bar [{_numbers([*earlier, value])}]",
        f"  bar [{_numbers([*earlier, 0])}]",  # covers all but this run in grey
    ]
    if limit is not None:
        title += " (the line is the limit)"
        plots.append(f"  line [{_numbers([limit] * (len(earlier) + 1))}]")
    lines = [
        "---",
        "config:",
        "  xyChart: {width: 800, height: 260}",
        f'  themeVariables: {{xyChart: {{plotColorPalette: "{colour}, {_GREY}, {_RED}"}}}}',
        "---",
        "xychart-beta",
        f'  title "{title}"',
        f'  x-axis "runs ago" [{runs_ago}]',
        f'  y-axis "{unit}" 0 --> {_numbers([top])}',
        *plots,
    ]
    return "\n".join(["```mermaid", *lines, "```"])


def _numbers(values: list[float]) -> str:
    """Mermaid reads no exponents."""
    return ", ".join(f"{each:.6f}".rstrip("0").rstrip(".") for each in values)


Chart = Callable[[RunReport], str | None]
SUMMARY_BYTES = 1_000_000
COMMENT_BYTES = 60_000  # GitHub takes 65,536, of which the hidden marker needs some
_SPARE_BYTES = 300  # for the folding, and for the line that says what was left out
_RUNS_WITH_A_FULL_CHART = 3
_SUITE_ROWS, _EXPLAINED_SUITE_ROWS = 60, 12
_TEXT_COLUMNS = ("Metric", "Suite metric", "Label", "Result")


def summary(report: Report, how_to_accept: str | None = None) -> str:
    """The table stands open here, for whoever follows the link from a comment."""
    opening = _opening(report)
    closing = story.closing(report, how_to_accept)
    if len(report.runs) != 1:
        return _with_several_runs(report, opening, closing, SUMMARY_BYTES, mermaid)
    [run] = report.runs
    below_the_table = story.about_the_work(run) + notes(run) + closing
    return _paragraphs([opening, *_suite_parts(report), _statistics(run, below_the_table, mermaid)]) + "\n"


def comment(report: Report, how_to_accept: str | None = None, *, resolved: bool = False) -> str:
    """It is for the pull request's author, so the statistics are folded."""
    if not needs_its_author(report):
        return _short_comment(report, resolved)
    opening = _opening(report)
    closing = story.closing(report, how_to_accept)
    if len(report.runs) != 1:
        return _with_several_runs(report, opening, closing, COMMENT_BYTES, sparkline, folds_all=True)

    [run] = report.runs
    shown, folded = story.about_the_work(run), []
    if story.leading_findings(report):  # the set-up has told the story
        shown, folded = story.stop_and_loop(run), why(run)
    lines = _with_bold_leads(shown + closing + notes(run))
    details = _folded(_statistics(run, folded, sparkline))
    return _paragraphs([opening, *_suite_parts(report), *lines, details]) + "\n"


def error(message: str, estimates: Sequence[str] = (), *, is_excused: bool = False) -> str:
    lines = _with_bold_leads([Remark("The diff:", estimate) for estimate in estimates])
    if is_excused:
        lines.append("The step passes all the same, since `on-error` is `warn`. The run was neither judged nor saved.")
    heading = f"### {ICONS['warn' if is_excused else 'fail']} ci-bench could not judge this run"
    return _paragraphs([heading, code(message, 2000), *lines]) + "\n"


def refusal(verdict: str, remarks: list[Remark]) -> str:
    """The guard's summary, where it does not start the agent."""
    return _paragraphs([f"### {ICONS['fail']} {verdict}", *_with_bold_leads(remarks)]) + "\n"


def withdrawn(series: str, problem: Exception, *, is_excused: bool) -> str:
    """The comment of a job that could not judge. The message stays in the log, since it may name a path or a server."""
    message = f"See the log of {series}."
    if isinstance(problem, HistoryError) and problem.cause:
        message = f"The history could not be read: {problem.cause}. {message}"
    return error(message, estimates_in(problem), is_excused=is_excused)


def with_commit(text: str, commit: str) -> str:
    """GitHub shortens a hash, and links it."""
    name = commit if re.fullmatch(r"[0-9a-f]{7,64}", commit) else code(commit)
    return _paragraphs([text.rstrip(), commit and f"<sub>For commit {name}</sub>"])


def further_notes(notes: list[str]) -> str:
    """To be appended to a summary."""
    return "\n" + _paragraphs(_with_bold_leads([Remark("Note:", note) for note in notes])) + "\n"


def with_note(text: str, note: str) -> str:
    if note in text:
        return text
    return f"{text.rstrip()}\n{further_notes([note])}".rstrip()


def _opening(report: Report) -> str:
    """A change in the set-up comes before this one run's cost, since every run will pay for it."""
    heading, cost = f"### {ICONS[report.status]} {report.verdict}", _cost_line(report)
    setup, aside = _with_bold_leads(story.about_the_setup(report)), _with_bold_leads(story.aside(report))
    if setup:
        if len(report.runs) == 1:
            cost = f"**This run:** {cost.removeprefix('This run ')}"
        return _paragraphs([heading, *setup, *aside, cost])
    return _paragraphs([f"{heading}\n{cost}".rstrip(), *aside])


def _cost_line(report: Report) -> str:
    sentences = [story.spent_so_far(report)]
    if len(report.runs) == 1:
        sentences.insert(0, headline(report.runs[0]))
    elif report.runs and report.runs[0].run.series:
        sentences.insert(0, f"Series {code(report.runs[0].run.series)}.")
    return " ".join(filter(None, sentences))


def _short_comment(report: Report, resolved: bool) -> str:
    """One line for the verdict, and one for each thing that asks nothing of the author."""
    verdict = f"{ICONS[report.status]} **{report.verdict}**"
    if resolved:
        verdict += " (resolved)"
    first_line = " · ".join(filter(None, (verdict, _cost_line(report))))
    lines = story.aside(report) + story.about_the_budgets(report) + notes(report)
    if len(report.runs) == 1:
        [run] = report.runs
        folded = notes(run)
        if any(result.room and result.label == "above average" for result in run.metrics.values()):
            lines, folded = lines + folded, []  # the notes say why such a run passes
        details = _paragraphs([*_suite_parts(report), _statistics(run, folded, sparkline)])
    else:
        room = COMMENT_BYTES - _size(_paragraphs([first_line, *_with_bold_leads(lines)]))
        details = _with_several_runs(report, "", [], room, sparkline).strip()
    return _paragraphs([first_line, *_with_bold_leads(lines), details and _folded(details)]) + "\n"


def _with_several_runs(
    report: Report, opening: str, closing: list[Remark], most_bytes: int, chart: Chart, *, folds_all: bool = False
) -> str:
    parts = [opening, *_suite_parts(report), *_with_bold_leads(closing)]
    room = most_bytes - _size(_paragraphs(parts)) - _SPARE_BYTES
    for index, run in enumerate(sorted(report.runs, key=lambda run: MOST_SEVERE_FIRST.index(run.status))):
        section = _run_section(run, chart if index < _RUNS_WITH_A_FULL_CHART else sparkline, folds_all)
        room -= _size(f"\n\n{section}")
        if room < 0:
            parts.append(f"Not shown, for lack of room: {counted(len(report.runs) - index, 'more run')}.")
            break
        parts.append(section)
    return _paragraphs(parts) + "\n"


def _suite_parts(report: Report) -> list[str]:
    if not report.suite:
        return []
    reasons = [remark for result in report.suite[:_EXPLAINED_SUITE_ROWS] for remark in why(result)]
    return [_table(SUITE_COLUMNS, map(suite_row, report.suite[:_SUITE_ROWS])), *_with_bold_leads(reasons)]


def _run_section(run: RunReport, chart: Chart, folds_all: bool) -> str:
    """One of several runs."""
    heading = f"#### {ICONS[run.status]} {name_of(run)}: {run.verdict}\n{headline(run)}"
    lines = story.loop_and_causes(run) + notes(run)
    if run.status not in ("fail", "warn"):
        return _paragraphs([heading, _folded(_statistics(run, lines, chart))])
    if folds_all:
        return _paragraphs([heading, *_with_bold_leads(lines), _folded(_statistics(run, [], chart))])
    return _paragraphs([heading, _statistics(run, lines, chart)])


def _statistics(run: RunReport, below_the_table: list[Remark], chart: Chart) -> str:
    rows = [metric_row(metric, result, run.baseline.min_runs) for metric, result in run.metrics.items()]
    return _paragraphs(
        [
            _table(COLUMNS, rows) if rows else None,
            *_with_bold_leads(below_the_table),
            chart(run),
            f"<sub>{footer(run)}</sub>",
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
