"""Checked values out of an agent's records. A wrong type raises ValueError, which names no session text."""

import json
import zlib
from datetime import datetime
from typing import Any

from ci_bench import limits, spelling

_COMPACT = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, check_circular=False, sort_keys=True)


def count(value: object) -> int:
    if type(value) is int and 0 <= value <= limits.NUMBER:
        return value
    return 0 if value is None else round(amount(value) or 0)


def amount(value: object) -> float | None:
    try:
        return None if value is None else spelling.number(value)
    except ValueError as error:
        raise BadValue(f"a count or a cost {error}") from None


class BadValue(ValueError):
    """Its message is safe to show."""


def name(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def time(value: object) -> datetime | None:
    try:
        return None if value is None else spelling.moment(value)
    except ValueError:
        return None


def elapsed_ms(first: object, last: object) -> int | None:
    start, end = time(first), time(last)
    return round((end - start).total_seconds() * 1000) if start and end and end > start else None


def length(content: Any) -> int:
    """The length of a message's text as JavaScript counts it; images and the like count for nothing."""
    if isinstance(content, str):
        return len(content) if content.isascii() else len(content.encode("utf-16-le", "surrogatepass")) // 2
    if isinstance(content, list):
        return sum(map(length, content))
    if isinstance(content, dict):
        return length(content.get("text") or content.get("thinking") or content.get("content"))
    return 0


def arguments(value: Any) -> tuple[int, int]:
    """The checksum and the length of a tool call's arguments."""
    if isinstance(value, dict) and "command" in value:
        value = {key: item for key, item in value.items() if key != "description"}  # reworded on each retry
    text = value if isinstance(value, str) else _COMPACT.encode(value)
    return zlib.crc32(text.encode("utf-8", "surrogatepass")), length(text)
