"""The `import` command."""

import logging
import os
import re
from contextlib import closing
from datetime import datetime
from pathlib import Path

import click

from ci_bench.cli import Command, options, refuse_options
from ci_bench.config.files import ThresholdsSource
from ci_bench.core import files
from ci_bench.core.text import for_log
from ci_bench.history import is_remote
from ci_bench.importing.result import ImportRequest, json_document, next_steps, summary_lines

log = logging.getLogger(__name__)
_EXIT_INCOMPLETE = 2


def _validate_repository(context: click.Context, parameter: click.Parameter, text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*/(?!\.\.?$)[\w.-]+", text, re.ASCII):
        raise click.BadParameter("write it as OWNER/NAME")
    return text


@click.command("import", cls=Command, everyday=("--repository", "--baseline", "--days", "--workflow"))
@click.option(
    "--repository",
    metavar="OWNER/NAME",
    required=True,
    envvar="GITHUB_REPOSITORY",
    show_envvar=True,
    callback=_validate_repository,
    help="The repository whose CI runs to read.",
)
@click.option("--workflow", metavar="NAME", help="Read only this workflow. Give its file or its name.")
@click.option("--job", metavar="NAME", help="Read only this workflow job. Give its key or its name.")
@click.option(
    "--artifact",
    "artifacts",
    metavar="GLOB",
    multiple=True,
    help="The artifacts that hold the agent's sessions. Repeatable.  [default: those named like an agent or session]",
)
@click.option("--series", metavar="NAME", help="The job's name for every run.  [default: as the Action names it]")
@click.option("--days", metavar="N", type=click.IntRange(1, 10_000), default=90, help="Read the last N days.")
@click.option("--since", metavar="DATE", callback=options.parse_date, help="Instead of --days, a start date in UTC.")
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
    """Add past agent runs to the history, from GitHub's logs and artifacts.

    Set GITHUB_TOKEN first. If you use a thresholds file or a workflow from another private repository, also set
    CI_BENCH_BASELINE_TOKEN to a token that can read it.

    Exit status 2 means that the import is not complete. Run it again to continue; no run is added twice.

    Example: ci-bench import --repository acme/shop --days 30
    """
    from ci_bench.github.context import server_url  # these load httpx, which `--help` does not need
    from ci_bench.importing.actions_api import BulkClient
    from ci_bench.importing.command import import_runs

    if since:
        refuse_options("--days", because="with --since")
    api_url, token = os.environ.get("GITHUB_API_URL"), os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN")
    if not token:
        log.warning("GitHub sends no logs or artifacts without a token; set GITHUB_TOKEN to one with `actions: read`")
    with options.history_at(baseline) as history, closing(BulkClient(api_url, token)) as github:
        request = ImportRequest(
            repository=repository,
            workflow=workflow or None,  # a workflow passes an unset input as ""
            job=job or None,
            artifacts=list(filter(None, artifacts)),
            series=(series or "").strip() or None,
            days=days,
            since=since,
            thresholds=thresholds,
            server_url=server_url(os.environ),
            bookmark_folder=Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ci-bench/import",
            bookmark_key=f"{api_url} {history.name if is_remote(baseline) else Path(history.name).resolve()}",
        )
        result = import_runs(request, github, history)

    if as_json:
        click.echo(files.as_json(json_document(result)))
    else:
        click.echo(for_log("\n".join(summary_lines(result, history.name))))
    for line in next_steps(result):
        log.warning("%s", line)
    if not result.is_complete:
        raise SystemExit(_EXIT_INCOMPLETE)
