"""Encodes and decodes Run lines, the stored form of runs: one JSON object a line. Lines typed by hand are read too."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any, get_args

import msgspec

from ci_bench.core import parse, size_limits
from ci_bench.core.errors import HistoryError
from ci_bench.core.files import decode_text, strip_bom
from ci_bench.core.run import DATE_FIELDS, METRICS, SCHEMA, Outcome, Run, Status
from ci_bench.core.text import OTHER_NAME, clean, clean_name, tool_name

log = logging.getLogger(__name__)

StoredLine = tuple[int, int, Run]  # where a line starts and ends in its file, in bytes, and its run

NEWER_FORMAT = "the history was written by a newer ci-bench"
_NOT_A_RECORD = "cut off, or not a JSON object"
_MAX_WARNINGS = 3
_MAX_CODE_CHARS = 40
_MAX_RUN_LINE_CHARS = 10_000
_MAX_LINES_WITHOUT_A_RUN = 1000

_DECODER = msgspec.json.Decoder(Run)
_TYPES = {field.name: field.type for field in msgspec.structs.fields(Run)}
_CHOICES = {"outcome": get_args(Outcome), "status": get_args(Status)}
_FLAGS = ("has_agent_id", "accepted", "over_limit", "merged", "on_default_branch", "changes_setup")
_WHOLE_NUMBERS = ("schema", "pull_request", "changed_lines", "first_prompt_tokens", "earlier_tokens", "equal_row")
_LOADED_NAMES = ("loaded_tools", "mcp_servers")
_MAX_ENTRIES = dict.fromkeys(_LOADED_NAMES, size_limits.LOADED_NAMES) | {"cost_by_day": 1000}
BREAKDOWN_FIELDS = (
    *("models", "tools", "repeated_call", "same_result", "failing_tool", "largest_output", "notes"),
    *("setup_ratios", "warned_ratios", "accepted_diffs", "guard_stop", "cost_by_day", *_LOADED_NAMES),
)
_CODE_FIELDS = ("cost_source", "counted_by", "price_tier", "stopped_by")
_CODE = re.compile(r"[a-z]+([-+_][a-z]+)*|imported:[a-z]+/\d+")


class BadField(ValueError):
    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"`{field}` {problem}")
        self.field, self.problem = field, problem


class NewerSchema(BadField):
    """The line's format has a higher version than this one can read."""


def encode(run: Run) -> str:
    """Returns the stored form: JSON without nulls, and without a line break."""
    present = {name: value for name, value in msgspec.structs.asdict(run).items() if value is not None}
    return msgspec.json.encode(present).decode()


def updated_line(line: str | bytes, run: Run) -> str:
    """Returns a stored line with the fields in which `run` differs from it. The others stay, even unknown ones."""
    before, after = (json.loads(encode(each)) for each in (decode(line), run))
    record = json.loads(_trimmed(line)) | {name: value for name, value in after.items() if before.get(name) != value}
    return json.dumps(record, separators=(",", ":"))  # unlike msgspec, it can write a lone surrogate that it has read


def decode(line: str | bytes) -> Run:
    """Raises ValueError, which is a BadField where the line is valid JSON."""
    try:
        return _DECODER.decode(line)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass  # not as we write it: typed by hand, or torn
    try:
        record = json.loads(_trimmed(line))
    except RecursionError:
        raise ValueError("nested too deeply") from None
    if not isinstance(record, dict):
        raise ValueError("not a JSON object")
    return to_run(record)


def decode_lines(lines: Iterable[str], name: str) -> tuple[dict[int, Run], dict[int, str]]:
    """Returns the runs, and what is wrong with each damaged line. Both are by line index."""
    decoder, runs = LineDecoder(name), {}
    for index, line in enumerate(lines):
        run = decoder.decode_line(line, index)
        if run is not None:
            runs[index] = run
    return runs, decoder.problems


class LineDecoder:
    """Decodes a history's lines in order, and collects the problems of damaged ones."""

    def __init__(self, name: str, *, may_be_foreign: bool = False) -> None:
        """With `may_be_foreign`, a file without any run is refused as another kind of file."""
        self.problems: dict[int, str] = {}  # by line index
        self._name, self._may_be_foreign = name, may_be_foreign
        self._looks_foreign = False  # some line cannot be a Run line that a crash cut short

    def decode_line(self, line: str | bytes, index: int) -> Run | None:
        try:
            run = decode(line)
        except NewerSchema as error:
            raise HistoryError(f"{self._name}, line {index + 1}: {error}", NEWER_FORMAT) from None
        except ValueError as error:
            self._add_problem(_trimmed(line), index, error)
            return None
        self._may_be_foreign = False
        return run

    def _add_problem(self, line: str, index: int, error: ValueError) -> None:
        if not line:
            return
        self.problems[index] = str(error) if isinstance(error, BadField) else _NOT_A_RECORD
        may_be_torn = '{"'.startswith(line[:2]) and len(line) < _MAX_RUN_LINE_CHARS
        self._looks_foreign |= isinstance(error, BadField) or not may_be_torn
        if len(self.problems) > _MAX_LINES_WITHOUT_A_RUN:
            self._looks_foreign = True
            self.raise_if_foreign()

    def raise_if_foreign(self) -> None:
        if self._may_be_foreign and self._looks_foreign:
            first = min(self.problems)
            raise HistoryError(
                f"{self._name} is not a history, since no line holds a run (line {first + 1}: {self.problems[first]}); "
                "name a file that `ci-bench record` wrote, or a new one",
                "the file is not a history",
            )


def describe_torn_line(name: str, line_number: int) -> str:
    return f"{name}, line {line_number}: {_NOT_A_RECORD}"


def warn_of_skipped_lines(name: str, problems: list[str]) -> None:
    for problem in problems[:_MAX_WARNINGS]:
        log.warning("%s; the line is skipped until you correct or delete it", problem)
    if len(problems) > _MAX_WARNINGS:
        log.warning("%s: %d more lines are skipped", name, len(problems) - _MAX_WARNINGS)


@lru_cache(maxsize=1024)
def field_name(text: str) -> str | None:
    """Returns the Run field that a key or a column's title stands for, if any."""
    name = parse.snake_case(text)
    return name if name in _TYPES else None


def to_run(record: Mapping[str, Any], *, mark: str | None = ".", day_first: bool | None = None) -> Run:
    """Builds a Run from loosely spelled fields, ignoring unknown ones. `mark` is the decimal mark."""
    values: dict[str, Any] = {}
    for written, value in record.items():
        name = field_name(written)
        if name and value is not None and value != "":
            try:
                values[name] = _parse_field(name, value, mark, day_first)
            except ValueError as error:
                raise BadField(name, str(error)) from None
    if values.get("schema", SCHEMA) > SCHEMA:
        raise NewerSchema("schema", f"is {values['schema']}, from a newer ci-bench; upgrade ci-bench")
    if not values.get("id"):
        raise BadField("id", "is missing")
    if values.get("outcome") != "error":  # only an agent that failed at once has really spent nothing
        values = {name: value for name, value in values.items() if value or name not in ("cost_usd", "total_tokens")}
    return Run(**values)


def _parse_field(name: str, value: Any, mark: str | None, day_first: bool | None) -> object:
    if name in METRICS:
        metric = METRICS[name]
        has_fractional_ms = metric.unit == "ms" and mark is not None and mark in str(value)
        return parse.number(value, mark, whole=metric.is_whole and not has_fractional_ms)
    if name == "known_cost_usd":
        return parse.number(value, mark)
    if name in _WHOLE_NUMBERS:
        digits = value.lstrip("#") if isinstance(value, str) else value
        return int(parse.number(digits, None, whole=True))
    if name in DATE_FIELDS:
        return parse.time(value, day_first)
    if name == "passed":
        return parse.passed(value)
    if name in _FLAGS:
        return parse.boolean(value)
    if name in BREAKDOWN_FIELDS:
        return _parse_breakdown(name, value)
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError("is not text")
    if name in _CHOICES:
        choice = parse.snake_case(str(value))
        if choice not in _CHOICES[name]:
            raise ValueError(f"is not one of {', '.join(_CHOICES[name])}")
        return choice
    if name in _CODE_FIELDS:
        return _parse_code(value)
    return clean_name(str(value))


def _parse_code(value: object) -> str:
    text = str(value).strip().lower()
    return text if _is_code(text) else OTHER_NAME


def _is_code(value: object) -> bool:
    return isinstance(value, str) and len(value) <= _MAX_CODE_CHARS and bool(_CODE.fullmatch(value))


def _parse_breakdown(name: str, value: Any) -> object:
    """A breakdown only adds detail, so a malformed one is dropped, and its run kept. It keeps no free text."""
    limit = _MAX_ENTRIES.get(name, size_limits.BREAKDOWN_ENTRIES)
    if isinstance(value, list) and name == "notes":
        value = list(filter(_is_code, value[:limit])) or None
    elif isinstance(value, list) and name in _LOADED_NAMES:
        value = list(dict.fromkeys(tool_name(item) for item in value[:limit] if isinstance(item, str)))
    elif isinstance(value, dict) and name in ("tools", "mcp_servers"):
        counts = Counter[str]()
        for tool, count in islice(value.items(), limit):
            if type(count) is not int:
                return None
            counts[tool_name(tool)] += count
        value = dict(counts)
    elif isinstance(value, dict):
        value = {clean(key): item for key, item in islice(value.items(), limit)}
        if isinstance(value.get("tool"), str):
            value["tool"] = tool_name(value["tool"])
    with suppress(msgspec.ValidationError, UnicodeError):
        return msgspec.convert(value, _TYPES[name])
    return None


def _trimmed(line: str | bytes) -> str:
    """Files that were joined by hand can have a byte order mark on any line."""
    text = decode_text(line) if isinstance(line, bytes) else strip_bom(line)
    return text.strip()
