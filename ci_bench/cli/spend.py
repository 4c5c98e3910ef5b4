import logging
from datetime import UTC, date, datetime

import click

from ci_bench.cli import options
from ci_bench.cli.command import Command, refuse_options
from ci_bench.config.files import ThresholdsSource
from ci_bench.core import console, files, parse
from ci_bench.core.period import Period, month_of
from ci_bench.core.text import for_log
from ci_bench.spend.command import SpendRequest, spend
from ci_bench.spend.output import as_csv, as_markdown, as_record, spend_parts
from ci_bench.spend.totals import DIMENSIONS, Dimension

log = logging.getLogger(__name__)
_DIMENSIONS: dict[str, Dimension] = {name: name for name in DIMENSIONS} | {"job": "series"}
_BY = ", ".join(name.replace("_", "-") for name in DIMENSIONS)


def _parse_month(context: click.Context, parameter: click.Parameter, text: str | None) -> Period | None:
    if text is None:
        return None
    if text.strip().lower() == "last":
        return month_of(datetime.now(UTC).date()).before()
    try:
        return month_of(parse.month(text))
    except ValueError as error:
        raise click.BadParameter(f"{text!r} {error}") from None


def _parse_by(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> list[Dimension]:
    dimensions = []
    for word in ",".join(values).split(","):
        if parse.snake_case(word) not in _DIMENSIONS:
            raise click.BadParameter(f"{word!r} is not one of {_BY}")
        dimensions.append(_DIMENSIONS[parse.snake_case(word)])
    return dimensions


def _period(month: Period | None, first: datetime | None, last: datetime | None) -> Period:
    if month:
        refuse_options("--from", "--to", because="with --month")
        return month
    today = datetime.now(UTC).date()
    if first is None and last is None:
        return month_of(today)
    last_day: date = last.date() if last else today
    first_day = first.date() if first else last_day.replace(day=1)
    if first_day > last_day:
        raise click.UsageError(f"--from, {first_day}, is after {'--to' if last else 'today'}, {last_day}")
    return Period(first_day, last_day)


period_options = options.group(
    "period",
    _period,
    click.option("--month", metavar="YYYY-MM", callback=_parse_month, help="Or `last`.  [default: this month]"),
    click.option("--from", "first", metavar="DATE", callback=options.parse_date, help="The first day, in UTC."),
    click.option("--to", "last", metavar="DATE", callback=options.parse_date, help="The last day, which counts too."),
)


@click.command("spend", cls=Command)
@period_options
@click.option(
    "--by",
    metavar="KEY",
    multiple=True,
    default=["repository", "series"],
    callback=_parse_by,
    help=f"{_BY}. Repeatable.",
)
@options.baselines
@options.repository
@options.thresholds
@options.as_json
@click.option("--csv", "to_csv", is_flag=True, help="Print only the rows, as CSV.")
@click.option("--markdown", "to_markdown", is_flag=True, help="Print Markdown, for an issue or a job summary.")
def command(
    period: Period,
    by: list[Dimension],
    baselines: tuple[str, ...],
    repository: str | None,
    thresholds: ThresholdsSource,
    as_json: bool,
    to_csv: bool,
    to_markdown: bool,
) -> None:
    """Show what a month has cost, on what, and why it differs from the month before."""
    if as_json + to_csv + to_markdown > 1:
        raise click.UsageError("choose one of --json, --csv and --markdown")
    request = SpendRequest(period=period, by=by, repository=repository, thresholds=thresholds, now=datetime.now(UTC))
    with options.histories_at(baselines) as history:
        result = spend(request, history)
    if as_json:
        click.echo(files.as_json(as_record(result)))
    elif to_markdown:
        click.echo(for_log(as_markdown(result)))
    elif to_csv:
        click.echo(for_log(as_csv(result)), nl=False)
        for note in result.notes:
            log.info("Note: %s", note)
    else:
        console.show(spend_parts(result))
