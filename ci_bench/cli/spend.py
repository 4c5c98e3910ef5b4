"""The commands that account for spend: `spend`, `savings`, `estimate`, `export` and `report`.

Each imports its implementation when it runs, so that it loads only the libraries that it needs.
"""

import logging
import os
from contextlib import closing
from datetime import UTC, datetime, time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ci_bench.cli import Command, options, refuse_options
from ci_bench.config.files import ThresholdsSource
from ci_bench.config.lookup import resolve_thresholds
from ci_bench.core import console, files, parse
from ci_bench.core.errors import needs_extra
from ci_bench.core.text import counted, for_log
from ci_bench.history.sums import Period, month_containing
from ci_bench.spend.totals import DIMENSIONS, Dimension
from ci_bench.spend.window import LoadedWindow, ReportWindow, load_window, look_up_merges

if TYPE_CHECKING:
    from ci_bench.check.diff.read import OpenChange

log = logging.getLogger(__name__)
_DIMENSIONS: dict[str, Dimension] = {name: name for name in DIMENSIONS} | {"job": "series"}
_DIMENSION_LIST = ", ".join(name.replace("_", "-") for name in DIMENSIONS)


def _parse_month(context: click.Context, parameter: click.Parameter, text: str | None) -> Period | None:
    if text is None:
        return None
    if text.strip().lower() == "last":
        return month_containing(datetime.now(UTC).date()).previous()
    try:
        return month_containing(parse.month(text))
    except ValueError as error:
        raise click.BadParameter(f"{text!r} {error}") from None


def _parse_by(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> list[Dimension]:
    dimensions = []
    for word in ",".join(values).split(","):
        if parse.snake_case(word) not in _DIMENSIONS:
            raise click.BadParameter(f"{word!r} is not a way to group runs; choose from {_DIMENSION_LIST}")
        dimensions.append(_DIMENSIONS[parse.snake_case(word)])
    return dimensions


def _choose_period(month: Period | None, first: datetime | None, last: datetime | None) -> Period:
    if month:
        refuse_options("--from", "--to", because="with --month")
        return month
    today = datetime.now(UTC).date()
    if first is None and last is None:
        return month_containing(today)
    last_day = last.date() if last else today
    first_day = first.date() if first else last_day.replace(day=1)
    if first_day > last_day:
        end = "--to" if last else "today"
        raise click.UsageError(f"--from ({first_day}) is after {end} ({last_day}); choose an earlier first day")
    return Period(first_day, last_day)


_period_options = options.group(
    "period",
    _choose_period,
    click.option(
        "--month", metavar="YYYY-MM", callback=_parse_month, help="The month to show, or `last`.  [default: this month]"
    ),
    click.option("--from", "first", metavar="DATE", callback=options.parse_date, help="The first day to show, in UTC."),
    click.option("--to", "last", metavar="DATE", callback=options.parse_date, help="The last day to show, in UTC."),
)


_markdown_option = click.option(
    "--markdown", "as_markdown", is_flag=True, help="Print Markdown, for an issue or a workflow's summary."
)
_last_of_30_days_option = click.option(
    "--as-of", metavar="DATE", callback=options.parse_date, help="End the 30 days on this day, in UTC.  [default: now]"
)
_budget_option = click.option(
    "--budget", "budget_usd", metavar="USD", callback=options.parse_usd, help="A monthly budget for everything shown."
)


@click.command("spend", cls=Command)
@_period_options
@click.option(
    "--by",
    metavar="KEY",
    multiple=True,
    default=["repository", "series"],
    callback=_parse_by,
    help=f"Group the rows by {_DIMENSION_LIST}. `series` is the job. Repeatable.",
)
@_budget_option
@options.baselines
@options.repository
@options.thresholds
@options.as_json
@click.option("--csv", "as_csv", is_flag=True, help="Print only the rows, as CSV.")
@_markdown_option
def spend_command(
    period: Period,
    by: list[Dimension],
    budget_usd: float | None,
    baselines: tuple[str, ...],
    repository: str | None,
    thresholds: ThresholdsSource,
    as_json: bool,
    as_csv: bool,
    as_markdown: bool,
) -> None:
    """Show what agents cost this month, and why that changed."""
    from ci_bench.spend.command import (
        list_all_notes,
        render_csv,
        render_markdown,
        render_terminal,
        report_spend,
        to_json_document,
    )

    if as_json + as_csv + as_markdown > 1:
        raise click.UsageError("only one format can be printed; choose one of --json, --csv and --markdown")
    if not period.is_month:
        refuse_options("--budget", because="unless the period is one calendar month")
    with options.histories_at(baselines) as history:
        resolved = resolve_thresholds(thresholds).thresholds
        spend = report_spend(history, period, by, repository, resolved, datetime.now(UTC), budget_usd)
    if as_json:
        click.echo(files.as_json(to_json_document(spend)))
    elif as_markdown:
        click.echo(for_log(render_markdown(spend)))
    elif as_csv:
        click.echo(for_log(render_csv(spend)), nl=False)
        for note in list_all_notes(spend):
            log.info("Note: %s", note)
    else:
        console.show(render_terminal(spend))


@click.command("savings", cls=Command)
@_last_of_30_days_option
@click.option("--top", metavar="N", type=options.COUNT, default=10, help="Show this many items. JSON has all of them.")
@options.baselines
@options.repository
@options.thresholds
@options.as_json
@_markdown_option
def savings_command(
    as_of: datetime | None,
    top: int,
    baselines: tuple[str, ...],
    repository: str | None,
    thresholds: ThresholdsSource,
    as_json: bool,
    as_markdown: bool,
) -> None:
    """Show how to spend less, judging by the last 30 days."""
    from ci_bench.spend.savings.command import render_markdown, render_terminal, report_savings

    if as_json:
        refuse_options("--markdown", "--top", because="with --json")
    now = datetime.now(UTC)
    with options.histories_at(baselines) as history:
        resolved = resolve_thresholds(thresholds).thresholds
        savings = report_savings(history, (as_of or now).date(), repository, resolved, now, options.progress_bar)
    if as_json:
        click.echo(files.as_json(savings))
    elif as_markdown:
        click.echo(for_log(render_markdown(savings, top)))
    else:
        console.show(render_terminal(savings, top))


def _parse_tokens(context: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    try:
        tokens = int(parse.number(text.strip().lstrip("+-"), whole=True))
    except ValueError as error:
        raise click.BadParameter(f"{text!r} {error}") from None
    return -tokens if text.strip().startswith("-") else tokens


@click.command("estimate", cls=Command)
@click.option("--model", metavar="NAME", help="Price a switch of each run's main model to this one.")
@click.option(
    "--add-tokens", metavar="N", callback=_parse_tokens, help="Price N more tokens in every prompt, or fewer with -N."
)
@options.diff
@options.baselines
@options.thresholds
@options.series
@options.repository
@_last_of_30_days_option
@options.as_json
def estimate_command(
    model: str | None,
    add_tokens: int | None,
    change: "OpenChange | None",
    baselines: tuple[str, ...],
    thresholds: ThresholdsSource,
    series: str | None,
    repository: str | None,
    as_of: datetime | None,
    as_json: bool,
) -> None:
    """Price a new model or prompt without running an agent."""
    from ci_bench.spend.estimate import estimate_change, load_recent_months, render_estimate

    if not model and add_tokens is None and change is None:
        raise click.UsageError("there is no change to price; name one with --model, --add-tokens or --diff")
    end = datetime.combine(as_of, time.max, as_of.tzinfo) if as_of else datetime.now(UTC)
    with options.histories_at(baselines) as history:
        resolved = resolve_thresholds(thresholds).thresholds
        months, notes = load_recent_months(history, resolved, series, repository, end)
    result = estimate_change(months, resolved, model, add_tokens or 0, change)
    result.notes += notes
    if as_json:
        click.echo(files.as_json(result))
    else:
        console.show(render_estimate(result))


def _build_window(as_of: datetime | None, window_days: int, min_pair_runs: int, min_model_runs: int) -> ReportWindow:
    return ReportWindow((as_of or datetime.now(UTC)).date(), window_days, min_pair_runs, min_model_runs)


_window_options = options.group(
    "window",
    _build_window,
    click.option(
        "--as-of", metavar="DATE", callback=options.parse_date, help="The last day to cover, in UTC.  [default: today]"
    ),
    click.option("--window-days", metavar="N", type=click.IntRange(1, 100_000), default=90, help="Cover N days."),
    click.option("--min-pair-runs", type=options.COUNT, default=30, help="Hide the figures of rows with fewer runs."),
    click.option("--min-model-runs", type=options.COUNT, default=100, help="Hide models with fewer runs in all."),
)
_github_option = click.option(
    "--github", "ask_github", is_flag=True, help="Ask GitHub which pull requests were merged, using GITHUB_TOKEN."
)


@click.command("export", cls=Command)
@options.baselines
@options.thresholds
@options.repository
@_window_options
@_github_option
@options.as_json
def export_command(
    baselines: tuple[str, ...],
    thresholds: ThresholdsSource,
    repository: str | None,
    window: ReportWindow,
    ask_github: bool,
    as_json: bool,
) -> None:
    """Show the usual cost of a run, by model and job."""
    from ci_bench.spend.export import render_snapshot, take_snapshot

    with options.histories_at(baselines) as history:
        loaded = load_window(history, window, repository, resolve_thresholds(thresholds).thresholds.earlier_names)
    if ask_github:
        _add_merges_from_github(loaded, repository)
    snapshot = take_snapshot(loaded)
    if as_json:
        click.echo(files.as_json(snapshot))
    else:
        console.show(render_snapshot(snapshot))


@click.command("report", cls=Command)
@options.baselines
@options.thresholds
@options.default_branch
@options.repository
@_window_options
@_github_option
@_budget_option
@click.option("--output", "-o", type=options.FILE, default="ci-bench-report.html", help="The HTML file to write.")
def report_command(
    baselines: tuple[str, ...],
    thresholds: ThresholdsSource,
    default_branch: str | None,
    repository: str | None,
    window: ReportWindow,
    ask_github: bool,
    budget_usd: float | None,
    output: Path,
) -> None:
    """Write spend, savings and charts as one HTML page."""
    from ci_bench.spend.page.content import build_content

    now = datetime.now(UTC)
    with options.histories_at(baselines) as history:
        with needs_extra("report", "The HTML report"):
            from ci_bench.spend.page.html import render_page
        resolved = resolve_thresholds(thresholds).thresholds
        loaded = load_window(history, window, repository, resolved.earlier_names)
    if ask_github:
        _add_merges_from_github(loaded, repository)
    content = build_content(loaded, resolved, default_branch, budget_usd, now, options.progress_bar)
    files.write_output(output, render_page(content))
    click.echo(f"Wrote {output} from {counted(len(content.runs), 'run')}")


def _add_merges_from_github(loaded: LoadedWindow, repository: str | None) -> None:
    from ci_bench.github.client import GitHub

    token = os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN")
    with closing(GitHub(os.environ.get("GITHUB_API_URL"), token)) as github:
        look_up_merges(loaded, github, repository or os.environ.get("GITHUB_REPOSITORY"), options.progress_bar)
