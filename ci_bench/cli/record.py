import logging
from typing import Any

import click

from ci_bench import gate, units
from ci_bench.cli import options
from ci_bench.escape import for_log
from ci_bench.history import is_remote
from ci_bench.history.protocol import Query
from ci_bench.render.files import as_json

log = logging.getLogger(__name__)


@click.command("record")
@click.argument("sources", nargs=-1, metavar="[PATH | HISTORY]...")
@options.baseline
@options.reading
@options.place
@options.monitor
@click.option("--suite", is_flag=True, help="Take each run's task from the name of its file.")
@options.as_json
def command(sources: tuple[str, ...], **given: Any) -> None:
    """Add sessions, Run lines, CSV rows or another history to the baseline.

    A run that is already there is not added again. If any input is wrong, nothing is stored.
    """
    if not sources and not given["monitor"]:
        raise click.UsageError("name a PATH to record, or a server with --monitor")
    paths = [source for source in sources if not is_remote(source)]
    runs = options.measured(paths, given) if paths else []
    for location in filter(is_remote, sources):
        with options.history_at(location) as other:
            runs += other.read(Query())
    if given["monitor"]:
        with options.monitor_of(given) as monitor:
            sessions = monitor.read(Query())
        runs += [run for run in sessions if not run.is_running]
        if running := sum(run.is_running for run in sessions):
            log.info("Left out: %s still running", units.counted(running, "session"))

    with options.history_at(given["baseline"]) as history:
        added = history.add(gate.stamped(runs, **options.place_of(given)))
    if given["as_json"]:
        click.echo(as_json({"read": len(runs), "added": added}))
    else:
        known = f" ({len(runs) - added:,} already there)" if added < len(runs) else ""
        click.echo(for_log(f"Recorded {units.counted(added, 'new run')} in {history.name}{known}"))
