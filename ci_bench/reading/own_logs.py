"""What shows that a record is a step of a log.

The names under which a step log can have its fields.

A plain list of `{role, content, name}` messages. It holds no figures, so only `waste` reads it.

Run lines: what `measure --json` prints and a history file holds.

A CSV file of runs, given as input.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple, get_args

from ci_bench.config.thresholds import StepField
from ci_bench.core import parse
from ci_bench.core.errors import InputError, NotASession
from ci_bench.core.metrics import METRICS
from ci_bench.core.run import Run
from ci_bench.core.session import Message, Role, Session
from ci_bench.history.run_lines import BadField, field_name, to_run
from ci_bench.history.run_table import find_header, read_table
from ci_bench.parsing import values
from ci_bench.parsing.reader import Damage, Source
from ci_bench.parsing.unread import is_an_amount
from ci_bench.parsing.values import BadValue, Digest, Record

Step = dict[StepField, object]
TOKENS: tuple[StepField, ...] = ("tokens_in", "tokens_out", "cache_read_tokens", "cache_write_tokens")

_OWN_NAMES: dict[str, StepField] = {name: name for name in get_args(StepField)} | {
    "input_tokens": "tokens_in",
    "output_tokens": "tokens_out",
    "tool_name": "tool",
    "args": "arguments",
    "ts": "timestamp",
}
# These can mean other things too, so they count only where they hold a number.
_OTHER_NAMES: dict[str, StepField] = {
    **dict.fromkeys(("cost", "usd", "cost_dollars"), "cost_usd"),
    **dict.fromkeys(("prompt_tokens", "in_tokens", "tokens_input"), "tokens_in"),
    **dict.fromkeys(("completion_tokens", "out_tokens", "tokens_output"), "tokens_out"),
    **dict.fromkeys(("cache_read", "cache_read_input_tokens"), "cache_read_tokens"),
    **dict.fromkeys(("cached_tokens", "cached_input_tokens"), "cache_read_tokens"),
    **dict.fromkeys(("cache_write", "cache_write_input_tokens", "cache_creation"), "cache_write_tokens"),
    **dict.fromkeys(("cache_creation_tokens", "cache_creation_input_tokens"), "cache_write_tokens"),
}
_OPENAIS_NAMES = ("prompt_tokens", "cached_tokens", "cached_input_tokens")

normal_name = lru_cache(maxsize=1024)(parse.snake_case)


class Found(NamedTuple):
    step: Step
    paths: dict[StepField, str]  # where the record has each field


def fields_of(record: Record, mapping: Mapping[StepField, str]) -> Found:
    """`mapping` says where a log keeps the fields that it names otherwise."""
    paths: dict[StepField, str] = {}
    for written, value in record.items():
        name = normal_name(written)
        if name in _OWN_NAMES:
            paths[_OWN_NAMES[name]] = written
        elif name in _OTHER_NAMES and (is_an_amount(value) or (type(value) in (int, float) and value == 0)):
            paths.setdefault(_OTHER_NAMES[name], written)
    paths.update(mapping)
    found = {field: parse.lookup(record, path) for field, path in paths.items()}
    step = {field: value for field, value in found.items() if value is not None and value != ""}
    return Found(step, {field: paths[field] for field in step})


def has_openais_names(found: Found) -> bool:
    """OpenAI counts cached tokens within the input."""
    return any(normal_name(path.rpartition(".")[2]) in _OPENAIS_NAMES for path in found.paths.values())


_PROSE_SUFFIXES = (".md", ".rst", ".html")
_WRAPPERS = ("response", "body", "reply", "result", "message", "completion", "data")
_REPLY_OBJECTS = ("chat.completion", "chat.completion.chunk", "response", "text_completion")
_DEEPEST_REPLY = 2


def is_step(record: Record, source: Source) -> bool:
    if not source.is_meant and source.path and source.path.suffix.lower() in _PROSE_SUFFIXES:
        return False
    step, paths = fields_of(record, source.options.step_fields)
    if any(name in step for name in TOKENS) or ("kind" in step and "tool" in step):
        return True
    reply = reply_in(record)
    if reply and (source.is_meant or "model" in reply[1] or "model" in step):
        return True
    # A shopping list has a cost too, and a test report a duration.
    has_a_bare_cost = normal_name(paths.get("cost_usd", "")) in ("cost", "usd") and "model" not in step
    is_mapped = "cost_usd" in source.options.step_fields
    if "cost_usd" in step and (is_mapped or not has_a_bare_cost):
        return True
    return source.is_meant and ("duration_ms" in step or "cost_usd" in step)


def reply_in(record: Record, depth: int = 0) -> tuple[str, Record] | None:
    """Finds an API's reply, which is the record or is wrapped in it. Returns the prefix of its paths too."""
    if "session_id" in record and record.get("type") in ("assistant", "result"):
        return None  # the stream of an agent that we do not know, whose result repeats its replies' usage
    usage = record.get("usage")
    has_usage = isinstance(usage, dict) and ("input_tokens" in usage or "prompt_tokens" in usage)
    if has_usage or is_marked_as_a_reply(record) or record.get("type") == "message_delta":
        return "", record
    for name in _WRAPPERS:
        wrapped = record.get(name)
        found = reply_in(wrapped, depth + 1) if isinstance(wrapped, dict) and depth < _DEEPEST_REPLY else None
        if found:
            return f"{name}.{found[0]}", found[1]
    return None


def is_marked_as_a_reply(record: Record) -> bool:
    is_anthropics = record.get("type") == "message" and record.get("role") == "assistant" and "model" in record
    return is_anthropics or record.get("object") in _REPLY_OBJECTS


_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "model"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}


def is_message(record: Record, source: Source) -> bool:
    is_message = "role" in record and "content" in record
    return source.options.plain_messages and (is_message or isinstance(record.get("messages"), list))


class MessagesReader:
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

    def contents(self, damage: Damage) -> list[Session]:
        if damage.broken_lines:
            raise InputError(f"{self._source.name}, line {damage.broken_lines[0]}: not valid JSON")
        return [Session(id=str(self._digest), agent=None, id_is_digest=True, conversations=[self._messages])]


def is_run_line(record: Record, source: Source) -> bool:
    """A Run has an `id`, and either a `schema` or none but a Run's fields."""
    names = set(map(field_name, record))
    if "id" not in names or ("schema" not in names and None in names):
        return False
    return source.is_meant or any(name in METRICS for name in names)


class RunLinesReader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._runs: list[Run] = []

    def add(self, record: Record, line: int) -> None:
        try:
            run = to_run(record)
        except BadField as error:
            raise BadValue(str(error)) from None
        self._runs.append(run)

    def contents(self, damage: Damage) -> list[Run]:
        damage.refuse_typos(self._source)
        return list(self._runs)


def is_table(text: str, source: Source) -> bool:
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
