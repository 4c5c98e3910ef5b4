"""Reads runs from CSV as a spreadsheet saves it: with any separator, perhaps below a title and above totals."""

import csv
import io
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ci_bench.core import parse
from ci_bench.core.errors import InputError
from ci_bench.core.run import METRICS, Run
from ci_bench.core.text import code
from ci_bench.history import rows as row_rules
from ci_bench.history.rows import Row, find_fields, is_row_field, known_field
from ci_bench.history.run_lines import BadField, field_name

log = logging.getLogger(__name__)

_Cells = dict[str, str]  # by Run field

_BLANK = re.compile(r"(?i)\$?\s*[-–—]?|#?n/?a|null|none")
_TOTAL = re.compile(r"(?i)(grand |sub-?)?totals?( [a-z]+)?:?")
_STATISTIC = re.compile(r"(?i)(sum|avg|average|mean|median|min|max|count)( [a-z]+)?:?")
_MAX_ROWS_TO_HEADER = 30
_SUMMED_FIELDS = {*METRICS, "passed"}  # those that a row of totals can have


class CsvHeader(NamedTuple):
    delimiter: str
    line: int
    titles: list[str]
    indexes: dict[str, int]  # the column of each Run field
    columns: dict[int, str]  # the reverse; a column that is mapped to a second field has one of the two

    @property
    def has_exact_metric_name(self) -> bool:
        return any(field_name(title) in METRICS for title in self.titles)


def read_table(text: str, name: str, mapping: Mapping[str, str]) -> list[Run]:
    """`mapping` is the user's `fields` setting."""
    header = find_header(text, mapping)
    if header is None:
        advice = "add one, or map your own column names under `fields` in thresholds.yaml"
        raise InputError(f"{name}: no header row has a column such as `cost_usd` or `total_tokens`; {advice}")
    own_names = [
        field for field, rank in map(known_field, header.titles) if field in header.columns.values() and not rank
    ]
    for field in own_names:
        if own_names.count(field) > 1:
            raise InputError(f"{name}, line {header.line}: two columns are named `{field}`; keep one")
    cells_by_line = _find_run_rows(text, header, name)
    titles = {field: header.titles[index] for field, index in header.indexes.items()}
    unused = {index: title for index, title in enumerate(header.titles) if title and index not in header.columns}
    unread = {index: title for index, title in unused.items() if parse.is_spend_name(title)}
    rows = {
        line: Row(_to_fields(cells, header), titles, _unread_amounts(cells, unread))
        for line, cells in cells_by_line.items()
    }
    _log_columns(header, list(cells_by_line.values()), list(unused.values()), mapping, name)

    # One cell seldom shows how 1,234 is meant; the whole file often does.
    figures = (cell for row in rows.values() for field, cell in row.cells.items() if field in METRICS)
    mark = parse.decimal_mark(figures) or (None if header.delimiter == ";" else ".")
    day_first = row_rules.find_day_order(rows.values())

    runs = []
    for line, row in rows.items():
        try:
            runs.append(row_rules.row_to_run(row, mark=mark, day_first=day_first))
        except BadField as error:
            where = f"{name}, line {line}, column {header.indexes[error.field] + 1} ({code(titles[error.field])})"
            problem = parse.with_advice(error.problem, "correct the cell, or leave it empty")
            raise InputError(f"{where}: {code(row.cells[error.field])} {problem}") from None
    return row_rules.with_ids(runs)


def find_header(text: str, mapping: Mapping[str, str]) -> CsvHeader | None:
    """Tries each separator on the first rows. The header is the row that names most Run fields, including a metric."""
    candidates = []
    for delimiter in ",;\t|":
        with suppress(csv.Error):
            for line, titles in islice(_split_rows(text[:65536], delimiter, strict=False), _MAX_ROWS_TO_HEADER):
                indexes = _find_columns(titles, mapping)
                if any(field in METRICS for field in indexes):
                    columns = {index: field for field, index in indexes.items()}
                    candidates.append(CsvHeader(delimiter, line, titles, indexes, columns))
    return max(candidates, key=lambda header: len(header.columns), default=None)


def _split_rows(text: str, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield reader.line_num, cells


def _find_columns(titles: list[str], mapping: Mapping[str, str]) -> dict[str, int]:
    """A mapping to a column that the file lacks does not apply, since it may be meant for another file."""
    spelled = {parse.snake_case(title): title for title in titles if title}
    wanted = {field: parse.snake_case(title) for field, title in row_rules.by_field(mapping).items()}
    found = find_fields(titles, {field: spelled[title] for field, title in wanted.items() if title in spelled})
    return {field: titles.index(title) for field, title in found.items() if is_row_field(field)}


def _unread_amounts(cells: list[str], titles: dict[int, str]) -> dict[str, float]:
    """Counts are whole, so their digits give them under any thousands separator."""
    digits = {title: re.sub(r"\D", "", cells[index])[:18] for index, title in titles.items() if index < len(cells)}
    return {title: int(text) for title, text in digits.items() if text.strip("0")}


def _log_columns(
    header: CsvHeader, rows: list[list[str]], unused: list[str], mapping: Mapping[str, str], name: str
) -> None:
    mapped = row_rules.by_field(mapping)
    missing = {field: title for field, title in mapped.items() if is_row_field(field) and field not in header.indexes}
    row_rules.warn_of_missing_columns(name, missing, header.titles)
    row_rules.warn_of_unread_figures(name, list(filter(parse.is_spend_name, unused)))
    if others := [code(title) for title in unused if not parse.is_spend_name(title)]:
        log.info("%s: ignored the columns that ci-bench does not know: %s", name, ", ".join(others[:10]))
    if "series" not in header.indexes:
        row_rules.suggest_job_column(name, (dict(zip(header.titles, cells, strict=False)) for cells in rows))


def _find_run_rows(text: str, header: CsvHeader, name: str) -> dict[int, list[str]]:
    """Returns the cells of the rows that are runs, by line number."""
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
        log.info(
            "%s: skipped the lines that hold totals or remarks: %s", name, ", ".join(map(str, sorted(others)[:10]))
        )
    return rows


def _to_fields(cells: list[str], header: CsvHeader) -> _Cells:
    return {
        field: cells[index]
        for field, index in header.indexes.items()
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
    return other_fields <= _SUMMED_FIELDS


def _is_footer(rows: dict[int, list[str]], header: CsvHeader) -> bool:
    """Whether the last row is a labelled statistic, or the unlabelled sums of the rows above it."""
    *earlier, last = rows.values()
    if _has_label(_STATISTIC, last, header):
        return True
    above, sums = [_to_fields(cells, header) for cells in earlier], _to_fields(last, header)
    # Where other rows have nothing but figures too, a row that equals their sum may well be a run.
    if len(above) < 2 or not _has_only_figures(sums) or any(map(_has_only_figures, above)):
        return False
    sums.pop("passed", None)  # it may be a count or a share
    mark = parse.decimal_mark(row[field] for row in above for field in sums if field in row)
    with suppress(ValueError):
        for field, cell in sums.items():
            column_total = sum(parse.number(row.get(field, 0), mark) for row in above)
            if abs(parse.number(cell, mark) - column_total) > 0.01 * len(above):
                return False
        return True
    return False


def _has_only_figures(row: _Cells) -> bool:
    return row.keys() <= _SUMMED_FIELDS
