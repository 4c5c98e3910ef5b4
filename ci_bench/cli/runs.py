"""The `measure` and `record` commands, which read runs without judging them."""

import logging
from contextlib import ExitStack
from typing import get_args

import click
from msgspec import structs

from ci_bench.check.output.run_notes import notes_on_run
from ci_bench.cli import Command, options, refuse_options
from ci_bench.config.files import ThresholdsSource
from ci_bench.config.lookup import resolve_thresholds
from ci_bench.config.thresholds import FieldName
from ci_bench.core import files
from ci_bench.core.errors import NoSession
from ci_bench.core.place import Place
from ci_bench.core.text import counted, for_log, list_first_names
from ci_bench.history import is_remote
from ci_bench.reading.measure import measure_runs
from ci_bench.reading.record import RecordResult, record

log = logging.getLogger(__name__)


@click.command("measure", cls=Command)
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@options.thresholds
@options.reading
@options.group("place", Place, options.series, options.task, options.passed)
@options.suite
@options.as_json
def measure_command(
    paths: tuple[str, ...],
    thresholds: ThresholdsSource,
    reading: options.ReadingOptions,
    place: Place,
    suite: bool,
    as_json: bool,
) -> None:
    """Show each run's cost, tokens and tool calls, without judging it.

    PATH is the agent's session file, a folder, a glob, or - for standard input. With --json, each run is one line.
    """
    source = reading.files(paths, task_from_file=suite)
    guards = options.read_guard_records(paths, place.series)
    runs = measure_runs(source, thresholds, guards, place)
    if not runs:
        raise NoSession("no session: the guard did not start the agent, since a budget is spent; raise it, or wait")
    if as_json:
        click.echo("\n".join(files.as_json(run, indent=-1) for run in runs))
    else:
        from ci_bench.check.output import terminal
        from ci_bench.core import console

        console.show([terminal.runs_table(runs)])
    for note in dict.fromkeys(note for run in runs for note in notes_on_run(run)):
        log.info("Note: %s", note)


def _parse_fields(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    fields = {name.strip(): column.strip() for name, _, column in (pair.partition("=") for pair in pairs)}
    if not all(name in get_args(FieldName) and column for name, column in fields.items()):
        raise click.BadParameter(f"write NAME=COLUMN, where NAME is one of {', '.join(get_args(FieldName))}")
    return fields


@click.command("record", cls=Command, everyday=("--baseline", "--series", "--field"))
@click.argument("sources", nargs=-1, metavar="[PATH | HISTORY]...")
@options.baseline
@options.thresholds
@options.reading
@options.place
@options.monitor
@options.suite
@click.option(
    "--field",
    "fields",
    metavar="NAME=COLUMN",
    multiple=True,
    callback=_parse_fields,
    help="Read the field NAME from your own column or key, as in cost_usd=price. Repeatable.",
)
@click.option(
    "--replace/--no-replace",
    default=None,
    help="If rows without ids have changed, replace the stored rows or keep both.  [default: stop with an error]",
)
@options.as_json
def record_command(
    sources: tuple[str, ...],
    baseline: str,
    thresholds: ThresholdsSource,
    reading: options.ReadingOptions,
    place: Place,
    monitor: options.MonitorOptions,
    suite: bool,
    fields: dict[str, str],
    replace: bool | None,
    as_json: bool,
) -> None:
    """Add runs to the history, without judging them.

    PATH holds agents' sessions, the output of `measure --json`, or your own CSV or JSON log. HISTORY is another history
    to copy from. A run that is already stored is updated, not added again. If any input is wrong, nothing is stored.

    Example: ci-bench record sessions/ --series review
    """
    if not sources and not monitor.monitor_url:
        raise click.UsageError("there is nothing to record; give a PATH, or a server with --monitor")
    paths = [source for source in sources if not is_remote(source)]
    if not paths:
        refuse_options(*options.READING_OPTIONS, "--suite", "--field", "--replace", because="when no file is read")

    with ExitStack() as stack:
        others = [stack.enter_context(options.history_at(source)) for source in sources if is_remote(source)]
        server = monitor.open()
        if server:
            others.append(stack.enter_context(server))
        session_files = reading.files(paths, task_from_file=suite) if paths else None
        guards = options.read_guard_records()
        history = stack.enter_context(options.history_at(baseline))
        resolved = resolve_thresholds(thresholds).thresholds
        resolved = structs.replace(resolved, fields=resolved.fields | fields)
        result = record(
            history, session_files, others, place=place, thresholds=resolved, guards=guards, replace=replace
        )
    _show_recorded(result, history.name, as_json)


def _show_recorded(result: RecordResult, history_name: str, as_json: bool) -> None:
    if result.still_running:
        log.info("Left out %s still running; record again later", counted(result.still_running, "session"))
    if result.other_repositories:
        runs, names = counted(result.other_repositories.total(), "run"), list_first_names(result.other_repositories)
        log.warning("--repository applies only to runs that name no repository, so %s stayed in %s", runs, names)
    if as_json:
        click.echo(files.as_json({"read": result.read, "added": result.added, "replaced": result.replaced}))
        return
    sentence = f"Recorded {counted(result.added, 'new run')} in {history_name}"
    if result.replaced:
        sentence += f", and replaced {counted(result.replaced, 'stored run')}"
    if unchanged := max(0, result.read - result.added - result.replaced):
        sentence += f" ({unchanged:,} already there)"
    click.echo(for_log(sentence))
