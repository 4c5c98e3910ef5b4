"""Reads runs from CSV as a spreadsheet saves it: with any separator, perhaps below a title and above totals."""

import csv
import hashlib
import io
import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from msgspec import structs

from ci_bench.core import parse
from ci_bench.core.errors import InputError
from ci_bench.core.run import METRICS, Run
from ci_bench.core.text import code
from ci_bench.history.run_lines import BREAKDOWN_FIELDS, DATE_FIELDS, BadField, field_name, to_run

log = logging.getLogger(__name__)

_Row = dict[str, str]  # cells by Run field

_COLUMN_ALIASES = {
    "cost": "cost_usd",
    **dict.fromkeys(("total_cost", "total_cost_usd"), "cost_usd"),
    "tokens": "total_tokens",
    **dict.fromkeys(("tokens_in", "prompt_tokens"), "input_tokens"),
    **dict.fromkeys(("tokens_out", "completion_tokens"), "output_tokens"),
    **dict.fromkeys(("cache_read", "cache_read_input_tokens"), "cache_read_tokens"),
    **dict.fromkeys(("cache_write", "cache_creation"), "cache_write_tokens"),
    **dict.fromkeys(("cache_creation_tokens", "cache_creation_input_tokens"), "cache_write_tokens"),
    "tool_count": "tool_calls",
    "date": "started_at",
    "time": "started_at",
    "timestamp": "started_at",
    "session_id": "id",
    "pr": "pull_request",
}
_BLANK = re.compile(r"(?i)\$?\s*[-–—]?|#?n/?a|null|none")
_TOTAL = re.compile(r"(?i)(grand |sub-?)?totals?( [a-z]+)?:?")
_STATISTIC = re.compile(r"(?i)(sum|avg|average|mean|median|min|max|count)( [a-z]+)?:?")
_MAX_ROWS_TO_HEADER = 30


class CsvHeader(NamedTuple):
    delimiter: str
    line: int
    titles: list[str]
    columns: dict[int, str]  # Run fields by column index

    @property
    def has_exact_metric_name(self) -> bool:
        return any(field_name(title) in METRICS for title in self.titles)


def read_table(text: str, name: str) -> list[Run]:
    """A row without an id gets one from its content."""
    header = find_header(text)
    if header is None:
        raise InputError(f"{name}: no header row names a figure such as cost_usd, total_tokens or tool_calls")
    for field, count in Counter(header.columns.values()).items():
        if count > 1:
            raise InputError(f"{name}, line {header.line}: two columns are named `{field}`; keep one")
    unused = [title for index, title in enumerate(header.titles) if title and index not in header.columns]
    has_unread_figures = any(map(parse.is_spend_name, unused))
    _log_unused_columns(unused, name)
    rows = _find_run_rows(text, header, name)

    # One cell seldom shows whether 1,234 or 01/02 is meant one way or the other; the whole file often does.
    figures = (cell for row in rows.values() for field, cell in row.items() if field in METRICS)
    mark = parse.decimal_mark(figures) or (None if header.delimiter == ";" else ".")
    day_first = parse.day_comes_first(row[field] for row in rows.values() for field in DATE_FIELDS if field in row)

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


def find_header(text: str) -> CsvHeader | None:
    """Tries each separator on the first rows. The header is the row that names most Run fields, including a metric."""
    candidates = []
    for delimiter in ",;\t|":
        with suppress(csv.Error):
            for line, titles in islice(_split_rows(text[:65536], delimiter, strict=False), _MAX_ROWS_TO_HEADER):
                columns = _map_columns(titles)
                if any(name in METRICS for name in columns.values()):
                    candidates.append(CsvHeader(delimiter, line, titles, columns))
    return max(candidates, key=lambda header: len(header.columns), default=None)


def _split_rows(text: str, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield reader.line_num, cells


def _map_columns(titles: list[str]) -> dict[int, str]:
    """Returns Run fields by column index. A field's own name wins over an alias."""
    columns = {}
    for index, title in enumerate(titles):
        name = field_name(title)
        if name and name not in BREAKDOWN_FIELDS:
            columns[index] = name
    spellings = list(map(parse.snake_case, titles))
    for alias, name in _COLUMN_ALIASES.items():
        for index, title in enumerate(titles):
            if spellings[index] == alias and name not in columns.values() and not re.search("[€£¥₹]", title):
                columns[index] = name
    if "cache_read_tokens" in columns.values():  # `prompt_tokens` may then include those, or may not
        return {index: name for index, name in columns.items() if spellings[index] != "prompt_tokens"}
    return columns


def _log_unused_columns(titles: list[str], name: str) -> None:
    figures = [code(title) for title in titles if parse.is_spend_name(title)]
    others = [code(title) for title in titles if not parse.is_spend_name(title)]
    if figures:
        advice = "To count a column, name it after a Run field, such as `cost_usd` or `cache_read_tokens`"
        log.warning("%s: not read: %s. %s", name, ", ".join(figures[:10]), advice)
    if others:
        log.info("%s: columns that are no Run fields are not read: %s", name, ", ".join(others[:10]))


def _find_run_rows(text: str, header: CsvHeader, name: str) -> dict[int, _Row]:
    """Returns the rows that are runs, by line number."""
    # Only a strict reader notices a quote that swallows the rows after it, but it also objects to padding.
    body = "\n" * header.line + re.sub(r'" +(?=[,;\t|\n]|$)', '"', "\n".join(text.split("\n")[header.line :]))
    rows, others, line = {}, [], header.line
    try:
        for line, cells in _split_rows(body, header.delimiter, strict=True):
            if _is_remark(cells, header) or _has_label(_TOTAL, cells, header):
                others.append(line)
            elif any(cells[len(header.titles) :]):
                raise InputError(
                    f"{name}, line {line}, column {len(header.titles) + 1}: more cells than the header has; "
                    f"put quotes around a value that holds {code(header.delimiter)}"
                )
            elif cells != header.titles and _to_fields(cells, header):
                rows[line] = cells
    except csv.Error as error:
        raise InputError(f"{name}, after line {line}: not CSV ({error}); look for a stray quote") from None
    while len(rows) > 1 and _is_footer(rows, header):
        others.append(rows.popitem()[0])
    if others:
        log.info("%s: totals or remarks, not runs: line %s", name, ", ".join(map(str, sorted(others)[:10])))
    return {line: _to_fields(cells, header) for line, cells in rows.items()}


def _to_fields(cells: list[str], header: CsvHeader) -> _Row:
    return {
        field: cells[index]
        for index, field in header.columns.items()
        if index < len(cells) and not _BLANK.fullmatch(cells[index])
    }


def _is_remark(cells: list[str], header: CsvHeader) -> bool:
    """A row is a remark if it starts with `# `, or has only words in its first cell."""
    if cells[0].startswith("# "):
        return True
    has_only_its_first_cell = len(header.titles) > 1 and not any(cells[1:])
    has_several_words = bool(re.search(r"(?i)[a-z]{2}\W* ", cells[0]))
    is_bare_text = len(cells) == 1 and header.columns.get(0) not in METRICS
    return has_only_its_first_cell and (has_several_words or is_bare_text)


def _has_label(label: re.Pattern[str], cells: list[str], header: CsvHeader) -> bool:
    """Whether the row's first filled cell is the label, and its other cells hold only figures."""
    first = next(index for index, cell in enumerate(cells) if cell)
    if not label.fullmatch(cells[first]):
        return False
    other_fields = _to_fields(cells, header).keys() - {header.columns.get(first)}
    return all(field in METRICS for field in other_fields)


def _is_footer(rows: dict[int, list[str]], header: CsvHeader) -> bool:
    """Whether the last row is a labelled statistic, or the unlabelled sums of the rows above it."""
    *earlier, last = rows.values()
    if _has_label(_STATISTIC, last, header):
        return True
    above, sums = [_to_fields(cells, header) for cells in earlier], _to_fields(last, header)
    # Where other rows have nothing but figures too, a row that equals their sum may well be a run.
    if len(above) < 2 or not _has_only_figures(sums) or any(map(_has_only_figures, above)):
        return False
    mark = parse.decimal_mark(row[field] for row in above for field in sums if field in row)
    with suppress(ValueError):
        for field, cell in sums.items():
            column_total = sum(parse.number(row.get(field, 0), mark) for row in above)
            if abs(parse.number(cell, mark) - column_total) > 0.01 * len(above):
                return False
        return True
    return False


def _has_only_figures(row: _Row) -> bool:
    return all(field in METRICS for field in row)
