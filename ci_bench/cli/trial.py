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


@click.command("trial", cls=Command, everyday=("--max-usd", "--repeats", "--output", "--series"))
@click.argument("file", type=options.FILE)
@click.option(
    "--max-usd", metavar="USD", required=True, callback=options.parse_usd, help="The budget, including earlier starts."
)
@click.option("--repeats", metavar="N", type=click.IntRange(1, 1000), default=1, help="Runs of each task per setup.")
@click.option(
    "--output",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the results and logs in this folder.  [default: under ~/.local/state/ci-bench/trials]",
)
@verdict_options
def command(file: Path, max_usd: float, repeats: int, output: Path | None, verdict: VerdictOptions) -> None:
    """Run your tasks with two setups of an agent, and compare cost and success.

    FILE is YAML with the agent's command (`run`), the two setups (`before` and `after`) and the `tasks`. Each run gets
    a fresh copy of the repository, and costs real money. If you start the trial again, finished runs are reused.

    Example: ci-bench trial trial.yaml --max-usd 20
    """
    with verdict.reporting_errors():
        if not can_signal():
            raise InputError("a trial needs Linux, to stop the agent at the budget; run it in a Linux container")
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
