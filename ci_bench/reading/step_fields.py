"""Finds the known fields in one record of a step log, and the API reply that the record may hold."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple, get_args

from ci_bench.config.thresholds import StepField
from ci_bench.core import parse
from ci_bench.parsing.unread import is_positive_number
from ci_bench.parsing.values import Record

TOKEN_FIELDS: tuple[StepField, ...] = ("tokens_in", "tokens_out", "cache_read_tokens", "cache_write_tokens")

_NAMES: dict[str, StepField] = {name: name for name in get_args(StepField)} | {
    "input_tokens": "tokens_in",
    "output_tokens": "tokens_out",
    "tool_name": "tool",
    "args": "arguments",
    "ts": "timestamp",
}
# These can mean other things too, so they count only where they hold a number.
_AMBIGUOUS_NAMES: dict[str, StepField] = {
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
        name = normalize_name(written)
        if name in _NAMES:
            paths[_NAMES[name]] = written
        elif name in _AMBIGUOUS_NAMES and (is_positive_number(value) or (type(value) in (int, float) and value == 0)):
            paths.setdefault(_AMBIGUOUS_NAMES[name], written)
    paths.update(mapping)
    found = {field: parse.lookup(record, path) for field, path in paths.items()}
    step = {field: value for field, value in found.items() if value is not None and value != ""}
    return StepFields(step, {field: paths[field] for field in step})


def find_reply(record: Record, depth: int = 0) -> tuple[str, Record] | None:
    """Return the API reply that the record is or wraps, after the prefix of its paths, such as `response.`."""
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
