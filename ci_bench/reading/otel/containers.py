"""Spans, events and points, whatever held them. They have whole prompts in them, so none outlives its record.

OTLP as JSON. Its keys are in camel case, though some writers keep protobuf's snake case.

What the console exporters of the Python SDK print.

The file that Copilot CLI writes to COPILOT_OTEL_FILE_EXPORTER_PATH. It is not OTLP.
"""

import base64
import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from msgspec import Struct

from ci_bench.core import parse
from ci_bench.parsing import values
from ci_bench.parsing.values import Record
from ci_bench.reading.otel import COPILOT_SCOPE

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


_DELTA = (1, "1", "AGGREGATION_TEMPORALITY_DELTA")
_PARENT_IS_REMOTE = 0x200  # a bit of a span's flags
_snake_case = cache(parse.snake_case)


def otlp_signals(record: Record) -> Iterator[Signal]:
    for origin, span in _items(record, "Spans", "spans"):
        yield _span(origin, span)
    for origin, log_record in _items(record, "Logs", "logRecords"):
        yield _event(origin, log_record)
    for origin, metric in _items(record, "Metrics", "metrics"):
        yield from _points(origin, metric)


def _get(record: Record, key: str) -> object:
    if key in record:
        return record[key]
    return record.get(_snake_case(key))


def _items(record: Record, signal: str, key: str) -> Iterator[tuple[Origin, Record]]:
    for resource in values.records(_get(record, f"resource{signal}")):
        attributes = _attributes(values.record(resource.get("resource")).get("attributes"))
        scopes = _get(resource, f"scope{signal}") or _get(resource, f"instrumentationLibrary{signal}")
        for scope in values.records(scopes):
            origin = origin_of(attributes, scope.get("scope") or _get(scope, "instrumentationLibrary"))
            for item in values.records(_get(scope, key)):
                yield origin, item


def _span(origin: Origin, span: Record) -> Span:
    flags = span.get("flags")
    has_a_remote_parent = isinstance(flags, int) and flags & _PARENT_IS_REMOTE
    return Span(
        origin=origin,
        name=values.name(span.get("name")) or "",
        attributes=_attributes(span.get("attributes")),
        trace=hex_id(_get(span, "traceId")),
        id=hex_id(_get(span, "spanId")),
        parent="" if has_a_remote_parent else hex_id(_get(span, "parentSpanId")),
        start=nanoseconds(_get(span, "startTimeUnixNano")),
        end=nanoseconds(_get(span, "endTimeUnixNano")),
        failed=has_failed(span.get("status")),
    )


def _event(origin: Origin, log_record: Record) -> Event:
    return Event(
        origin=origin,
        name=values.name(_get(log_record, "eventName")) or values.name(_value(log_record.get("body"))) or "",
        attributes=_attributes(log_record.get("attributes")),
        trace=hex_id(_get(log_record, "traceId")),
        time=nanoseconds(_get(log_record, "timeUnixNano")) or nanoseconds(_get(log_record, "observedTimeUnixNano")),
    )


def _points(origin: Origin, metric: Record) -> Iterator[Point]:
    for kind in ("sum", "histogram", "exponentialHistogram", "gauge", "data"):  # Python's console writes `data`
        data = values.record(_get(metric, kind))
        for point in values.records(_get(data, "dataPoints")):
            yield Point(
                origin=origin,
                name=values.name(metric.get("name")) or "",
                attributes=_attributes(point.get("attributes")),
                start=nanoseconds(_get(point, "startTimeUnixNano")),
                time=nanoseconds(_get(point, "timeUnixNano")),
                value=_get(point, "asDouble") or _get(point, "asInt") or point.get("sum") or point.get("value"),
                count=point.get("count"),
                is_delta=_get(data, "aggregationTemporality") in _DELTA,
            )


def _attributes(pairs: object) -> Record:
    if isinstance(pairs, dict):
        return pairs
    return {values.key(pair.get("key")) or "": _value(pair.get("value")) for pair in values.records(pairs)}


def _value(wrapped: object) -> object:
    """An AnyValue has one key, which names its type."""
    if not isinstance(wrapped, dict):
        return wrapped
    for kind, value in wrapped.items():
        if kind in ("arrayValue", "array_value"):
            return [_value(item) for item in values.records(values.record(value).get("values"))]
        if kind in ("kvlistValue", "kvlist_value"):
            return _attributes(values.record(value).get("values"))
        if kind in ("intValue", "int_value") and isinstance(value, str):
            with suppress(ValueError):
                return int(value)
        if value is not None:
            return value
    return None


def console_signals(record: Record) -> Iterator[Signal]:
    if "resource_metrics" in record:
        yield from otlp_signals(record)
        return
    resource = values.record(values.record(record.get("resource")).get("attributes"))
    origin = origin_of(resource, record.get("instrumentation_scope"))
    attributes = values.record(record.get("attributes"))
    if "context" not in record:
        yield Event(
            origin=origin,
            name=values.name(record.get("event_name")) or "",
            attributes=attributes,
            trace=hex_id(record.get("trace_id")),
            time=_console_time(record.get("timestamp") or record.get("observed_timestamp")),
        )
        return
    context = values.record(record["context"])
    yield Span(
        origin=origin,
        name=values.name(record.get("name")) or "",
        attributes=attributes,
        trace=hex_id(context.get("trace_id")),
        id=hex_id(context.get("span_id")),
        parent=hex_id(record.get("parent_id")),
        start=_console_time(record.get("start_time")),
        end=_console_time(record.get("end_time")),
        failed=has_failed(record.get("status")),
    )


def _console_time(value: object) -> int:
    time = parse.time_or_none(value)
    return round(time.timestamp() * 10**6) * 1000 if time else 0


def copilot_signals(record: Record) -> Iterator[Signal]:
    resource = values.record(values.record(record.get("resource")).get("attributes"))
    origin = origin_of(resource, {"name": COPILOT_SCOPE})  # older versions leave it off their metrics
    name = values.name(record.get("name")) or ""
    if record.get("type") == "span":
        yield Span(
            origin=origin,
            name=name,
            attributes=values.record(record.get("attributes")),
            trace=hex_id(record.get("traceId")),
            id=hex_id(record.get("spanId")),
            parent=hex_id(record.get("parentSpanId")),
            start=_copilot_time(record.get("startTime")),
            end=_copilot_time(record.get("endTime")),
            failed=has_failed(record.get("status")),
        )
    for point in values.records(record.get("dataPoints")):
        value = point.get("value")
        histogram = value if isinstance(value, dict) else {"sum": value}
        yield Point(
            origin=origin,
            name=name,
            attributes=values.record(point.get("attributes")),
            start=_copilot_time(point.get("startTime")),
            time=_copilot_time(point.get("endTime")),
            value=histogram.get("sum"),
            count=histogram.get("count"),
        )


def _copilot_time(value: object) -> int:
    match value:
        case [int(seconds), int(nanos)]:
            return nanoseconds(seconds * NANOS + nanos)
    return 0
