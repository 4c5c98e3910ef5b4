import click

from ci_bench.analysis.backtest import BacktestRequest, backtest_history, backtest_parts
from ci_bench.cli import options
from ci_bench.cli.command import Command
from ci_bench.cli.options import progress_bar
from ci_bench.config.files import ThresholdsSource
from ci_bench.core import console, files


@click.command("backtest", cls=Command)
@options.baseline
@options.thresholds
@options.series
@options.repository
@options.default_branch
@options.as_json
def command(
    baseline: str,
    thresholds: ThresholdsSource,
    series: str | None,
    repository: str | None,
    default_branch: str | None,
    as_json: bool,
) -> None:
    """Replay the history: what these thresholds would have failed, and how large a rise they catch."""
    request = BacktestRequest(
        thresholds=thresholds,
        series=series,
        repository=repository,
        default_branch=default_branch,
        progress=progress_bar,
    )
    with options.history_at(baseline) as history:
        results = backtest_history(request, history)
    if as_json:
        click.echo(files.as_json({"schema": 1, "series": results}))
    else:
        console.show(backtest_parts(results))
