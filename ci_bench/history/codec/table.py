"""Runs from CSV, as a spreadsheet saves it."""

import hashlib
import logging
from collections import Counter

from msgspec import structs

from ci_bench.errors import InputError
from ci_bench.history.codec.fields import DATES, BadField, to_run
from ci_bench.history.codec.table_rows import find_header, rows_of
from ci_bench.model.metrics import METRICS
from ci_bench.model.run import Run
from ci_bench.text import parse
from ci_bench.text.escape import code
from ci_bench.text.figure_names import names_a_figure

log = logging.getLogger(__name__)


def read_table(text: str, name: str) -> list[Run]:
    header = find_header(text)
    if header is None:
        raise InputError(f"{name}: no header row names a figure such as cost_usd, total_tokens or tool_calls")
    for field, count in Counter(header.columns.values()).items():
        if count > 1:
            raise InputError(f"{name}, line {header.line}: two columns are named `{field}`; keep one")
    unused = [title for index, title in enumerate(header.titles) if title and index not in header.columns]
    has_unread_figures = any(map(names_a_figure, unused))
    _name_the_unused(unused, name)
    rows = rows_of(text, header, name)

    # One cell seldom shows whether 1,234 or 01/02 is meant one way or the other; the whole file often does.
    figures = (cell for row in rows.values() for field, cell in row.items() if field in METRICS)
    mark = parse.decimal_mark(figures) or (None if header.delimiter == ";" else ".")
    day_first = parse.day_comes_first(row[field] for row in rows.values() for field in DATES if field in row)

    runs, seen = [], Counter[str]()
    for line, row in rows.items():
        try:
            run = to_run({"id": "?", **row}, mark=mark, day_first=day_first)
        except BadField as error:
            index = next(index for index, field in header.columns.items() if field == error.field)
            where = f"{name}, line {line}, column {index + 1} ({code(header.titles[index])})"
            raise InputError(f"{where}: {code(row[error.field])} {error.problem}") from None
        if "id" not in row:
            content = ascii((run.key(), str(run.date), run.task, run.model, run.commit, run.pull_request))
            digest = hashlib.sha256(content.encode()).hexdigest()[:16]
            seen[digest] += 1  # equal rows are separate runs
            run = structs.replace(run, id=f"csv-{digest}-{seen[digest]}")
        runs.append(run.with_note("unread_fields") if has_unread_figures else run)
    return runs


def _name_the_unused(titles: list[str], name: str) -> None:
    figures = [code(title) for title in titles if names_a_figure(title)]
    others = [code(title) for title in titles if not names_a_figure(title)]
    if figures:
        advice = "To count a column, name it after a Run field, such as `cost_usd` or `cache_read_tokens`"
        log.warning("%s: not read: %s. %s", name, ", ".join(figures[:10]), advice)
    if others:
        log.info("%s: columns that are no Run fields are not read: %s", name, ", ".join(others[:10]))
