"""Spans, events and points, whatever held them. They have whole prompts in them, so none outlives its record."""

import base64
import hashlib
import re

from msgspec import Struct

from ci_bench.readers import values
from ci_bench.readers.values import Record

NANOS = 10**9
_YEAR_3000 = 32_503_680_000 * NANOS
_ID_IN_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{11}=|[A-Za-z0-9+/_-]{22}==")
_FAILED = (2, "2", "STATUS_CODE_ERROR", "ERROR")


class Origin(Struct):
    """The process and the library that wrote something."""

    resource: Record
    process: str  # a digest of the resource
    scope: str  # empty where the container leaves it out


class Span(Struct, kw_only=True):
    origin: Origin
    name: str
    attributes: Record
    trace: str
    id: str
    parent: str  # empty if it has none in this process
    start: int  # as all times here: nanoseconds since 1970, or 0 if unknown
    end: int
    failed: bool


class Event(Struct, kw_only=True):
    origin: Origin
    name: str
    attributes: Record
    trace: str
    time: int


class Point(Struct, kw_only=True):
    origin: Origin
    name: str
    attributes: Record
    start: int
    time: int
    value: object  # of a histogram, the sum
    count: object = None  # only a histogram has one
    is_delta: bool = False


Signal = Span | Event | Point


def origin_of(resource: Record, scope: object) -> Origin:
    return Origin(resource, digest(resource), values.name(values.record(scope).get("name")) or "")


def digest(*parts: object) -> str:
    """The same for equal attributes in any order."""
    in_order = [sorted(part.items()) if isinstance(part, dict) else part for part in parts]
    return hashlib.sha256(ascii(in_order).encode()).hexdigest()[:16]


def hex_id(value: object) -> str:
    """A trace's or a span's id. One of zeros means none."""
    text = values.key(value) or ""
    if _ID_IN_BASE64.fullmatch(text):
        text = base64.urlsafe_b64decode(text).hex()
    text = text.lower().removeprefix("0x")
    return text if text.strip("0") else ""


def nanoseconds(value: object) -> int:
    if isinstance(value, str) and value.isdecimal() and len(value) <= 20:
        value = int(value)
    if isinstance(value, int | float) and 0 < value < _YEAR_3000:
        return int(value)
    return 0


def has_failed(status: object) -> bool:
    fields = values.record(status)
    return fields.get("code") in _FAILED or fields.get("status_code") in _FAILED
