import logging
import os
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

import click

from ci_bench import units
from ci_bench.cli import options
from ci_bench.history.protocol import Query
from ci_bench.render import files
from ci_bench.render import snapshot as snapshot_table
from ci_bench.render.console import show, table
from ci_bench.run import Run
from ci_bench.snapshot import PullRequest, Rule, Snapshot, pull_requests, take_snapshot

log = logging.getLogger(__name__)


@click.command("export")
@options.baseline
@options.repository
@options.window
@options.as_json
def command(**given: Any) -> None:
    """Show the median and p90 cost of each model and role (series)."""
    _, _, snapshot = load_snapshot(given)
    if given["as_json"]:
        click.echo(files.as_json(snapshot))
        return
    merged, total = snapshot.cost_per_merged_pr, units.figure("cost_usd", snapshot.total_cost_usd, "no recorded cost")
    click.echo(
        f"{snapshot.window_days} days to {snapshot.as_of}: {units.counted(snapshot.runs_in_window, 'run')}, {total}."
    )
    if merged.median is not None:
        click.echo(f"Median cost of a merged pull request: {units.dollars(merged.median)}, over {merged.n:,}.")
    if snapshot.models:
        show(["", table(snapshot_table.COLUMNS, snapshot_table.rows(snapshot), left=(0, 1)), ""])
        click.echo(click.wrap_text(snapshot_table.legend(snapshot), 110))
    for note in snapshot.notes:
        click.echo(note)


def load_snapshot(given: dict[str, Any]) -> tuple[list[Run], Rule, Snapshot]:
    as_of = (given["as_of"] or datetime.now(UTC)).date()
    rule = Rule(as_of, given["window_days"], given["min_pair_runs"], given["min_model_runs"])
    with options.history_at(given["baseline"]) as history:
        runs = rule.known(history.read(Query(repository=given["repository"])))
    merged = (
        _ask_github(runs, rule, given["repository"] or os.environ.get("GITHUB_REPOSITORY")) if given["github"] else []
    )
    return runs, rule, take_snapshot(runs, rule, merged)


def _ask_github(runs: list[Run], rule: Rule, default_repository: str | None) -> list[PullRequest]:
    from ci_bench.github.client import GitHub
    from ci_bench.github.repository import merged_among

    unsettled = [key for key, held in pull_requests(runs, rule).items() if not any(run.merged for run in held)]
    asked = {(scope or default_repository or "", number): (scope, number) for scope, number in unsettled}
    if nameless := [key for key in asked if not key[0]]:
        log.warning(
            "%s with no repository cannot be looked up; pass --repository", units.counted(len(nameless), "pull request")
        )
    token = os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN")
    with closing(GitHub(os.environ.get("GITHUB_API_URL") or "https://api.github.com", token)) as github:
        named = [key for key in asked if key[0]]
        return [asked[key] for key in merged_among(github, options.progress(named, len(named), "Asking GitHub"))]
