from datetime import datetime, time

import click

from ci_bench.check.diff.read import OpenChange
from ci_bench.cli import options
from ci_bench.cli.command import Command
from ci_bench.config.files import ThresholdsSource
from ci_bench.core import console, files, parse
from ci_bench.spend.estimate import EstimateRequest, estimate, estimate_parts


def _parse_tokens(context: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    try:
        tokens = int(parse.number(text.strip().lstrip("+-"), whole=True))
    except ValueError as error:
        raise click.BadParameter(f"{text!r} {error}") from None
    return -tokens if text.strip().startswith("-") else tokens


@click.command("estimate", cls=Command)
@click.option("--model", metavar="NAME", help="Put this in place of each run's costliest model.")
@click.option(
    "--add-tokens", metavar="N", callback=_parse_tokens, help="Add N tokens to every prompt; N may be negative."
)
@options.diff
@options.baseline
@options.thresholds
@options.series
@options.repository
@click.option(
    "--as-of", metavar="DATE", callback=options.parse_date, help="The last of the 30 days, in UTC.  [default: now]"
)
@options.as_json
def command(
    model: str | None,
    add_tokens: int | None,
    change: OpenChange | None,
    baseline: str,
    thresholds: ThresholdsSource,
    series: str | None,
    repository: str | None,
    as_of: datetime | None,
    as_json: bool,
) -> None:
    """Price a change on the runs of the last 30 days, without running an agent."""
    if not model and add_tokens is None and change is None:
        raise click.UsageError("say what changes, with --model, --add-tokens or --diff")
    request = EstimateRequest(
        thresholds=thresholds,
        series=series,
        repository=repository,
        as_of=datetime.combine(as_of, time.max, as_of.tzinfo) if as_of else None,
        model=model,
        added_tokens=add_tokens or 0,
        change=change,
    )
    with options.history_at(baseline) as history:
        result = estimate(request, history)
    if as_json:
        click.echo(files.as_json(result))
    else:
        console.show(estimate_parts(result))
