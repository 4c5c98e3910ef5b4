"""The `backtest` and `waste` commands. Each imports its implementation when it runs."""

import click

from ci_bench.cli import Command, options
from ci_bench.config.files import ThresholdsSource
from ci_bench.config.lookup import resolve_thresholds
from ci_bench.core import console, files
from ci_bench.reading.waste_index import DEFAULT_BUDGET, DEFAULT_KEEP


@click.command("backtest", cls=Command)
@options.baselines
@options.thresholds
@options.series
@options.repository
@options.default_branch
@options.as_json
def backtest_command(
    baselines: tuple[str, ...],
    thresholds: ThresholdsSource,
    series: str | None,
    repository: str | None,
    default_branch: str | None,
    as_json: bool,
) -> None:
    """Show which past runs the check would have failed."""
    from ci_bench.analysis.backtest import backtest_history, render_backtest

    with options.histories_at(baselines) as history:
        resolved = resolve_thresholds(thresholds).thresholds
        results = backtest_history(history, resolved, series, repository, default_branch, options.progress_bar)
    if as_json:
        click.echo(files.as_json({"schema": 1, "series": results}))
    else:
        console.show(render_backtest(results))


@click.command("waste", cls=Command)
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--keep", type=options.COUNT, default=DEFAULT_KEEP, help="Recent tool results that are not trimmed.")
@click.option(
    "--budget", metavar="N", type=click.IntRange(1, 10**12), default=DEFAULT_BUDGET, help="Trim a turn to N tokens."
)
@options.format
@options.as_json
def waste_command(paths: tuple[str, ...], keep: int, budget: int, format: str | None, as_json: bool) -> None:
    """Show how many of a session's tokens were sent again.

    This is the Token Waste Index. PATH is an agent's transcript, or a JSON list of {role, content, name} messages.
    """
    from ci_bench.analysis.waste import measure_waste, render_waste, waste_document

    sessions = measure_waste(paths, format, keep, budget, options.usable_cores(), options.progress_bar)
    if as_json:
        click.echo(files.as_json(waste_document(sessions, keep, budget)))
    else:
        console.show(render_waste(sessions))
