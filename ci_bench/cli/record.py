import logging
from contextlib import ExitStack

import click

from ci_bench.cli import options
from ci_bench.cli.command import Command, refuse_options
from ci_bench.config.files import ThresholdsSource
from ci_bench.core import files
from ci_bench.core.place import Place
from ci_bench.core.text import for_log
from ci_bench.history import is_remote
from ci_bench.reading.record import (
    RecordRequest,
    kept_their_repositories,
    left_out_as_running,
    record,
    recorded,
)

log = logging.getLogger(__name__)


@click.command("record", cls=Command)
@click.argument("sources", nargs=-1, metavar="[PATH | HISTORY]...")
@options.baseline
@options.thresholds
@options.reading
@options.place
@options.monitor
@options.tasks_from_files
@options.as_json
def command(
    sources: tuple[str, ...],
    baseline: str,
    thresholds: ThresholdsSource,
    reading: options.Reading,
    place: Place,
    monitor: options.Monitor,
    suite: bool,
    as_json: bool,
) -> None:
    """Add sessions, Run lines, CSV rows or another history to the baseline.

    A run that is already there is not added again. If any input is wrong, nothing is stored.
    """
    if not sources and not monitor.monitor_url:
        raise click.UsageError("name a PATH to record, or a server with --monitor")
    paths = [source for source in sources if not is_remote(source)]
    if not paths:
        refuse_options(*options.READING_OPTIONS, "--suite", because="when no file is read")

    with ExitStack() as stack:
        others = [stack.enter_context(options.history_at(source)) for source in sources if is_remote(source)]
        server = monitor.open()
        if server:
            others.append(stack.enter_context(server))
        session_files = reading.files(paths, task_from_file=suite) if paths else None
        request = RecordRequest(
            files=session_files, other_histories=others, place=place, thresholds=thresholds, guards=options.guards()
        )
        history = stack.enter_context(options.history_at(baseline))
        result = record(request, history)

    if result.still_running:
        log.info("%s", left_out_as_running(result.still_running))
    if result.other_repositories:
        log.warning("%s", kept_their_repositories(result.other_repositories))
    if as_json:
        click.echo(files.as_json({"read": result.read, "added": result.added}))
    else:
        click.echo(for_log(recorded(result.read, result.added, history.name)))
