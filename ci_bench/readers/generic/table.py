"""A CSV file of runs, given as input."""

from ci_bench.errors import InputError, NotASession
from ci_bench.history.codec.table import read_table
from ci_bench.history.codec.table_rows import find_header
from ci_bench.model.run import Run
from ci_bench.readers.format import Source


def recognises(text: str, source: Source) -> bool:
    """The start of the text is enough."""
    header = find_header(text)
    if header is None:
        return False
    has_table_suffix = source.path is not None and source.path.suffix.lower() in (".csv", ".tsv")
    return source.is_meant or (has_table_suffix and header.names_a_figure_exactly)


def read(text: str, source: Source) -> list[Run]:
    if "\N{REPLACEMENT CHARACTER}" in text:
        raise InputError(f'{source.name}: not UTF-8; save it as "CSV UTF-8"')
    runs = read_table(text, source.name)
    if not runs:
        raise NotASession(f"{source.name}: no session: the table has a header and no rows")
    return runs
