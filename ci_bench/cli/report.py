from datetime import UTC, datetime
from pathlib import Path

import click

from ci_bench.cli import options
from ci_bench.cli.command import Command
from ci_bench.cli.export import export_options, github_option, open_github
from ci_bench.config.files import ThresholdsSource
from ci_bench.spend.export import ExportRequest
from ci_bench.spend.page.build import PageRequest, write_page, wrote_page


@click.command("report", cls=Command)
@options.baselines
@options.thresholds
@options.default_branch
@export_options
@github_option
@click.option("--output", "-o", type=options.FILE, default="ci-bench-report.html", help="The page to write.")
def command(
    baselines: tuple[str, ...],
    thresholds: ThresholdsSource,
    default_branch: str | None,
    export_request: ExportRequest,
    ask_github: bool,
    output: Path,
) -> None:
    """Write the month's spend, what changed and each job's charts as one HTML page that opens offline."""
    request = PageRequest(
        export=export_request,
        thresholds=thresholds,
        default_branch=default_branch,
        output=output,
        now=datetime.now(UTC),
    )
    with options.histories_at(baselines) as history, open_github(ask_github) as github:
        run_count = write_page(request, history, github)
    click.echo(wrote_page(output, run_count))
