"""`ci-bench measure`: shows the figures of runs, without judging them."""

import logging

import click

from ci_bench.check.output.run_notes import notes_on_run
from ci_bench.cli import options
from ci_bench.cli.command import Command
from ci_bench.config.files import ThresholdsSource
from ci_bench.core import files
from ci_bench.core.errors import NoSession
from ci_bench.reading.measure import MeasureRequest, measure_runs

log = logging.getLogger(__name__)


@click.command("measure", cls=Command)
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@options.thresholds
@options.reading
@options.series
@options.task
@options.suite
@options.as_json
def command(
    paths: tuple[str, ...],
    thresholds: ThresholdsSource,
    reading: options.ReadingOptions,
    series: str | None,
    task: str | None,
    suite: bool,
    as_json: bool,
) -> None:
    """Show each run's figures, without judging. With --json, one Run a line."""
    source = reading.files(paths, task_from_file=suite)
    guards = options.read_guard_records(paths, series)
    runs = measure_runs(MeasureRequest(source=source, thresholds=thresholds, guards=guards, series=series, task=task))
    if not runs:
        raise NoSession("no session: the guard found a budget spent, and did not start the agent")
    if as_json:
        click.echo("\n".join(files.as_json(run, indent=-1) for run in runs))
    else:
        from ci_bench.check.output import terminal
        from ci_bench.core import console

        console.show([terminal.runs_table(runs)])
    for note in dict.fromkeys(note for run in runs for note in notes_on_run(run)):
        log.info("Note: %s", note)
