"""The `trial` command, which runs tasks under two setups and compares them."""

import os
from pathlib import Path

import click

from ci_bench.cli import Command, options
from ci_bench.cli.compare import VerdictOptions, verdict_options
from ci_bench.compare.inputs import read_month
from ci_bench.compare.trial import Trial
from ci_bench.core import files
from ci_bench.core.errors import EXIT_ERROR, InputError
from ci_bench.core.place import series_name
from ci_bench.core.processes import can_signal


@click.command("trial", cls=Command)
@click.argument("file", type=options.FILE)
@click.option(
    "--max-usd",
    metavar="USD",
    required=True,
    callback=options.parse_usd,
    help="The budget, over all starts of this trial.",
)
@click.option("--repeats", metavar="N", type=click.IntRange(1, 1000), default=1, help="Pairs of runs for each task.")
@click.option(
    "--output",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the results and logs here.  [default: in ~/.local/state/ci-bench/trials]",
)
@verdict_options
def command(file: Path, max_usd: float, repeats: int, output: Path | None, verdict: VerdictOptions) -> None:
    """Run tasks under two setups, and compare them.

    Each run gets a fresh copy of the repository. Started again, the trial pays only for the runs that it still lacks.
    """
    with verdict.reporting_errors():
        if not can_signal():
            raise InputError("a trial needs Linux, since only there can the guard keep the budget; use a container")
        thresholds, series = verdict.load_thresholds(), series_name(verdict.series or "") or None
        trial = Trial(file, output, os.environ, thresholds, series=series, max_usd=max_usd, repeats=repeats)
        # What would keep the verdict from being shown must fail before anything is paid.
        with options.history_at(verdict.baseline) as history:
            read_month(history, verdict.place, thresholds, [])
        for path in filter(None, (verdict.output_files.junit, verdict.output_files.summary)):
            files.write_output(path, "", append=True)
        before, after = trial.run()
        comparison = verdict.compare(before, after, thresholds, trial.notes())
    raise SystemExit(verdict.show(comparison) or (EXIT_ERROR if trial.has_failed_to_run else 0))
