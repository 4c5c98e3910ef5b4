"""The names that users give to fields in their own files, and how a row of CSV or JSON becomes a Run."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, get_args

from msgspec import structs

from ci_bench.config.thresholds import FieldName
from ci_bench.core import parse
from ci_bench.core.run import DATE_FIELDS, TOKEN_KINDS, Run, Status
from ci_bench.core.text import code
from ci_bench.history.run_lines import BREAKDOWN_FIELDS, encode, field_name, to_run

log = logging.getLogger(__name__)

ROW_ID_PREFIX = "csv-"  # of the id that a row gets if it has none
_NO_ID = "?"

# By field, the preferred name first. A field's own name wins over all of them.
_ALIASES = {
    "id": ("session_id", "run_id"),
    "series": ("job", "job_name", "workflow", "workflow_name"),
    "started_at": ("timestamp", "ts", "created_at", "datetime", "date", "start_time", "time"),
    "model": ("model_name", "model_id"),
    "cost_usd": ("cost", "usd", "cost_dollars", "total_cost", "total_cost_usd"),
    "total_tokens": ("tokens",),
    "input_tokens": ("tokens_in", "prompt_tokens", "in_tokens", "tokens_input"),
    "output_tokens": ("tokens_out", "completion_tokens", "out_tokens", "tokens_output"),
    "cache_read_tokens": (
        "cache_read", "cache_read_input_tokens", "cached_tokens", "cached_input_tokens", "cached_prompt_tokens",
        "prompt_cached_tokens", "input_cached_tokens", "tokens_cached", "cache_hit_tokens", "prompt_cache_hit_tokens",
    ),
    "cache_write_tokens": (
        "cache_write", "cache_write_input_tokens", "cache_creation", "cache_creation_tokens",
        "cache_creation_input_tokens",
    ),
    "tool_calls": ("tool_count",),
    "pull_request": ("pr",),
    "tool": ("tool_name",),
    "arguments": ("args",),
}  # fmt: skip
_OWN_NAMES = {name: (name, 0) for name in (*get_args(FieldName), *Run.__struct_fields__)}
_KNOWN_NAMES = _OWN_NAMES | {
    alias: (field, rank) for field, aliases in _ALIASES.items() for rank, alias in enumerate(aliases, 1)
}
_OPENAI_NAMES = {"prompt_tokens", *(name for name in _ALIASES["cache_read_tokens"] if "cache_read" not in name)}
_TOKEN_WORD = re.compile(r"tok|cache|usage")
_UNBILLED_WORD = re.compile(r"cost|usd|dollars|cents|credits|context|saved|cumulative|running|so_far")
_REASONING_NAMES = ("reasoning_tokens", "thinking_tokens")
_MAX_NAMES_SHOWN = 10


class Row(NamedTuple):
    cells: Mapping[str, Any]  # by Run field
    titles: Mapping[str, str]  # what the file calls each field
    unread: Mapping[str, float]  # the tokens and money that no field holds, by their names in the file


@lru_cache(maxsize=1024)
def known_field(title: str) -> tuple[str | None, int]:
    """Returns the field that a key or a column's title stands for, and that name's rank: 0 for the field's own."""
    if re.search("[€£¥₹]", title):
        return None, 0
    return _KNOWN_NAMES.get(parse.snake_case(title), (None, 0))


def by_field(mapping: Mapping[FieldName, str]) -> dict[str, str]:
    """Returns the user's `fields` setting, which may use an alias such as `job`, by each field's own name."""
    return {_KNOWN_NAMES[name][0]: path for name, path in mapping.items()}


def find_fields(titles: Iterable[str], mapped: Mapping[str, str]) -> dict[str, str]:
    """Returns the title that holds each field."""
    found: dict[str, str] = {}
    for title in titles:
        field, rank = known_field(title)
        is_taken = rank and title in mapped.values()
        if field and not is_taken and (field not in found or rank < known_field(found[field])[1]):
            found[field] = title
    return found | dict(mapped)


def is_row_field(field: str) -> bool:
    return field_name(field) is not None and field not in (*BREAKDOWN_FIELDS, "has_agent_id", "equal_row", "revised_at")


def uncached_input(counts: Mapping[str, float], titles: Mapping[str, str]) -> float:
    """Under OpenAI's names the input includes the cached tokens. A stated total shows it better than any name."""
    input, output, read, written = (counts.get(kind, 0) for kind in TOKEN_KINDS)
    total = counts.get("total_tokens")
    if input < read + written or not read + written or total == input + output + read + written:
        return input
    names = (parse.snake_case(titles.get(kind, "").rpartition(".")[2]) for kind in TOKEN_KINDS)
    return input - read - written if total == input + output or _OPENAI_NAMES.intersection(names) else input


def is_part_of_output(name: str, amount: float, output_tokens: float) -> bool:
    return parse.snake_case(name).endswith(_REASONING_NAMES) and amount <= output_tokens


def may_change_price(name: str) -> bool:
    """Whether a field that was not read may hold tokens that are billed, or say at which rate."""
    words = parse.snake_case(name)
    return bool(_TOKEN_WORD.search(words)) and not _UNBILLED_WORD.search(words)


def row_to_run(row: Row, *, mark: str | None = ".", day_first: bool | None = None) -> Run:
    """Raises BadField. Pass the runs of a file to `with_ids` afterwards."""
    cells = {"id": _NO_ID, **row.cells, "has_agent_id": False}
    if parse.snake_case(str(cells.get("status"))) not in get_args(Status):  # the CI's own, such as `success`
        cells.pop("status", None)
    run = to_run(cells, mark=mark, day_first=day_first)
    run.started_at, run.recorded_at = run.date, None  # only a stored run has been recorded
    counts = {name: getattr(run, name) or 0 for name in (*TOKEN_KINDS, "total_tokens") if name in cells}
    uncached = uncached_input(counts, row.titles)
    if uncached != (run.input_tokens or 0):
        run = structs.replace(run, input_tokens=uncached, total_tokens=None)

    unread = [
        name for name, amount in row.unread.items() if not is_part_of_output(name, amount, run.output_tokens or 0)
    ]
    if unread:
        run = run.with_note("unread_fields")
    return run.with_note("unread_tokens") if any(map(may_change_price, unread)) else check_total(run)


def check_total(run: Run) -> Run:
    """A total above its parts holds tokens of an unknown kind, so the parts do not give the price."""
    if run.cost_usd is not None or run.input_tokens is None or run.output_tokens is None:
        return run
    parts = sum(getattr(run, kind) or 0 for kind in TOKEN_KINDS)
    return run.with_note("unread_tokens") if (run.total_tokens or 0) > 1.01 * parts else run


def with_ids(runs: Iterable[Run]) -> list[Run]:
    """A row without an id gets one from its content. Equal rows are separate runs."""
    named, seen = [], Counter[str]()
    for run in runs:
        content = _digest_row(run) if run.id == _NO_ID else encode(run)
        seen[content] += 1
        if run.id == _NO_ID:
            run = structs.replace(run, id=f"{ROW_ID_PREFIX}{content}-{seen[content]}")
        elif seen[content] > 1:
            run = structs.replace(run, equal_row=seen[content])
        named.append(run)
    return named


def _digest_row(run: Run) -> str:
    """Histories hold these ids, so how they are computed is part of the format."""

    def digest(*content: object) -> str:
        return hashlib.sha256(ascii(content).encode()).hexdigest()

    values = map(run.value, ("cost_usd", "total_tokens", *TOKEN_KINDS, "tool_calls"))
    figures = tuple(None if value is None else round(float(value), 9) for value in values)
    key = digest(run.id, run.series, run.scope, figures)[:32]
    return digest(key, str(run.date), run.task, run.model, run.commit, run.pull_request)[:16]


def find_day_order(rows: Iterable[Row]) -> bool | None:
    """One cell seldom shows whether 01/02 has the day first; the whole file often does."""
    return parse.day_comes_first(str(row.cells[field]) for row in rows for field in DATE_FIELDS if field in row.cells)


def is_amount(value: object, mark: str | None = ".") -> bool:
    with suppress(ValueError):
        return parse.number(value, mark) >= 0
    return False


def warn_of_missing_columns(name: str, missing: Mapping[str, str], titles: Collection[str]) -> None:
    for field, title in missing.items():
        log.warning(
            "%s: `%s` is mapped to %s, which the file lacks; use one of %s", name, field, code(title), _list(titles)
        )


def warn_of_unread_figures(name: str, titles: Collection[str]) -> None:
    if titles:
        advice = "To count a column, map it under `fields` in thresholds.yaml, as in `fields: {cost_usd: paid}`"
        log.warning("%s has figures that were not read: %s. %s", name, _list(titles), advice)


def suggest_job_column(name: str, records: Iterable[Mapping[str, object]]) -> None:
    """For a file that names no job. It lists the columns that hold text, those with the fewest values first."""
    values: dict[str, set[str]] = {}
    for record in records:
        for title, value in record.items():
            if known_field(title)[0] in (None, "agent") and isinstance(value, str) and value[:1].isalpha():
                values.setdefault(title, set()).add(value)
    titles = sorted(values, key=lambda title: (len(values[title]) == 1, len(values[title])))
    if titles:
        log.info(
            "%s names no job, so all its runs are compared with each other. If %s holds the job's name, map it with "
            "`fields: {job: NAME}` in thresholds.yaml, or with `record --field job=NAME`",
            name,
            " or ".join(map(code, titles[:_MAX_NAMES_SHOWN])),
        )


def _list(titles: Collection[str]) -> str:
    return ", ".join(map(code, list(titles)[:_MAX_NAMES_SHOWN])) + (", …" if len(titles) > _MAX_NAMES_SHOWN else "")
