"""`spend`: reads a period's sums, adds the jobs' lasting changes, and renders the result in each format."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime
from itertools import zip_longest
from typing import Any

import msgspec
from rich.console import RenderableType

from ci_bench.check.forecast import days_by_job
from ci_bench.check.gaps import with_lookback
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.console import table
from ci_bench.core.figures import format_cost, format_total, round_to_cents
from ci_bench.core.size_limits import NAME_CHARS
from ci_bench.core.text import clean_name, code, counted, for_spreadsheet
from ci_bench.history.names import current_names, owner_of_unnamed_runs
from ci_bench.history.store import CombinedHistory, Query
from ci_bench.history.sums import Period, SumsQuery
from ci_bench.spend import wording
from ci_bench.spend.search import add_lasting_changes
from ci_bench.spend.sums import group_sums, rename_jobs
from ci_bench.spend.totals import (
    NON_RECURRING,
    Dimension,
    DimensionValue,
    SpendReport,
    summarize_spend,
)

_TITLES: dict[Dimension, str] = {
    "month": "Month",
    "day": "Day",
    "repository": "Repository",
    "series": "Job",
    "pull_request": "Pull request",
    "model": "Model",
    "task": "Task",
    "outcome": "Outcome",
}
_FIGURE_TITLES = ("Runs", "Unpriced", "Cost", "Change", "Passed", "Cost per success")
_MAX_MARKDOWN_TABLE_CHARS = 40_000  # an issue's body takes 65,536
_MAX_MARKDOWN_FALLS = 10
_MAX_TERMINAL_TABLE_CHARS = 300_000


def report_spend(
    history: CombinedHistory,
    period: Period,
    by: Sequence[Dimension],
    repository: str | None,
    thresholds: Thresholds,
    now: datetime,
    budget_usd: float | None = None,
) -> SpendReport:
    by = list(dict.fromkeys(by))
    if "pull_request" in by and "repository" not in by:  # a number alone does not identify a pull request
        by.insert(by.index("pull_request"), "repository")
    query = SumsQuery(
        days=with_lookback(period),
        repository=repository,
        by_model="model" in by,
        by_pull_request="pull_request" in by,
        by_task="task" in by,
        by_result=True,
    )
    sums = history.sums(query)
    stored = {key.job for key in sums.cells}
    owner = owner_of_unnamed_runs(history, {job.repository for job in stored}, repository)
    names = current_names(stored, thresholds.earlier_names, owner)
    unnamed_runs = 0
    if repository:
        names = {each: job for each, job in names.items() if job.repository}
        in_period = group_sums(sums, period, lambda key: key.job)
        unnamed_runs = sum(totals.runs for job, totals in in_period.items() if job not in names)
    last_seen = None if stored else _day_of_latest_run(history, repository)
    sums = rename_jobs(sums, names)
    spend = summarize_spend(sums, period, by, thresholds, now, last_seen, budget_usd)

    add_lasting_changes(spend, history, days_by_job(sums), names, thresholds, now)
    largest = spend.largest_increases
    spend.rises = [increase for increase in spend.rises if increase.causes or increase in largest]
    omissions = wording.Omissions(
        history.empty_history_names(), repository, unnamed_runs, sums.undated_runs, *history.skipped()
    )
    spend.notes = [*wording.scope_notes(omissions), *wording.accuracy_notes(spend, omissions), wording.NOT_INCLUDED]
    return spend


def _day_of_latest_run(history: CombinedHistory, repository: str | None) -> date | None:
    latest = history.read(Query(repository=repository, last=1))
    return next((run.last_date.date() for run in latest if run.last_date), None)


def render_terminal(spend: SpendReport) -> Iterator[RenderableType]:
    yield wording.describe_total(spend)
    yield wording.describe_comparison(spend)
    yield from _list_findings(spend)
    if spend.rows:
        header, *rows = _build_table(spend, clean_name, _MAX_TERMINAL_TABLE_CHARS, "Total")
        yield from ("", table(header, rows, left=range(len(_shown_dimensions(spend)))))
    if increases := _list_increases(spend):
        yield from ("", "What rose:", *(f"- {increase}" for increase in increases))
    if spend.falls:
        yield from ("", "What fell:", *(f"- {wording.describe_fall(fall)}" for fall in spend.falls))
    yield ""
    if spend.has_spend:
        yield "To see how to lower the bill, run `ci-bench savings`."
    yield from (f"Note: {note}" for note in spend.notes)


def render_markdown(spend: SpendReport) -> str:
    """examples/workflows/monthly-spend.yml takes the heading as its issue's title."""
    period = wording.with_so_far(wording.format_period(spend.period), spend)
    blocks = [
        f"## Agent spend, {period}: {wording.format_amount(spend) if spend.has_spend else 'no runs'}",
        f"{wording.describe_total(spend)} {wording.describe_comparison(spend)}",
        _bullets(_list_findings(spend)),
    ]
    if spend.rows:
        header, *rows = _build_table(spend, _escape_for_table, _MAX_MARKDOWN_TABLE_CHARS, "**Total**")
        names = len(_shown_dimensions(spend))
        alignment = ["---"] * names + ["--:"] * (len(header) - names)
        blocks += ["### Where it went", "\n".join(map(_markdown_row, [header, alignment, *rows]))]
    if increases := _list_increases(spend):
        blocks += ["### What rose", _bullets(increases)]
    if spend.falls:
        blocks += ["### What fell", _bullets(map(wording.describe_fall, spend.falls[:_MAX_MARKDOWN_FALLS]))]
    blocks += ["### Notes", _bullets(spend.notes)]
    return "\n\n".join(filter(None, blocks))


def render_csv(spend: SpendReport) -> str:
    """There is no row for the total, so that a column can be summed. An unknown cost is empty."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    figures = ["cost_usd", "success_rate", "cost_per_success_usd"] if _shows_success(spend) else ["cost_usd"]
    writer.writerow([*spend.by, "runs", "unpriced_runs", *figures])
    for row in spend.rows:
        keys = [
            for_spreadsheet(clean_name(str(key))) if key and dimension not in NON_RECURRING else key
            for dimension, key in row.keys.items()
        ]
        writer.writerow([*keys, row.runs, row.unpriced_runs, *(_csv_number(getattr(row, name)) for name in figures)])
    return text.getvalue()


def _csv_number(value: float | None) -> str:
    return "" if value is None else f"{value:.9f}".rstrip("0").rstrip(".")


def _shows_success(spend: SpendReport) -> bool:
    return any(row.success_rate is not None for row in spend.rows)


def to_json_document(spend: SpendReport) -> dict[str, Any]:
    """Each row's `keys` are flattened into the row."""
    document: dict[str, Any] = msgspec.to_builtins(spend)
    document["rows"] = [row.pop("keys") | row for row in document["rows"]]
    document["notes"] = list_all_notes(spend)
    return document


def list_all_notes(spend: SpendReport) -> list[str]:
    """For JSON and CSV, which have no other place for the sentences on gaps."""
    return wording.describe_gaps(spend.gaps) + spend.notes


def _list_findings(spend: SpendReport) -> Iterator[str]:
    yield from wording.describe_gaps(spend.gaps)
    yield from wording.describe_forecast(spend)
    yield from wording.describe_budgets(spend)
    yield from wording.describe_runaways(spend)


def _list_increases(spend: SpendReport) -> list[str]:
    return list(map(wording.describe_increase, spend.rises)) if spend.compared.has_spend else []


def _shown_dimensions(spend: SpendReport) -> list[Dimension]:
    """Leaves out a column of repositories in which every cell would be empty."""
    has_repositories = any(row.keys.get("repository") for row in spend.rows)
    return [dimension for dimension in spend.by if has_repositories or dimension != "repository"] or spend.by


def _build_table(spend: SpendReport, escape: Callable[[str], str], max_chars: int, total_title: str) -> list[list[str]]:
    """Returns the header, the rows and the total. Rows that do not fit become one, so the column still adds up."""
    can_compare = not (spend.not_comparable and all(row.not_comparable for row in spend.rows))
    shows_change = can_compare and spend.compared.has_spend and set(spend.by).isdisjoint(NON_RECURRING)
    dimensions = _shown_dimensions(spend)
    padding = [""] * (len(dimensions) - 1)

    shows_success = _shows_success(spend)
    is_shown = [True, bool(spend.unpriced_runs), True, shows_change, shows_success, shows_success]

    def build_row(names: list[str], *figures: str) -> list[str]:
        return [*names, *(figure for figure, shown in zip_longest(figures, is_shown, fillvalue="") if shown)]

    rows = [build_row([_TITLES[dimension] for dimension in dimensions], *_FIGURE_TITLES)]
    cents, size = round_to_cents([row.cost_usd for row in spend.rows]), 0
    for index, row in enumerate(spend.rows):
        names = [_format_key(dimension, row.keys[dimension], escape) for dimension in dimensions]
        cost = format_total(row.cost_usd, cents[index])
        change = wording.format_percent_change(row.cost_usd, row.previous_cost_usd, row.not_comparable)
        passed = "—" if row.success_rate is None else f"{row.success_rate:.0%}"
        per_success = format_cost(row.cost_per_success_usd)
        cells = build_row(names, f"{row.runs:,}", f"{row.unpriced_runs:,}", cost, change, passed, per_success)
        size += len(_markdown_row(cells))
        if size > max_chars:
            rest, rest_cents = spend.rows[index:], sum(cents[index:])
            is_known = any(each.cost_usd is not None for each in rest)
            cost = format_total(rest_cents / 100 if is_known else None, rest_cents)
            rows.append(build_row([counted(len(rest), "more row"), *padding], "", "", cost))
            break
        rows.append(cells)

    cost = format_total(spend.total_usd)
    change = wording.format_total_change(spend)
    return [*rows, build_row([total_title, *padding], f"{spend.runs:,}", f"{spend.unpriced_runs:,}", cost, change)]


def _format_key(dimension: Dimension, key: DimensionValue, escape: Callable[[str], str]) -> str:
    if key is None:
        return "(none)"
    return str(key) if dimension in NON_RECURRING else escape(str(key))


def _escape_for_table(name: str) -> str:
    return code(name, NAME_CHARS).replace("|", "\\|")


def _markdown_row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)
