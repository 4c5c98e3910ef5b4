"""The formats that users write themselves: Run lines, CSV, message lists and step logs.

For a step log, this module only finds the fields of a record. Its Reader is in `log_runs`, which loads on demand.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from ci_bench.core import parse
from ci_bench.core.errors import InputError, NotASession
from ci_bench.core.run import METRICS, TOKEN_KINDS, Run
from ci_bench.core.session import Message, Role, Session
from ci_bench.history.csv_runs import find_header, read_table
from ci_bench.history.rows import by_field, check_total, find_fields, is_amount, known_field
from ci_bench.history.run_lines import BadField, field_name, to_run
from ci_bench.parsing import values
from ci_bench.parsing.reader import FileDamage, Source
from ci_bench.parsing.values import BadValue, Digest, Record

_PROSE_SUFFIXES = (".md", ".rst", ".html")
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "model"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}

TOTAL_COST_NAMES = ("total_cost", "total_cost_usd")
# A wrong value under these names is an error. Other names can mean other things, so they count only if the value fits.
_PLAIN_NAMES = ("cost_usd", "duration_ms", "tokens_in", "tokens_out", *TOKEN_KINDS)
_DATE_TEXT = re.compile(r"\d+[-/. ]+\w+[-/., ]+\d|[A-Za-z]{3}\w* \d+,? \d{4}|\d{9}")
_WRAPPER_KEYS = ("response", "body", "reply", "result", "message", "completion", "data")
_REPLY_OBJECTS = ("chat.completion", "chat.completion.chunk", "response", "text_completion")
_MAX_REPLY_DEPTH = 2
_MIN_UNIX_TIME = 10**9

normalize_name = lru_cache(maxsize=1024)(parse.snake_case)


def is_run_line(record: Record, source: Source) -> bool:
    """A Run has an `id`, and either a `schema` or only fields that a Run has."""
    names = set(map(field_name, record))
    if "id" not in names or ("schema" not in names and None in names):
        return False
    is_result = names >= {"schema", "passed"} and None not in names  # a run that left no figures still counts
    return source.is_explicit or is_result or any(name in METRICS for name in names)


class RunLinesReader:
    """Reads what `measure --json` prints and a history file holds."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._mapped = by_field(source.options.step_fields)
        self._runs: list[Run] = []

    def add(self, record: Record, line: int) -> None:
        is_stored = "recorded_at" in record  # a copy of a history must stay as it is
        if not is_stored and (self._mapped or None in map(field_name, record)):
            record = record | find_row_fields(record, self._mapped).values
        try:
            run = to_run(record)
        except BadField as error:
            raise BadValue(str(error)) from None
        if not is_stored:
            run.has_agent_id = run.is_agent_session  # before a price makes it look measured
            run = check_total(run)
        self._runs.append(run)

    def contents(self, damage: FileDamage) -> list[Run]:
        damage.raise_on_typo(self._source)
        return list(self._runs)


def is_csv(text: str, source: Source) -> bool:
    """Whether the text, or its start, is a table of runs."""
    header = find_header(text, source.options.step_fields)
    if header is None or text.startswith('{"'):  # JSON that is cut off can end in the name of a figure
        return False
    has_table_suffix = source.path is not None and source.path.suffix.lower() in (".csv", ".tsv")
    return source.is_explicit or (has_table_suffix and header.has_exact_metric_name)


def read_csv(text: str, source: Source) -> list[Run]:
    if "\N{REPLACEMENT CHARACTER}" in text:
        raise InputError(f'{source.name}: not UTF-8; save it as "CSV UTF-8"')
    runs = read_table(text, source.name, source.options.step_fields)
    if not runs:
        raise NotASession(f"{source.name}: no session: the table has a header and no rows; add a row for each run")
    return runs


def is_message(record: Record, source: Source) -> bool:
    is_single_message = "role" in record and "content" in record
    return source.options.plain_messages and (is_single_message or isinstance(record.get("messages"), list))


class MessageListReader:
    """Reads a list of `{role, content, name}` messages. It has no token counts, so only `waste` uses it."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._digest = Digest()
        self._messages: list[Message] = []

    def add(self, record: Record, line: int) -> None:
        for message in values.records(record.get("messages", [record])):
            role = _ROLES.get(str(message.get("role")).lower())
            if role is None:
                raise BadValue("`role` is not system, user, assistant or tool")
            self._digest.add(message)
            self._messages.append(
                Message(role, values.length(message.get("content")), values.name(message.get("name")))
            )

    def contents(self, damage: FileDamage) -> list[Session]:
        if damage.broken_lines:
            raise InputError(f"{self._source.name}, line {damage.broken_lines[0]}: not valid JSON; correct that line")
        return [Session(id=str(self._digest), agent=None, id_is_digest=True, conversations=[self._messages])]


def is_step(record: Record, source: Source) -> bool:
    if not source.is_explicit and source.path and source.path.suffix.lower() in _PROSE_SUFFIXES:
        return False
    mapped = by_field(source.options.step_fields)
    step, paths = find_step_fields(record, mapped)
    if any(name in step for name in TOKEN_KINDS) or ("kind" in step and "tool" in step):
        return True
    reply = find_reply(record)
    if reply and (source.is_explicit or "model" in reply[1] or "model" in step):
        return True
    # A shopping list has a cost too, and a test report a duration.
    has_ambiguous_cost = normalize_name(paths.get("cost_usd", "")) in ("cost", "usd") and "model" not in step
    if "cost_usd" in step and ("cost_usd" in mapped or not has_ambiguous_cost):
        return True
    if not source.is_explicit:
        return False
    row = find_row_fields(record, mapped)
    return "duration_ms" in step or "cost_usd" in step or (is_row(row) and has_figures(row))


class Fields(NamedTuple):
    values: dict[str, object]  # of each field that is present
    paths: dict[str, str]  # where the record has each of them


def find_step_fields(record: Record, mapped: Mapping[str, str]) -> Fields:
    """`mapped` has the paths of the fields that the log names differently. A step's `id` is not its run's."""
    names = [name for name in _usable_names(record) if normalize_name(name) not in ("id", *TOTAL_COST_NAMES)]
    return _look_up(record, find_fields(names, mapped))


def find_row_fields(record: Record, mapped: Mapping[str, str]) -> Fields:
    """As in a CSV file, a mapping applies only if the record has that path."""
    present = {field: path for field, path in mapped.items() if parse.lookup(record, path) is not None}
    return _look_up(record, find_fields(_usable_names(record), present))


def is_row(fields: Fields) -> bool:
    """Whether a line says which run it is, as a row of a table does."""
    id_name, date_name = (normalize_name(fields.paths.get(name, "")) for name in ("id", "started_at"))
    return bool(id_name or date_name) if "series" in fields.values else id_name == "run_id" or date_name == "date"


def has_figures(fields: Fields) -> bool:
    return any(name in METRICS for name in fields.values)


def is_unix_time(value: object) -> bool:
    """A smaller number may be a clock that starts with the run."""
    return isinstance(value, int | float) and value >= _MIN_UNIX_TIME


def _usable_names(record: Record) -> list[str]:
    return [name for name, value in record.items() if _is_usable(name, value)]


def _is_usable(name: str, value: object) -> bool:
    field, _ = known_field(name)
    if field is None or value is None or value == "":
        return False
    if field in METRICS:
        return normalize_name(name) in _PLAIN_NAMES or is_amount(value)
    if field == "started_at" and isinstance(value, str):
        return normalize_name(name) in ("timestamp", "ts") or bool(_DATE_TEXT.search(value[:40]))
    if field == "started_at":
        return is_unix_time(value)
    return field not in ("id", "series") or type(value) in (str, int)


def _look_up(record: Record, paths: Mapping[str, str]) -> Fields:
    found = {field: parse.lookup(record, path) for field, path in paths.items()}
    present = {field: value for field, value in found.items() if value is not None and value != ""}
    return Fields(present, {field: paths[field] for field in present})


def find_reply(record: Record, depth: int = 0) -> tuple[str, Record] | None:
    """Returns the API reply that the record is or wraps, after the prefix of its paths, such as `response.`."""
    if "session_id" in record and record.get("type") in ("assistant", "result"):
        return None  # an unknown agent's stream, whose result would repeat its replies' usage
    usage = record.get("usage")
    has_usage = isinstance(usage, dict) and ("input_tokens" in usage or "prompt_tokens" in usage)
    if has_usage or declares_reply_type(record) or record.get("type") == "message_delta":
        return "", record
    for name in _WRAPPER_KEYS:
        wrapped = record.get(name)
        if isinstance(wrapped, dict) and depth < _MAX_REPLY_DEPTH and (found := find_reply(wrapped, depth + 1)):
            prefix, reply = found
            return f"{name}.{prefix}", reply
    return None


def declares_reply_type(record: Record) -> bool:
    """Whether its `type` or `object` says that it is an Anthropic or OpenAI reply."""
    is_anthropic_message = record.get("type") == "message" and record.get("role") == "assistant" and "model" in record
    return is_anthropic_message or record.get("object") in _REPLY_OBJECTS
