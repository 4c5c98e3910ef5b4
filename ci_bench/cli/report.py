from pathlib import Path
from typing import Any

import click

from ci_bench import units
from ci_bench.cli import options
from ci_bench.cli.export import load_snapshot
from ci_bench.errors import needs_extra
from ci_bench.render.files import write
from ci_bench.timelines import timelines


@click.command("report")
@options.baseline
@options.thresholds
@options.repository
@options.window
@click.option("--output", "-o", type=options.FILE, default="ci-bench-report.html", help="The page to write.")
def command(output: Path, **given: Any) -> None:
    """Write the history as one HTML page that opens offline."""
    with needs_extra("report", "The HTML report"):
        from ci_bench.render.html import page

    runs, rule, snapshot = load_snapshot(given)
    write(output, page(snapshot, timelines(runs, given["thresholds"], rule, options.progress)))
    click.echo(f"Wrote {output} from {units.counted(len(runs), 'run')}")
