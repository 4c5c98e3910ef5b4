"""Prints lines and tables to a terminal or a CI log."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from ci_bench.core.text import for_log

_WIDTH = 1000  # wide enough that no table is squeezed


def show(parts: Iterable[RenderableType]) -> None:
    """Prints the parts without wrapping or truncating. No text is interpreted as markup or as a workflow command."""
    console = Console(markup=False, emoji=False, highlight=False, width=_WIDTH)
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    console.file.write("".join(f"{line.rstrip()}\n" for line in for_log(captured.get()).splitlines()))


def table(columns: Sequence[str], rows: Iterable[Sequence[str | Text]], left: Sequence[int] = (0,)) -> Table:
    """`left` has the indexes of the left-aligned columns. The others are right-aligned."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index, name in enumerate(columns):
        grid.add_column(name, justify="left" if index in left else "right", no_wrap=True)
    for row in rows:
        grid.add_row(*row)
    return grid
