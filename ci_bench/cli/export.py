import os
from contextlib import AbstractContextManager, closing, nullcontext
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from ci_bench.cli import options
from ci_bench.cli.command import Command
from ci_bench.cli.options import progress_bar
from ci_bench.core import console, files
from ci_bench.spend.export import ExportRequest, export, snapshot_parts
from ci_bench.spend.snapshot import Window

if TYPE_CHECKING:
    from ci_bench.github.client import GitHub


def _export_request(
    repository: str | None, as_of: datetime | None, window_days: int, min_pair_runs: int, min_model_runs: int
) -> ExportRequest:
    last_day = (as_of or datetime.now(UTC)).date()
    return ExportRequest(
        window=Window(last_day, window_days, min_pair_runs, min_model_runs),
        repository=repository,
        repository_of_unnamed_runs=repository or os.environ.get("GITHUB_REPOSITORY"),
        progress=progress_bar,
    )


export_options = options.group(
    "export_request",
    _export_request,
    options.repository,
    click.option(
        "--as-of", metavar="DATE", callback=options.parse_date, help="The window's last day, in UTC.  [default: today]"
    ),
    click.option("--window-days", type=click.IntRange(1, 100_000), default=90, help="The window's length."),
    click.option(
        "--min-pair-runs", type=options.COUNT, default=30, help="A model and job with fewer in the window is thin."
    ),
    click.option(
        "--min-model-runs", type=options.COUNT, default=100, help="A model with fewer runs in all is left out."
    ),
)
github_option = click.option(
    "--github", "ask_github", is_flag=True, help="Ask GitHub which pull requests were merged; reads GITHUB_TOKEN."
)


def open_github(is_wanted: bool) -> "AbstractContextManager[GitHub | None]":
    if not is_wanted:
        return nullcontext()
    from ci_bench.github.client import GitHub

    token = os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN")
    return closing(GitHub(os.environ.get("GITHUB_API_URL"), token))


@click.command("export", cls=Command)
@options.baselines
@export_options
@github_option
@options.as_json
def command(baselines: tuple[str, ...], export_request: ExportRequest, ask_github: bool, as_json: bool) -> None:
    """Show the median and p90 cost of a run, for each model and job."""
    with options.histories_at(baselines) as history, open_github(ask_github) as github:
        snapshot = export(export_request, history, github)
    if as_json:
        click.echo(files.as_json(snapshot))
    else:
        console.show(snapshot_parts(snapshot))
