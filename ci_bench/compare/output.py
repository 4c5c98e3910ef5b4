"""Renders a Comparison for the terminal, as Markdown and as JUnit XML."""

from collections.abc import Iterator

from junit_xml import TestCase, TestSuite
from rich.cells import cell_len, set_cell_size
from rich.console import RenderableType

from ci_bench.check.output.files import OutputFiles
from ci_bench.check.output.junit import to_xml
from ci_bench.check.output.markdown import paragraphs, render_comment, render_summary, render_table
from ci_bench.check.output.message import ONLY_A_WARNING, Message, sentences
from ci_bench.check.output.tables import ratio_cells, success_cells
from ci_bench.check.output.terminal import render_message
from ci_bench.check.setup.comparison import list_names
from ci_bench.compare.comparison import (
    INCOMPLETE_CLAUSE,
    Comparison,
    TaskResult,
    TaskSide,
    describe_cost,
    describe_success,
)
from ci_bench.core import console, files
from ci_bench.core.figures import format_cost, format_usd
from ci_bench.core.text import clean, counted

_COLUMNS = ("Metric", "Before", "After", "Change", "90% interval")
_CHARTED_TASKS = 10
_BAR_WIDTH, _MAX_NAME_WIDTH = 12, 24


def terminal(comparison: Comparison, how_to_accept: str | None = None) -> Iterator[RenderableType]:
    chart, table = _chart(comparison), console.table(_COLUMNS, _rows(comparison))
    return render_message(_describe(comparison, how_to_accept), [table, "", *chart] if chart else [table])


def summary(comparison: Comparison, how_to_accept: str | None = None) -> str:
    return render_summary(_describe(comparison, how_to_accept), _table_and_chart(comparison))


def comment(comparison: Comparison, how_to_accept: str | None = None) -> str:
    message = _describe(comparison, how_to_accept)
    if message.status == "pass":  # its one line is long enough
        message = message._replace(happened="", details=[message.happened, *message.details])
    return render_comment(message, _table_and_chart(comparison))


def _table_and_chart(comparison: Comparison) -> str:
    # Each line of the chart ends in figures, so no task's name can close its fence.
    chart = _chart(comparison)
    return paragraphs(render_table(_COLUMNS, _rows(comparison)), "\n".join(["```text", *chart, "```"]) if chart else "")


def junit(comparison: Comparison) -> bytes:
    cost, success = comparison.cost, comparison.success
    cases = []
    for name, result, message in (
        ("cost", cost.result, describe_cost(cost)),
        ("success", success.result, describe_success(success)),
    ):
        case = TestCase(name, "ci-bench.compare", stdout=message)
        is_cause = (name, result) in (("cost", "over the limit"), ("success", "fell"))
        if is_cause and not comparison.accepted:
            case.add_failure_info(message, comparison.verdict, "compare")
        elif result in ("unknown", "inconclusive"):
            case.add_skipped_info(f"{result}: {message}")
        cases.append(case)
    lines = [comparison.verdict, *_describe(comparison, None).paragraphs(), *comparison.notes]
    properties = {"status": comparison.status, "verdict": comparison.verdict}
    return to_xml([TestSuite("ci-bench compare", cases, properties=properties, stdout="\n".join(lines))])


def write_files(output_files: OutputFiles, comparison: Comparison, how_to_accept: str | None) -> None:
    if output_files.junit:
        files.write_output(output_files.junit, junit(comparison))
    if output_files.json:
        files.write_output(output_files.json, files.as_json(comparison))
    if output_files.summary:
        text = summary(comparison, how_to_accept)
        files.write_output(output_files.summary, text, append=output_files.summary_is_shared)


def _describe(comparison: Comparison, how_to_accept: str | None) -> Message:
    happened, cost = _describe_runs(comparison), _describe_cost(comparison)
    to_do = _what_to_do(comparison, how_to_accept)
    details = [note for note in comparison.notes if note not in to_do]
    return Message(comparison.status, comparison.verdict, happened, cost, to_do, details)


def _describe_runs(comparison: Comparison) -> str:
    runs, models = comparison.runs, comparison.models
    text = f"This compares {counted(runs.before, 'run')} before the change with {runs.after:,} after it"
    if comparison.paired:
        text += f", on {counted(len(comparison.tasks), 'shared task')}"
    if models.before and models.after and set(models.before) != set(models.after):
        text += f". The model changed from {list_names(models.before)} to {list_names(models.after)}"
    return f"{text}."


def _rows(comparison: Comparison) -> list[list[str]]:
    cost, success, per_success = comparison.cost, comparison.success, comparison.cost_per_success
    costs = (format_cost(usd, "unknown") for usd in (cost.before, cost.after))
    rates = ("unknown" if rate is None else f"{rate:.0%}" for rate in (success.before, success.after))
    before, after = per_success.before, per_success.after
    ratio = after / before if before and after is not None else None
    return [
        ["Cost per run", *costs, *ratio_cells(cost.ratio, cost.low, cost.high)],
        ["Success", *rates, *success_cells(success)],
        ["Cost per success", format_cost(before), format_cost(after), *ratio_cells(ratio)],
    ]


def _describe_cost(comparison: Comparison) -> str:
    before, after = (format_cost(usd, "an unknown amount") for usd in (comparison.cost.before, comparison.cost.after))
    text = f"On average a run cost {before} before and {after} after."
    if comparison.monthly_usd is None:
        return text
    usd = format_usd(comparison.monthly_usd, signed=True)
    text += f" At the job's pace up to {comparison.pace_until}, that is about {usd} a month"
    low, high = comparison.monthly_usd_low, comparison.monthly_usd_high
    if low is not None and high is not None:
        text += f" ({format_usd(low, signed=True)} to {format_usd(high, signed=True)})"
    return f"{text}."


def _what_to_do(comparison: Comparison, how_to_accept: str | None) -> str:
    if comparison.status == "pass":
        return ""
    if comparison.accepted:
        return f"Nothing, since the change is accepted. {ONLY_A_WARNING}"
    if comparison.status == "warn":
        return f"{_how_to_settle(comparison) or 'Decide whether the change is worth its cost.'} {ONLY_A_WARNING}"
    if comparison.success.result == "fell":
        return sentences(["Look at the tasks that no longer pass, and fix or undo the change.", how_to_accept or ""])
    return sentences(["Undo the change, unless it is worth the extra cost.", how_to_accept or ""])


def _how_to_settle(comparison: Comparison) -> str | None:
    cost, unit = comparison.cost, "task" if len(comparison.tasks) > 1 else "run"
    if comparison.verdict.endswith(INCOMPLETE_CLAUSE):
        return "Finish the trial: run it again, with a higher `--max-usd` if its budget was spent."
    if comparison.more_tasks:
        return f"For a clear answer, run about {counted(comparison.more_tasks, f'more {unit}')} on each side."
    if cost.result == "inconclusive" and cost.high is None:
        return "For a clear answer, run more tasks on each side. About twenty are usually enough."
    if comparison.success.result == "inconclusive":
        return "Run more tasks on each side, since success may have fallen."
    if cost.result == "inconclusive" and cost.reaches_limit:
        return "Decide by these figures, since a clear answer would take over 1,000 more runs."
    if cost.result in ("inconclusive", "unknown"):
        return (
            "Too many runs have an unknown or partial cost. Set their `prices`, or let them finish, and compare again."
        )
    return None


def _chart(comparison: Comparison) -> list[str]:
    """Draws both costs of the tasks that changed most, and marks the runs that did not pass."""
    if len(comparison.tasks) < 2:
        return []
    tasks = sorted(comparison.tasks, key=_size_of_change, reverse=True)[:_CHARTED_TASKS]
    top = max(side.cost_usd or 0 for task in tasks for side in (task.before, task.after)) or 1

    def draw(side: TaskSide) -> str:
        bar = "█" * round((side.cost_usd or 0) / top * _BAR_WIDTH) or "▏" * bool(side.cost_usd)
        failed = side.runs - side.passed
        mark = "failed" if side.runs == 1 else f"{failed}/{side.runs} failed"
        return f"{bar} {format_cost(side.cost_usd, 'unknown')} {mark if failed else ''}".strip()

    rows = [("Task", "Before", "After")]
    rows += [(clean(task.task, _MAX_NAME_WIDTH), draw(task.before), draw(task.after)) for task in tasks]
    name_width, before_width = (max(cell_len(row[column]) for row in rows) for column in (0, 1))
    lines = [f"{set_cell_size(name, name_width)}  {before:{before_width}}  {after}" for name, before, after in rows]
    if rest := len(comparison.tasks) - len(tasks):
        lines.append(f"and {counted(rest, 'task')} that changed less")
    return lines


def _size_of_change(task: TaskResult) -> tuple[float, float]:
    before, after = task.before, task.after
    usd = abs((after.cost_usd or 0) - (before.cost_usd or 0))
    return abs(after.passed / after.runs - before.passed / before.runs), usd
