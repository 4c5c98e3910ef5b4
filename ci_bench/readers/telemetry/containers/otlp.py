"""OTLP as JSON. Its keys are in camel case, though some writers keep protobuf's snake case."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from ci_bench.readers import values
from ci_bench.readers.telemetry.containers import plain
from ci_bench.readers.telemetry.containers.plain import Event, Origin, Point, Signal, Span, hex_id, nanoseconds
from ci_bench.readers.values import Record
from ci_bench.text import parse

_DELTA = (1, "1", "AGGREGATION_TEMPORALITY_DELTA")
_PARENT_IS_REMOTE = 0x200  # a bit of a span's flags
_snake_case = cache(parse.snake_case)


def signals_in(record: Record) -> Iterator[Signal]:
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
            origin = plain.origin_of(attributes, scope.get("scope") or _get(scope, "instrumentationLibrary"))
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
        failed=plain.has_failed(span.get("status")),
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
