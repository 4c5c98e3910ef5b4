import logging
from typing import Any

import click
from msgspec import structs

from ci_bench import units
from ci_bench.cli import options
from ci_bench.escape import clean, clean_name
from ci_bench.notes import run_notes
from ci_bench.render.files import as_json
from ci_bench.run import Run

log = logging.getLogger(__name__)
_METRICS = ("cost_usd", "total_tokens", "model_calls", "tool_calls", "subagents", "complexity")


@click.command("measure")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@options.reading
@options.series
@click.option("--task", metavar="NAME", help="What the agent was asked; a suite pairs runs by it.")
@click.option("--suite", is_flag=True, help="Take each run's task from the name of its file.")
@options.as_json
def command(paths: tuple[str, ...], **given: Any) -> None:
    """Show each run's figures, without judging. With --json, one Run a line."""
    names = {name: clean_name(given[name]) for name in ("series", "task") if given[name]}
    runs = [structs.replace(run, **names) for run in options.measured(paths, given)]
    if given["as_json"]:
        click.echo("\n".join(as_json(run, indent=-1) for run in runs))
    else:
        _show(runs)
    for note in dict.fromkeys(note for run in runs for note in run_notes(run)):
        log.info("Note: %s", note)


def _show(runs: list[Run]) -> None:
    from ci_bench.render.console import show, table

    rows = (
        [
            clean(run.id, 40),
            clean(run.model or "—", 40),
            run.outcome or "—",
            *(units.figure(metric, run.value(metric), "unknown") for metric in _METRICS),
        ]
        for run in runs
    )
    show([table(["Run", "Model", "Outcome", *map(units.title, _METRICS)], rows, left=(0, 1, 2))])
