"""The formats that users write themselves: Run lines, CSV, message lists and step logs.

For a step log, this module only finds the fields of a record. Its Reader is in `step_log`, which loads on demand.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple, get_args

from ci_bench.config.thresholds import StepField
from ci_bench.core import parse
from ci_bench.core.errors import InputError, NotASession
from ci_bench.core.run import METRICS, Run
from ci_bench.core.session import Message, Role, Session
from ci_bench.history.csv_runs import find_header, read_table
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

TOKEN_FIELDS: tuple[StepField, ...] = ("tokens_in", "tokens_out", "cache_read_tokens", "cache_write_tokens")

_STEP_NAMES: dict[str, StepField] = {name: name for name in get_args(StepField)} | {
    "input_tokens": "tokens_in",
    "output_tokens": "tokens_out",
    "tool_name": "tool",
    "args": "arguments",
    "ts": "timestamp",
}
# These can mean other things too, so they count only where they hold a number.
_AMBIGUOUS_STEP_NAMES: dict[str, StepField] = {
    **dict.fromkeys(("cost", "usd", "cost_dollars"), "cost_usd"),
    **dict.fromkeys(("prompt_tokens", "in_tokens", "tokens_input"), "tokens_in"),
    **dict.fromkeys(("completion_tokens", "out_tokens", "tokens_output"), "tokens_out"),
    **dict.fromkeys(("cache_read", "cache_read_input_tokens"), "cache_read_tokens"),
    **dict.fromkeys(("cached_tokens", "cached_input_tokens"), "cache_read_tokens"),
    **dict.fromkeys(("cache_write", "cache_write_input_tokens", "cache_creation"), "cache_write_tokens"),
    **dict.fromkeys(("cache_creation_tokens", "cache_creation_input_tokens"), "cache_write_tokens"),
}
_OPENAI_NAMES = ("prompt_tokens", "cached_tokens", "cached_input_tokens")
_WRAPPER_KEYS = ("response", "body", "reply", "result", "message", "completion", "data")
_REPLY_OBJECTS = ("chat.completion", "chat.completion.chunk", "response", "text_completion")
_MAX_REPLY_DEPTH = 2

normalize_name = lru_cache(maxsize=1024)(parse.snake_case)


def is_run_line(record: Record, source: Source) -> bool:
    """A Run has an `id`, and either a `schema` or only fields that a Run has."""
    names = set(map(field_name, record))
    if "id" not in names or ("schema" not in names and None in names):
        return False
    return source.is_explicit or any(name in METRICS for name in names)


class RunLinesReader:
    """Reads what `measure --json` prints and a history file holds."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._runs: list[Run] = []

    def add(self, record: Record, line: int) -> None:
        try:
            self._runs.append(to_run(record))
        except BadField as error:
            raise BadValue(str(error)) from None

    def contents(self, damage: FileDamage) -> list[Run]:
        damage.raise_on_typo(self._source)
        return list(self._runs)


def is_csv(text: str, source: Source) -> bool:
    """Whether the text, or its start, is a table of runs."""
    header = find_header(text)
    if header is None:
        return False
    has_table_suffix = source.path is not None and source.path.suffix.lower() in (".csv", ".tsv")
    return source.is_explicit or (has_table_suffix and header.has_exact_metric_name)


def read_csv(text: str, source: Source) -> list[Run]:
    if "\N{REPLACEMENT CHARACTER}" in text:
        raise InputError(f'{source.name}: not UTF-8; save it as "CSV UTF-8"')
    runs = read_table(text, source.name)
    if not runs:
        raise NotASession(f"{source.name}: no session: the table has a header and no rows")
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
            raise InputError(f"{self._source.name}, line {damage.broken_lines[0]}: not valid JSON")
        return [Session(id=str(self._digest), agent=None, id_is_digest=True, conversations=[self._messages])]


def is_step(record: Record, source: Source) -> bool:
    if not source.is_explicit and source.path and source.path.suffix.lower() in _PROSE_SUFFIXES:
        return False
    step, paths = find_step_fields(record, source.options.step_fields)
    if any(name in step for name in TOKEN_FIELDS) or ("kind" in step and "tool" in step):
        return True
    reply = find_reply(record)
    if reply and (source.is_explicit or "model" in reply[1] or "model" in step):
        return True
    # A shopping list has a cost too, and a test report a duration.
    has_ambiguous_cost = normalize_name(paths.get("cost_usd", "")) in ("cost", "usd") and "model" not in step
    is_mapped = "cost_usd" in source.options.step_fields
    if "cost_usd" in step and (is_mapped or not has_ambiguous_cost):
        return True
    return source.is_explicit and ("duration_ms" in step or "cost_usd" in step)


class StepFields(NamedTuple):
    step: dict[StepField, object]  # the value of each field that is present
    paths: dict[StepField, str]  # where the record has each of them

    @property
    def uses_openai_names(self) -> bool:
        """OpenAI counts cached tokens within the input."""
        return any(normalize_name(path.rpartition(".")[2]) in _OPENAI_NAMES for path in self.paths.values())


def find_step_fields(record: Record, mapping: Mapping[StepField, str]) -> StepFields:
    """`mapping` is the user's `fields` setting: the paths of fields that the log names differently."""
    paths: dict[StepField, str] = {}
    for written, value in record.items():
        name, is_zero = normalize_name(written), type(value) in (int, float) and value == 0
        if name in _STEP_NAMES:
            paths[_STEP_NAMES[name]] = written
        elif name in _AMBIGUOUS_STEP_NAMES and (is_zero or values.is_positive_number(value)):
            paths.setdefault(_AMBIGUOUS_STEP_NAMES[name], written)
    paths.update(mapping)
    found = {field: parse.lookup(record, path) for field, path in paths.items()}
    step = {field: value for field, value in found.items() if value is not None and value != ""}
    return StepFields(step, {field: paths[field] for field in step})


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
