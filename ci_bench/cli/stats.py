"""The `stats` command. It needs none of `cli.options`, and starts faster in a module of its own."""

from pathlib import Path

import click

from ci_bench.analysis.stats import Method, collect_values, print_stats, read_events, stats_document
from ci_bench.cli import Command, refuse_options
from ci_bench.core import files


@click.command("stats", cls=Command)
@click.argument("file")
@click.argument("fields", nargs=-1, required=True, metavar="FIELD...")
@click.option(
    "--method", type=click.Choice(["nearest", "linear"], False), default="nearest", help="How to compute percentiles."
)
@click.option("--kind", help="Count only lines whose `kind` has this value.")
@click.option("--lane", help="Count only lines whose `lane` has this value.")
@click.option("--where", multiple=True, metavar="KEY=VALUE", help="Count only lines with this value. Repeatable.")
@click.option("--by", metavar="FIELD", help="Show a row for each value of this field.")
@click.option("--histogram", is_flag=True, help="Draw a histogram of each field.")
@click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
def command(
    file: str,
    fields: tuple[str, ...],
    method: Method,
    kind: str | None,
    lane: str | None,
    where: tuple[str, ...],
    by: str | None,
    histogram: bool,
    as_json: bool,
) -> None:
    """Show the mean and percentiles of fields in a JSONL file.

    FILE is a history or a trace, or - for standard input. A FIELD may be a dotted path, such as usage.cost.
    """
    if as_json:
        refuse_options("--histogram", because="with --json")
    conditions = list(map(_parse_condition, where))
    if kind is not None:
        conditions.append(("kind", kind))
    if lane is not None:
        conditions.append(("lane", lane))

    path = None if file == "-" else Path(file)
    groups = collect_values(read_events(path, conditions), fields, by)
    if as_json:
        click.echo(files.as_json(stats_document(groups, by, method)))
    else:
        print_stats(groups, fields, by, method, with_histograms=histogram)


def _parse_condition(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise click.BadParameter("the = is missing; write it as KEY=VALUE", param_hint="--where")
    return key, value
