import logging
import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from ci_bench import gate, units
from ci_bench.cli import options
from ci_bench.errors import HistoryError
from ci_bench.escape import code
from ci_bench.history.protocol import History, Query
from ci_bench.judging import judge
from ci_bench.judging.stored import as_stored
from ci_bench.notes import comparison_notes
from ci_bench.render import files
from ci_bench.report import Report

log = logging.getLogger(__name__)


@click.command("check")
@click.argument("targets", nargs=-1, metavar="[PATH... | ID | latest [N]]")
@options.baseline
@options.reading
@options.place
@options.monitor
@click.option("--suite", is_flag=True, help="Judge the runs as one experiment; single outliers only warn.")
@click.option("--save", is_flag=True, help="Add the runs to the history, with their result.")
@click.option("--junit", type=options.FILE, help="Write JUnit XML here.")
@click.option("--summary", type=options.FILE, help="Write the Markdown summary here.")
@options.as_json
def command(targets: tuple[str, ...], save: bool, junit: Path | None, summary: Path | None, **given: Any) -> None:
    """Judge runs against the baseline.

    A PATH is a file, a folder, a glob or - for standard input. An ID or `latest` picks runs that are already in the
    history; nothing means `latest`.
    """
    with ExitStack() as stack:
        history = stack.enter_context(
            options.monitor_of(given) if given["monitor"] else options.history_at(given["baseline"])
        )
        if query := gate.stored_query(targets):
            runs = gate.find_stored(history, query._replace(series=given["series"], repository=given["repository"]))
        else:
            runs = gate.stamped(options.measured(targets, given), **options.place_of(given))
        stored = gate.load_baseline(history, runs, given["thresholds"])
        report = judge(runs, stored, given["thresholds"], suite=given["suite"])
        if not stored and (hint := _why_no_baseline(history, runs[0].series)):
            report.notes.append(hint)
        if given["as_json"]:  # where nobody reads the report's own notes
            for note in comparison_notes(runs[0], stored):
                log.warning("%s", note.removeprefix("Warning: "))
        _publish(report, junit, summary, given["as_json"])
        if save and (given["monitor"] or not query):
            _save(stack.enter_context(options.history_at(given["baseline"])) if given["monitor"] else history, report)
    raise SystemExit(1 if report.status == "fail" else 0)


def _why_no_baseline(history: History, series: str | None) -> str | None:
    latest = history.read(Query(last=100))
    if not latest:
        return f"{code(history.name, 300)} holds no runs yet; `--save` or `record` adds them."
    names = sorted({run.series for run in latest if run.series and run.series != series})
    return (
        f"The history has no run of this series. Choose one with `--series`: {', '.join(map(code, names[:5]))}."
        if names
        else None
    )


def _publish(report: Report, junit_path: Path | None, summary_path: Path | None, as_json: bool) -> None:
    if junit_path:
        from ci_bench.render.junit import junit

        files.write(junit_path, junit(report))
    if summary_path:
        from ci_bench.render.markdown import summary

        files.write(summary_path, summary(report), append=str(summary_path) == os.environ.get("GITHUB_STEP_SUMMARY"))
    if as_json:
        click.echo(files.as_json(report))
    else:
        from ci_bench.render import console, terminal

        narrow = sys.stdout.isatty() and shutil.get_terminal_size().columns < terminal.WIDE_TABLE
        console.show(terminal.report_parts(report, narrow=narrow))


def _save(history: History, report: Report) -> None:
    try:
        added = history.add(gate.stamped(run for run in as_stored(report) if not run.is_running))
        log.info("Saved %s in %s", units.counted(added, "new run"), history.name)
    except HistoryError as error:
        log.warning("not saved, and the verdict stands: %s", error)
