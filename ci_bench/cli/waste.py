import click

from ci_bench.analysis.waste import WasteRequest, measure_waste, waste_document, waste_parts
from ci_bench.cli import options
from ci_bench.cli.command import Command
from ci_bench.cli.options import progress_bar, usable_cores
from ci_bench.core import console, files
from ci_bench.reading.waste_index import BUDGET, KEEP


@click.command("waste", cls=Command)
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--keep", type=options.COUNT, default=KEEP, help="The latest tool results that stay whole.")
@click.option("--budget", type=click.IntRange(1, 10**12), default=BUDGET, help="Tokens that one turn may send.")
@options.format
@options.as_json
def command(paths: tuple[str, ...], keep: int, budget: int, format: str | None, as_json: bool) -> None:
    """Show the Token Waste Index: how much of a session is its transcript sent again.

    It reads agents' sessions that hold messages, and JSON lists of {role, content, name}.
    """
    request = WasteRequest(
        paths=paths, format=format, keep=keep, budget=budget, workers=usable_cores(), progress=progress_bar
    )
    sessions = measure_waste(request)
    if as_json:
        click.echo(files.as_json(waste_document(sessions, keep, budget)))
    else:
        console.show(waste_parts(sessions))
