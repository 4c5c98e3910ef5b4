import logging
from typing import Any

import click

from ci_bench import readers, units
from ci_bench.analysis import waste
from ci_bench.cli import options
from ci_bench.errors import InputError
from ci_bench.escape import clean, clean_name
from ci_bench.readers.recognise import ReadOptions
from ci_bench.render import files
from ci_bench.render.console import show, table
from ci_bench.session import Session

log = logging.getLogger(__name__)
_COUNTS = ("turns", "naive", "necessary", "optimized")
_SHARES = ("reduction", "replay_overhead")


@click.command("waste")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--keep", type=options.COUNT, default=waste.KEEP, help="The latest tool results that stay whole.")
@click.option("--budget", type=click.IntRange(1, 10**12), default=waste.BUDGET, help="Tokens that one turn may send.")
@options.format
@options.as_json
def command(paths: tuple[str, ...], keep: int, budget: int, format: str | None, as_json: bool) -> None:
    """Show the Token Waste Index: how much of a session is its transcript sent again.

    It reads agents' sessions that hold messages, and JSON lists of {role, content, name}.
    """
    items = readers.read(paths, ReadOptions(format, plain_messages=True), options.workers(), options.progress)
    sessions = [
        (item.content, item.stem)
        for item in items
        if isinstance(item.content, Session) and any(item.content.conversations)
    ]
    if not sessions:
        raise InputError(
            f"{', '.join(paths[:3])}: no messages, only totals; pass a transcript, a stream or a list of messages"
        )
    if len(sessions) < len(items):
        log.info("Skipped %s with totals and no messages", units.counted(len(items) - len(sessions), "run"))
    wastes = [waste.waste_of(session.conversations, keep, budget) for session, _ in sessions]
    runs = [
        {
            "id": clean_name(stem if stem and session.id_is_digest else session.id),
            **_figures(each),
            "replay_cached": waste.cached_share_of_replay(each, session.usage),
        }
        for (session, stem), each in zip(sessions, wastes, strict=True)
    ]
    aggregate = _figures(waste.total(wastes))
    if as_json:
        click.echo(files.as_json({"schema": 1, "keep": keep, "budget": budget, "runs": runs, "aggregate": aggregate}))
        return
    columns = ["Run", *map(units.title, (*_COUNTS, *_SHARES)), "Replay cached"]
    show([table(columns, map(_row, [*runs, {"id": "Aggregate", **aggregate}]))])
    click.echo("These are estimated tokens, not dollars.")
    if any(run["replay_cached"] is not None for run in runs):
        click.echo(
            "Replay cached is the share of the replay that the prompt cache already discounted, often to a tenth."
        )


def _figures(each: waste.Waste) -> dict[str, Any]:
    return {name: getattr(each, name) for name in (*_COUNTS, *_SHARES)}


def _row(run: dict[str, Any]) -> list[str]:
    shares = ("—" if run.get(name) is None else f"{run[name]:.1f}%" for name in (*_SHARES, "replay_cached"))
    return [clean(run["id"], 40), *(f"{run[name]:,}" for name in _COUNTS), *shares]
