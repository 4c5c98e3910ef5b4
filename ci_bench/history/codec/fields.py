"""Builds a Run from loosely spelled fields."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, get_args

import msgspec

from ci_bench import size_limits
from ci_bench.model.metrics import METRICS
from ci_bench.model.run import SCHEMA, Outcome, Run, Status
from ci_bench.text import parse
from ci_bench.text.escape import clean, clean_name

_TYPES = {field.name: field.type for field in msgspec.structs.fields(Run)}
_CHOICES = {"outcome": get_args(Outcome), "status": get_args(Status)}
_FLAGS = ("accepted", "over_limit", "merged", "on_default_branch", "changes_setup")
_WHOLE_NUMBERS = ("schema", "pull_request", "changed_lines", "first_prompt_tokens")
_LOADED = ("loaded_tools", "mcp_servers")
BREAKDOWNS = (
    *("models", "tools", "repeated_call", "same_result", "failing_tool", "largest_output", "notes"),
    *("setup_ratios", "guard_stop", *_LOADED),
)
DATES = ("started_at", "recorded_at")


class BadField(ValueError):
    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"`{field}` {problem}")
        self.field, self.problem = field, problem


class NewerSchema(BadField):
    """A later release changed the format in a way that this one cannot read."""


@lru_cache(maxsize=1024)
def field_name(text: str) -> str | None:
    """The Run field that a key or a column's title stands for, if any."""
    name = parse.snake_case(text)
    return name if name in _TYPES else None


def to_run(record: Mapping[str, Any], *, mark: str | None = ".", day_first: bool | None = None) -> Run:
    """Unknown fields are passed over, since a later release may add some."""
    values: dict[str, Any] = {}
    for written, value in record.items():
        name = field_name(written)
        if name and value is not None and value != "":
            try:
                values[name] = _parsed(name, value, mark, day_first)
            except ValueError as error:
                raise BadField(name, str(error)) from None
    if values.get("schema", SCHEMA) > SCHEMA:
        raise NewerSchema("schema", f"is {values['schema']}, from a newer ci-bench; upgrade this one")
    if not values.get("id"):
        raise BadField("id", "is missing")
    if values.get("outcome") != "error":  # only an agent that failed at once has really spent nothing
        values = {name: value for name, value in values.items() if value or name not in ("cost_usd", "total_tokens")}
    return Run(**values)


def _parsed(name: str, value: Any, mark: str | None, day_first: bool | None) -> object:
    if name in METRICS:
        metric = METRICS[name]
        has_fraction_of_a_ms = metric.unit == "ms" and mark is not None and mark in str(value)
        return parse.number(value, mark, whole=metric.is_whole and not has_fraction_of_a_ms)
    if name == "known_cost_usd":
        return parse.number(value, mark)
    if name in _WHOLE_NUMBERS:
        digits = value.lstrip("#") if isinstance(value, str) else value
        return int(parse.number(digits, None, whole=True))
    if name in DATES:
        return parse.time(value, day_first)
    if name in _FLAGS:
        return parse.boolean(value)
    if name in BREAKDOWNS:
        return _breakdown(name, value)
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError("is not text")
    if name in _CHOICES:
        choice = parse.snake_case(str(value))
        if choice not in _CHOICES[name]:
            raise ValueError(f"is not one of {', '.join(_CHOICES[name])}")
        return choice
    return clean_name(str(value))


def _breakdown(name: str, value: Any) -> object:
    """A breakdown only adds detail, so one in a shape that we do not know is dropped, and its run kept."""

    def tidy(item: Any) -> Any:
        return clean(item) if isinstance(item, str) else item

    most = size_limits.LOADED_NAMES if name in _LOADED else size_limits.BREAKDOWN_ENTRIES
    if isinstance(value, dict):
        value = {tidy(key): tidy(item) for key, item in list(value.items())[:most]}
    elif isinstance(value, list):
        value = [tidy(item) for item in value[:most]]
    with suppress(msgspec.ValidationError, UnicodeError):
        return msgspec.convert(value, _TYPES[name])
    return None
