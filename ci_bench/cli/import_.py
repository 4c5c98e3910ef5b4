import logging
import os
import re
from contextlib import closing
from datetime import datetime
from pathlib import Path

import click

from ci_bench.cli import options
from ci_bench.cli.command import Command, refuse_options
from ci_bench.config.files import ThresholdsSource
from ci_bench.core import files
from ci_bench.core.text import for_log
from ci_bench.history import is_remote
from ci_bench.importing.result import as_document, summary, what_is_left

log = logging.getLogger(__name__)
_INCOMPLETE = 2


def _owner_and_name(context: click.Context, parameter: click.Parameter, text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*/(?!\.\.?$)[\w.-]+", text, re.ASCII):
        raise click.BadParameter("write it as OWNER/NAME")
    return text


@click.command("import", cls=Command)
@click.option(
    "--repository",
    metavar="OWNER/NAME",
    required=True,
    envvar="GITHUB_REPOSITORY",
    show_envvar=True,
    callback=_owner_and_name,
    help="Whose CI runs to read.",
)
@click.option("--workflow", metavar="NAME", help="Only this workflow, by its file or its name.")
@click.option("--job", metavar="NAME", help="Only this job, by its key or its name.")
@click.option(
    "--artifact",
    "artifacts",
    metavar="GLOB",
    multiple=True,
    help="The artifacts that hold sessions; repeatable.  [default: those whose name suggests one]",
)
@click.option("--series", metavar="NAME", help="For every run that is found.  [default: the one the Action gives it]")
@click.option("--days", type=click.IntRange(1, 10_000), default=90, help="How far back to go.")
@click.option("--since", metavar="DATE", callback=options.parse_date, help="The same as a date, in UTC.")
@options.baseline
@options.thresholds
@options.as_json
def command(
    repository: str,
    workflow: str | None,
    job: str | None,
    artifacts: tuple[str, ...],
    series: str | None,
    days: int,
    since: datetime | None,
    baseline: str,
    thresholds: ThresholdsSource,
    as_json: bool,
) -> None:
    """Add past runs from GitHub's job logs and artifacts to the baseline.

    Reads GITHUB_TOKEN. Exit status 2 means that it is not complete yet; running it again adds no run twice.
    """
    from ci_bench.github.context import server_url  # these load httpx, which `--help` does not need
    from ci_bench.importing.actions_api import BulkClient
    from ci_bench.importing.command import import_runs
    from ci_bench.importing.result import ImportRequest

    if since:
        refuse_options("--days", because="with --since")
    api_url, token = os.environ.get("GITHUB_API_URL"), os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN")
    if not token:
        log.warning("GITHUB_TOKEN is not set, and GitHub gives logs and artifacts only to a token")
    with options.history_at(baseline) as history, closing(BulkClient(api_url, token)) as github:
        request = ImportRequest(
            repository=repository,
            workflow=workflow or None,  # a workflow passes on an input that was left empty
            job=job or None,
            artifacts=list(filter(None, artifacts)),
            series=(series or "").strip() or None,
            days=days,
            since=since,
            thresholds=thresholds,
            server_url=server_url(os.environ),
            bookmarks=Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ci-bench/import",
            route=f"{api_url} {history.name if is_remote(baseline) else Path(history.name).resolve()}",
        )
        result = import_runs(request, github, history)

    if as_json:
        click.echo(files.as_json(as_document(result)))
    else:
        click.echo(for_log("\n".join(summary(result, history.name))))
    for line in what_is_left(result):
        log.warning("%s", line)
    if not result.is_complete:
        raise SystemExit(_INCOMPLETE)
