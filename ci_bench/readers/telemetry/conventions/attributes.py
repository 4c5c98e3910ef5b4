"""Looks values up in attributes, and in the JSON that some of them hold as text."""

import json
from collections.abc import Iterable

from ci_bench.readers import values
from ci_bench.readers.values import Record


def first_of(attributes: Record, names: Iterable[str]) -> object:
    for name in names:
        if attributes.get(name) is not None:
            return attributes[name]
    return None


def name_in(attributes: Record, *names: str) -> str | None:
    return values.name(first_of(attributes, names))


def parsed(value: object) -> object:
    """An SDK may cut long attributes short, so text that is no JSON is returned as it is."""
    if isinstance(value, str) and value.startswith(("{", "[", '"')):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def as_object(value: object) -> Record:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Record]:
    """From a list, where the list or each of its items may be JSON text."""
    items = parsed(value)
    if not isinstance(items, list):
        return []
    return [item for item in map(parsed, items) if isinstance(item, dict)]
