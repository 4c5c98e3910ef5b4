"""Tells a file's format from its content, and reads it."""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct, field

from ci_bench.errors import CutOff, InputError, NotASession
from ci_bench.model.metrics import METRICS
from ci_bench.readers.agents import agent_formats
from ci_bench.readers.chat import MESSAGES
from ci_bench.readers.format import Format
from ci_bench.readers.source import Source, open_text
from ci_bench.readers.steps import step_format
from ci_bench.readers.values import BadValue
from ci_bench.records.fields import BadField, field_name, to_run
from ci_bench.records.later_fields import with_later_fields
from ci_bench.records.lines import is_run
from ci_bench.records.table import read_table
from ci_bench.records.table_rows import find_header
from ci_bench.run import Run
from ci_bench.thresholds import StepField

CSV = "csv"
_RECORDS_TO_TELL = 200
_agent_formats = cache(agent_formats)


class ReadOptions(Struct, frozen=True):
    format: str | None = None
    step_fields: Mapping[StepField, str] = field(default_factory=dict)
    plain_messages: bool = False
    keep_later_fields: bool = False


class FileContent(NamedTuple):
    format: str
    parts: list[Any]
    torn_line: int | None = None


def _read_runs(source: Source) -> Iterator[Run]:
    for record in source:
        try:
            yield with_later_fields(to_run(record), record) if source.keep_later_fields else to_run(record)
        except BadField as error:
            raise InputError(f"{source.name}, line {source.line}: {error}") from None
    source.refuse_typos()


RUNS = Format("runs", lambda record, _: is_run(record), _read_runs)


def formats(options: ReadOptions) -> dict[str, Format]:
    generic = [RUNS, *([MESSAGES] if options.plain_messages else []), step_format(options.step_fields)]
    return {format.name: format for format in (*_agent_formats(), *generic)}


def read_file(path: Path | None, options: ReadOptions, named: bool = True) -> FileContent:
    """A file that only lay in a folder must show more clearly than a named one that it is meant."""
    name = str(path or "standard input")
    with open_text(path) as file:
        source = Source(file, name, path)
        source.keep_later_fields = options.keep_later_fields
        meant = named or options.format is not None
        if options.format == CSV or (options.format is None and next(source.peek(), None) is None):
            return FileContent(CSV, _read_csv(source, meant))
        format = _choose(source, options, meant)
        try:
            parts = list(format.read(source))
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
            problem = error if isinstance(error, BadValue) else f"not laid out as in a {format.name} file"
            raise InputError(f"{name}, line {source.line}: {problem}") from error
    if not parts:
        raise NotASession(f"{name}: no session: it holds no {format.name} messages or totals")
    return FileContent(format.name, parts, source.damaged[0] if format is RUNS and source.damaged else None)


def _choose(source: Source, options: ReadOptions, meant: bool) -> Format:
    if options.format:
        known = formats(options)
        if options.format not in known:
            raise InputError(f"unknown format {options.format!r}; choose from {', '.join([*known, CSV])}")
        return known[options.format]
    first = next(source.peek())
    if is_run(first) and (meant or any(field_name(key) in METRICS for key in first)):
        return RUNS
    # An agent's own marks count before the loose ones of a generic format, which many a line could match.
    generic = [MESSAGES] if options.plain_messages else []
    is_prose = source.path is not None and source.path.suffix.lower() in (".md", ".rst", ".html")
    generic += [step_format(options.step_fields, needs_spend=not meant)] if meant or not is_prose else []
    for candidates in (_agent_formats(), generic):
        for record in islice(source.peek(), _RECORDS_TO_TELL):
            for format in candidates:
                if format.recognises(record, source):
                    return format
    if options.plain_messages:
        raise NotASession(f"{source.name}: no session: neither an agent's file nor a list of {{role, content}}")
    raise NotASession(
        f"{source.name}: no session: the JSON is in no recognised format; "
        "for a step log with other field names, map them under `fields` in thresholds.yaml"
    )


def _read_csv(source: Source, meant: bool) -> list[Run]:
    header = find_header(head := "".join(source.preamble) or source.all_text())
    is_table = source.path is not None and source.path.suffix.lower() in (".csv", ".tsv")
    if header and (meant or (is_table and header.names_a_figure_exactly)):
        text = source.all_text() if source.preamble else head
        if "\ufffd" in text:
            raise InputError(f'{source.name}: not UTF-8; save it as "CSV UTF-8"')
        if runs := read_table(text, source.name):
            return runs
        raise NotASession(f"{source.name}: no session: the table has a header and no rows")
    if source.damaged:
        raise CutOff(
            f"{source.name}: no session: the JSON at line {source.damaged[0]} is cut off or damaged; "
            "the agent may have been killed"
        )
    if head.strip():
        problem = "it is in no recognised format: not JSON, nor CSV with a column such as cost_usd"
    else:
        problem = "the file is empty; the agent probably failed before it began, so read its log"
    raise NotASession(f"{source.name}: no session: {problem}")
