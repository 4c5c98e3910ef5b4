"""The `compare` command, and the options and the ending that `trial` shares with it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

import click
from msgspec import Struct

from ci_bench.check.output.files import OutputFiles
from ci_bench.cli import Command, options, refuse_options
from ci_bench.compare import output
from ci_bench.compare.comparison import Comparison, compare
from ci_bench.compare.inputs import read_month, read_sides, split_job
from ci_bench.config.files import ThresholdsSource
from ci_bench.config.lookup import resolve_thresholds
from ci_bench.config.thresholds import SetupRule, Thresholds
from ci_bench.core import console, files
from ci_bench.core.errors import CiBenchError, InputError
from ci_bench.core.place import DEFAULT_SERIES, Place, series_name
from ci_bench.core.run import Run

_HOW_TO_ACCEPT = "If this is intended, run the command again with `--accept`."


class VerdictOptions(Struct, frozen=True):
    """How two sides are judged, and where the verdict goes."""

    baseline: str
    thresholds: ThresholdsSource
    thresholds_ref: str | None
    series: str | None
    repository: str | None
    accept: bool
    output_files: OutputFiles
    as_json: bool

    @property
    def place(self) -> Place:
        return Place(series=self.series, repository=self.repository)

    def load_thresholds(self) -> Thresholds:
        return resolve_thresholds(options.thresholds_at_ref(self.thresholds, self.thresholds_ref)).thresholds

    def rule(self, thresholds: Thresholds, runs: Sequence[Run]) -> SetupRule:
        return thresholds.rules(series_name(self.series or "") or runs[0].series or DEFAULT_SERIES).setup

    def compare(
        self, before: Sequence[Run], after: Sequence[Run], thresholds: Thresholds, notes: Sequence[str] = ()
    ) -> Comparison:
        with options.history_at(self.baseline) as history:
            month, month_notes = read_month(history, self.place, thresholds, before)
        rule = self.rule(thresholds, before)
        return compare(before, after, rule, month=month, is_accepted=self.accept, notes=[*notes, *month_notes])

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """Writes an error to the output files too, so that they stop showing an earlier verdict."""
        try:
            yield
        except CiBenchError as error:
            self.output_files.write_error(error)
            raise

    def show(self, comparison: Comparison) -> int:
        """Returns the exit status."""
        output.write_files(self.output_files, comparison, _HOW_TO_ACCEPT)
        if self.as_json:
            click.echo(files.as_json(comparison))
        else:
            console.show(output.terminal(comparison, _HOW_TO_ACCEPT))
        return 1 if comparison.status == "fail" else 0


verdict_options = options.group(
    "verdict",
    VerdictOptions,
    options.baseline,
    options.thresholds,
    options.thresholds_ref,
    click.option("--series", metavar="NAME", help="The job in the history whose monthly bill to estimate."),
    options.repository,
    click.option("--accept", is_flag=True, help="Accept a failing result, like the label ci-bench-accept."),
    options.output_files,
    options.as_json,
)


@click.command("compare", cls=Command, everyday=("--split-at", "--series", "--baseline", "--json"))
@click.argument("sides", nargs=-1, metavar="[BEFORE AFTER]")
@click.option(
    "--split-at",
    metavar="DATE",
    callback=options.parse_date,
    help="Instead of two paths, compare a job's runs in the history before and after this date.",
)
@options.reading
@verdict_options
def command(
    sides: tuple[str, ...], split_at: datetime | None, reading: options.ReadingOptions, verdict: VerdictOptions
) -> None:
    """Compare the cost and success of runs before and after a change.

    BEFORE and AFTER are each a file, a folder or a quoted glob. Runs of the same task are compared with each other. If
    a run names no task, its file's name is used.

    Example: ci-bench compare before.csv after.csv
    """
    with verdict.reporting_errors():
        if len(sides) != (0 if split_at else 2):
            raise InputError(
                "give either two paths, BEFORE and AFTER, or --split-at DATE; quote a glob, so that it stays one path"
            )
        thresholds = verdict.load_thresholds()
        if split_at:
            refuse_options(*options.READING_OPTIONS, because="on runs that are already stored")
            comparison = _compare_stored_runs(split_at, verdict, thresholds)
        else:
            sources = [reading.files([path], task_from_file=True) for path in sides]
            before, after, notes = read_sides(sources, verdict.place, thresholds)
            comparison = verdict.compare(before, after, thresholds, notes)
    raise SystemExit(verdict.show(comparison))


def _compare_stored_runs(time: datetime, verdict: VerdictOptions, thresholds: Thresholds) -> Comparison:
    with options.history_at(verdict.baseline) as history:
        (before, after, notes), month = split_job(history, verdict.place, thresholds, time)
    rule = verdict.rule(thresholds, after)
    return compare(before, after, rule, month=month, is_accepted=verdict.accept, notes=notes, is_in_month=True)
