"""The names under which a step log can have its fields."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple, get_args

from ci_bench.config.thresholds import StepField
from ci_bench.readers.unread import is_an_amount
from ci_bench.readers.values import Record
from ci_bench.text import parse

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
