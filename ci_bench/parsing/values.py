"""Checked accessors for the values in an agent's records.

A record's values are typed as `object`, so mypy makes a Reader pass each through one of these functions. They raise
BadValue for a fault in the file. Any other exception in a Reader is therefore our bug.

`iter_spend_fields` looks for token counts and costs under any name, so that a warning can list those that no Reader
counted.
"""

import hashlib
import json
import re
import zlib
from collections.abc import Container, Iterable, Iterator

import msgspec

from ci_bench.core import parse, size_limits
from ci_bench.core.run import DIGEST_ID_PREFIX
from ci_bench.core.text import code, listed

Record = dict[str, object]

_encode_sorted = msgspec.json.Encoder(order="sorted").encode
# What changes each time a command runs: its duration, and the ids that Codex and Gemini CLI put around its output.
_VOLATILE_TEXT = re.compile(r"[0-9]++\.[0-9]++ ?s|Chunk ID: \w+|Wall time: \d+ s|PGID: \d+")
_EDGE_CHARS = 80
# The same in a result that a script in Codex's `exec` has printed whole, which can be anywhere in the output.
_VOLATILE_FIELDS = re.compile(r'"chunk_id": ?"\w+",\s*"wall_time_seconds": ?[0-9.e-]+')
_RESULT_KEYS = ("text", "content", "source", "data", "image_url")
_SPECIAL_TIERS = ("fast", "ultrafast", "priority", "flex", "batch", "scale", "us")
_STANDARD_TIERS = ("standard", "default", "normal", "auto", "on_demand", "global", "not_available")
_TOOL_NAME = re.compile(r"[\w.:-]+")  # the APIs accept no other names
_FIELD_NAME = re.compile(r"[A-Za-z_][\w.-]{0,60}")
# A model or a tool wrote the keys inside these, so they must stay out of the log.
_CONTENT_KEYS = ("content", "input", "output", "choices", "messages", "tool_input", "tool_output", "observation")
_MAX_FIELD_DEPTH = 5
_MAX_NAMES_SHOWN = 8


class BadValue(ValueError):
    """Its message is safe to show: it holds no text from the session."""


class BadLayout(BadValue):
    """A part of the record is missing, or is not the object or list that the format has there."""


class Digest:
    """An id for a session whose file gives none. It depends on the records, not on how they were saved."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def add(self, record: Record) -> "Digest":
        self._hash.update(json.dumps(record, sort_keys=True).encode())
        return self

    def __str__(self) -> str:
        return f"{DIGEST_ID_PREFIX}{self._hash.hexdigest()[:16]}"


def required_record(value: object) -> Record:
    if not isinstance(value, dict):
        raise BadLayout
    return value


def record(value: object) -> Record:
    """Returns an optional object; empty if it is absent."""
    if isinstance(value, dict):
        return value
    if value:
        raise BadLayout
    return {}


def records(value: object) -> list[Record]:
    """Returns an optional list of objects; empty if it is absent."""
    if not value:
        return []
    if not isinstance(value, list):
        raise BadLayout
    for item in value:
        if not isinstance(item, dict):
            raise BadLayout
    return value


def name(value: object) -> str | None:
    """Returns a non-empty string. Anything else counts as absent."""
    return value if isinstance(value, str) and value else None


def names(value: object) -> frozenset[str]:
    """Returns the names in a list of strings or of named objects. They are only detail, so no shape is an error."""
    if not isinstance(value, list):
        return frozenset()
    found = (name(each.get("name") if isinstance(each, dict) else each) for each in value)
    return frozenset(filter(None, found))


def tool_names(value: object) -> frozenset[str]:
    return frozenset(filter(_TOOL_NAME.fullmatch, names(value)))


def key(value: object) -> str | None:
    """Returns an optional id that other records refer to."""
    if isinstance(value, str):
        return value or None
    if not value:
        return None
    if isinstance(value, list | dict):
        raise BadLayout
    return str(value)


def count(value: object) -> int:
    """Returns a whole number; 0 if it is absent."""
    if type(value) is int and 0 <= value <= size_limits.NUMBER:
        return value
    if value is None:
        return 0
    return round(amount(value) or 0)


def amount(value: object) -> float | None:
    if value is None:
        return None
    try:
        return parse.number(value)
    except ValueError as error:
        raise BadValue(f"a count or a cost {error}") from None


def starts_with(value: object, prefixes: str | tuple[str, ...]) -> bool:
    return isinstance(value, str) and value.startswith(prefixes)


def has_field(value: object, field: str) -> bool:
    return isinstance(value, dict) and field in value


def tiers(*values: object) -> tuple[str, ...]:
    """Returns those of a request's settings, such as its speed and its region, that change its price."""
    for value in values:
        if value and value != "standard":
            return tuple(filter(None, map(_special_tier, values)))
    return ()


def _special_tier(value: object) -> str | None:
    """Returns a price tier such as `fast` or `priority`, or None for the standard one."""
    tier = (name(value) or "standard").lower()
    if tier in _STANDARD_TIERS:
        return None
    return tier if tier in _SPECIAL_TIERS else "other"  # text from a session must not leave the runner


def length(content: object) -> int:
    """Returns the length of a message's text as JavaScript counts it. Images and the like count as 0."""
    if isinstance(content, str):
        if content.isascii():
            return len(content)
        return len(content.encode("utf-16-le", "surrogatepass")) // 2
    if isinstance(content, list):
        return sum(map(length, content))
    if isinstance(content, dict):
        return length(content.get("text") or content.get("thinking") or content.get("content"))
    return 0


def checksum_and_length(arguments: object) -> tuple[int, int]:
    """Summarises a tool call's arguments. Calls with equal checksums count as repeats."""
    if isinstance(arguments, dict) and "command" in arguments:
        # An agent rewords a command's description on each retry.
        arguments = {name: value for name, value in arguments.items() if name != "description"}
    text = arguments if isinstance(arguments, str) else _compact_json(arguments)
    return zlib.crc32(text.encode("utf-8", "surrogatepass")), length(text)


def _compact_json(value: object) -> str:
    try:
        return _encode_sorted(value).decode()
    except UnicodeError:  # half an emoji
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False, sort_keys=True)


def result_checksum(content: object) -> int | None:
    """Returns the checksum of a tool's result, or None if it has neither text nor an image."""
    text = _text(content)
    if text is None:
        return None
    if "wall_time_seconds" in text:
        text = _VOLATILE_FIELDS.sub("", text)
    start, rest = text[:_EDGE_CHARS], text[_EDGE_CHARS:]
    if len(rest) <= _EDGE_CHARS:
        stable = _VOLATILE_TEXT.sub("", text)
    else:  # searching all of a long output would take as long as parsing it
        middle, end = rest[:-_EDGE_CHARS], rest[-_EDGE_CHARS:]
        stable = _VOLATILE_TEXT.sub("", start) + middle + _VOLATILE_TEXT.sub("", end)
    return zlib.crc32(stable.encode("utf-8", "surrogatepass"))


def _text(content: object) -> str | None:
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "".join(filter(None, map(_text, content))) or None
    if isinstance(content, dict):
        return _text(next(filter(None, map(content.get, _RESULT_KEYS)), None))
    return None


def spend_field_paths(record: object) -> set[str]:
    return {path for path, _ in iter_spend_fields(record)}


def iter_spend_fields(value: object, path: str = "", without: Container[str] = ()) -> Iterator[tuple[str, float]]:
    """Yields the dotted path and the value of each token count or cost in a record."""
    if path in without or path.count(".") > _MAX_FIELD_DEPTH:
        return
    if isinstance(value, dict):
        for name, item in value.items():
            holds_text = name in _CONTENT_KEYS and isinstance(item, dict | list) and not parse.is_spend_name(path)
            if _FIELD_NAME.fullmatch(name) and not holds_text:
                yield from iter_spend_fields(item, f"{path}.{name}" if path else name, without)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            if isinstance(item, dict):
                yield from iter_spend_fields(item, f"{path}.{index}", without)
    elif parse.is_spend_name(path) and is_positive_number(value):
        yield path, parse.number(value)


def format_field_names(fields: Iterable[str]) -> str:
    return listed([code(field) for field in sorted(fields)[:_MAX_NAMES_SHOWN]])


def is_positive_number(value: object) -> bool:
    try:
        return parse.number(value) > 0
    except ValueError:
        return False
