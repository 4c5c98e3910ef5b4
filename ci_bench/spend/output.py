"""A period's spend for the terminal, and as Markdown, CSV and JSON."""

import csv
import io
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from rich.console import RenderableType

from ci_bench.core.console import table
from ci_bench.core.size_limits import NAME_CHARS
from ci_bench.core.text import clean_name, code, counted, for_spreadsheet
from ci_bench.spend.totals import PASSING, Dimension, Key, Row, Spend
from ci_bench.spend.wording import (
    budgets,
    comparison,
    forecast,
    headline,
    in_cents,
    money,
    of_a_row,
    of_cents,
    percent,
    rise,
)

_TITLES: dict[Dimension, str] = {
    "month": "Month",
    "day": "Day",
    "repository": "Repository",
    "series": "Job",
    "pull_request": "Pull request",
    "model": "Model",
}
_MOST_MARKDOWN_CHARS = 40_000  # an issue's body takes 65,536
_MOST_TERMINAL_CHARS = 300_000


def spend_parts(spend: Spend) -> Iterator[RenderableType]:
    yield f"{headline(spend)}."
    yield from _summary(spend)
    if spend.rows:
        rows = [*_fitting_rows(spend, clean_name, _MOST_TERMINAL_CHARS), _total(spend, "Total")]
        yield from ("", table(_columns(spend), rows, left=range(len(spend.by))))
    if _rises(spend):
        yield from ("", "What rose:", *(f"- {rise}" for rise in _rises(spend)))
    yield ""
    yield from (f"Note: {note}" for note in spend.notes)


def as_markdown(spend: Spend) -> str:
    blocks = [f"## Agent spend, {headline(spend)}", comparison(spend)]
    blocks.append("\n".join(f"- {sentence}" for sentence in _summary(spend)[1:]))
    if _rises(spend):
        blocks += ["### What rose", "\n".join(f"- {rise}" for rise in _rises(spend))]
    if spend.rows:
        blocks += ["### Where it went", _markdown_table(spend)]
    blocks.append("\n".join(f"- {note}" for note in spend.notes))
    return "\n\n".join(filter(None, blocks))


def as_csv(spend: Spend) -> str:
    """There is no row for the total, so that a column can be summed. An unknown cost is empty."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*spend.by, "runs", "unpriced_runs", "cost_usd"])
    for row in spend.rows:
        keys = [
            for_spreadsheet(clean_name(str(key))) if key and dimension not in PASSING else key
            for dimension, key in row.keys.items()
        ]
        cost = "" if row.cost_usd is None else f"{row.cost_usd:.9f}".rstrip("0").rstrip(".")
        writer.writerow([*keys, row.runs, row.unpriced_runs, cost])
    return text.getvalue()


def as_record(spend: Spend) -> dict[str, Any]:
    """For JSON, where a row's keys stand beside its figures."""
    record: dict[str, Any] = msgspec.to_builtins(spend)
    record["rows"] = [row.pop("keys") | row for row in record["rows"]]
    return record


def _summary(spend: Spend) -> list[str]:
    return list(filter(None, [comparison(spend), forecast(spend), *budgets(spend)]))


def _rises(spend: Spend) -> list[str]:
    return list(map(rise, spend.rises)) if spend.compared.runs else []


def _has_a_change_column(spend: Spend) -> bool:
    return bool(spend.compared.runs) and set(spend.by).isdisjoint(PASSING)


def _columns(spend: Spend) -> list[str]:
    titles = [_TITLES[dimension] for dimension in spend.by]
    return titles + _figures(spend, "Runs", "Unpriced", "Cost", "Change")


def _figures(spend: Spend, runs: str, unpriced: str, cost: str, change: str) -> list[str]:
    """The cells of those columns that have something to say."""
    cells = [runs, unpriced, cost] if spend.unpriced_runs else [runs, cost]
    return [*cells, change] if _has_a_change_column(spend) else cells


def _cells(spend: Spend, row: Row, cents: int | None, quote: Callable[[str], str]) -> list[str]:
    keys = [_key(dimension, key, quote) for dimension, key in row.keys.items()]
    cost = of_a_row(cents, row.cost_usd)
    change = percent(row.cost_usd, row.previous_cost_usd)
    return keys + _figures(spend, f"{row.runs:,}", f"{row.unpriced_runs:,}", cost, change)


def _key(dimension: Dimension, key: Key, quote: Callable[[str], str]) -> str:
    if key is None:
        return "(none)"
    return str(key) if dimension in PASSING else quote(str(key))


def _total(spend: Spend, title: str) -> list[str]:
    change = percent(spend.total_usd, spend.compared.total_usd)
    figures = _figures(spend, f"{spend.runs:,}", f"{spend.unpriced_runs:,}", money(spend.total_usd), change)
    return _titled(spend, title) + figures


def _titled(spend: Spend, title: str) -> list[str]:
    return [title, *[""] * (len(spend.by) - 1)]


def _fitting_rows(spend: Spend, quote: Callable[[str], str], most_chars: int) -> Iterator[list[str]]:
    """If the rows do not all fit, one row stands for the rest, so that they still add up."""
    cents, size = in_cents([row.cost_usd for row in spend.rows]), 0
    for index, row in enumerate(spend.rows):
        cells = _cells(spend, row, cents[index], quote)
        size += len(_line(cells))
        if size > most_chars:
            rest = cents[index:]
            cost = of_cents(None if set(rest) == {None} else sum(filter(None, rest)))
            yield _titled(spend, counted(len(rest), "more row")) + _figures(spend, "", "", cost, "")
            return
        yield cells


def _markdown_table(spend: Spend) -> str:
    columns = _columns(spend)
    alignment = ["---"] * len(spend.by) + ["--:"] * (len(columns) - len(spend.by))
    rows = _fitting_rows(spend, lambda name: code(name, NAME_CHARS).replace("|", "\\|"), _MOST_MARKDOWN_CHARS)
    return "\n".join(map(_line, [columns, alignment, *rows, _total(spend, "**Total**")]))


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"
