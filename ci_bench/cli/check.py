"""The `check` command."""

import logging
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import click

from ci_bench.check.diff.read import OpenChange
from ci_bench.check.inputs import CheckRequest
from ci_bench.check.label import Label, timestamp
from ci_bench.check.output.files import OutputFiles
from ci_bench.check.output.run_notes import MIXED_SOURCES
from ci_bench.check.pipeline import check, decide_error, publish_error
from ci_bench.check.report import Report
from ci_bench.cli import Command, options, refuse_options
from ci_bench.cli.options import terminal_is_narrower_than
from ci_bench.config.files import ThresholdsSource
from ci_bench.core import files
from ci_bench.core.errors import InputError
from ci_bench.core.place import Place
from ci_bench.history.store import History
from ci_bench.reading.guard_records import NO_GUARDS
from ci_bench.reading.sources import NoAgent, SessionFiles, StoredRuns, parse_stored_runs

log = logging.getLogger(__name__)


class _CheckCommand(Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Writes a usage error to the output files too, so that they stop showing an earlier check's verdict."""
        try:
            return super().parse_args(ctx, list(args))  # click empties the list that it is given
        except click.UsageError as error:
            typed = {option.name: Path(values[-1]) for option, values in self.typed_values(args).items()}
            options.make_output_files(typed.get("junit"), typed.get("summary")).write_error(error.format_message())
            raise


def _label(accept: bool, accepted_at: datetime | None) -> Label:
    if accepted_at:
        return Label("on", added_at=timestamp(accepted_at))
    return Label("on" if accept else "off")


@click.command("check", cls=_CheckCommand, everyday=("--series", "--baseline", "--save", "--thresholds", "--accept"))
@click.argument("targets", nargs=-1, metavar="[PATH... | ID | latest [N]]")
@options.baseline
@options.thresholds
@options.thresholds_ref
@options.reading
@options.place
@options.monitor
@options.diff
@click.option("--no-agent", is_flag=True, help="Judge only the change in --diff, without any run.")
@click.option("--suite", is_flag=True, help="Judge the runs together, so that one expensive run only warns.")
@options.group(
    "label",
    _label,
    click.option("--accept", is_flag=True, help="Accept an intended increase, like the label ci-bench-accept."),
    click.option(
        "--accepted-at",
        metavar="TIME",
        callback=options.parse_date,
        help="Like --accept, but for the pull request's last failure that was saved before this time.",
    ),
)
@click.option("--save", is_flag=True, help="Add the runs, and any accepted --diff, to the history.")
@options.output_files
@click.option(
    "--on-error",
    type=click.Choice(["fail", "warn"], case_sensitive=False),
    default="fail",
    help="With warn, an error such as an outage exits with 0. A wrong option, input or change still exits with 2.",
)
@options.as_json
def command(
    targets: tuple[str, ...],
    baseline: str,
    thresholds: ThresholdsSource,
    thresholds_ref: str | None,
    reading: options.ReadingOptions,
    place: Place,
    monitor: options.MonitorOptions,
    change: OpenChange | None,
    no_agent: bool,
    suite: bool,
    label: Label,
    save: bool,
    output_files: OutputFiles,
    on_error: str,
    as_json: bool,
) -> None:
    """Compare runs with their job's past runs, and fail those that cost far more.

    PATH is the agent's session file, a folder, a glob, or - for standard input. To judge runs that are already in the
    history, give a run's ID or `latest [N]` instead; options such as --pull-request then narrow the search. The
    default is `latest`.

    Example: ci-bench check session.jsonl --series review --save
    """
    try:
        request = CheckRequest(
            source=_diff_only_source(targets, change, place) if no_agent else _run_source(targets, reading, suite),
            place=place,
            thresholds=options.thresholds_at_ref(thresholds, thresholds_ref),
            files=output_files,
            show=_print_json if as_json else _print_tables,
            change=change,
            guards=NO_GUARDS if no_agent else options.read_guard_records(targets, place.series),
            suite=suite,
            label=label,
            tolerates_errors=on_error == "warn",
            suggests_options=True,
        )
        with ExitStack() as stack:
            history, save_to = _open_histories(stack, baseline, monitor, save)
            decision = check(request, history, save_to=save_to)
    except Exception as error:
        decision = decide_error(error, tolerates_errors=on_error == "warn")

    if decision.error:
        publish_error(decision, output_files)
        if not decision.is_tolerated:
            for estimate in decision.estimates:
                log.info("%s", estimate)
            raise decision.error
        log.warning("Could not judge: %s", decision.error)
    raise SystemExit(decision.exit_status)


def _run_source(targets: tuple[str, ...], reading: options.ReadingOptions, suite: bool) -> SessionFiles | StoredRuns:
    stored_runs = parse_stored_runs(targets)
    if stored_runs:
        refuse_options(*options.READING_OPTIONS, because="on a run that is already stored")
    return stored_runs or reading.files(targets, task_from_file=suite)


def _diff_only_source(targets: tuple[str, ...], change: OpenChange | None, place: Place) -> NoAgent:
    if targets or change is None:
        raise InputError("--no-agent needs --diff, and judges no run; give --diff BASE..HEAD, and no PATH or ID")
    refuse_options(*options.READING_OPTIONS, "--suite", because="with --no-agent")
    return NoAgent(any_series=not place.series)


def _open_histories(
    stack: ExitStack, baseline: str, monitor: options.MonitorOptions, save: bool
) -> tuple[History, History | None]:
    """Returns the history to compare with and the one to save to. They differ with the read-only Agent Monitor."""
    server = monitor.open()
    if server is None:
        store = stack.enter_context(options.history_at(baseline))
        return store, store if save else None
    stack.enter_context(server)
    if save:
        return server, stack.enter_context(options.history_at(baseline))
    refuse_options("--baseline", because="with --monitor, unless --save is given too")
    return server, None


def _print_json(report: Report, how_to_accept: str | None) -> None:
    if report.runs and MIXED_SOURCES in report.runs[0].notes:  # a program that reads the JSON would not pass this on
        log.warning("%s", MIXED_SOURCES.removeprefix("Warning: "))
    click.echo(files.as_json(report))


def _print_tables(report: Report, how_to_accept: str | None) -> None:
    from ci_bench.check.output import terminal
    from ci_bench.core import console

    console.show(terminal.render_report(report, how_to_accept, narrow=terminal_is_narrower_than(terminal.TABLE_WIDTH)))
