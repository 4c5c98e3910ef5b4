"""Decodes spans, log records and data points from OTLP, Python's console exporters and Copilot CLI's file exporter.

Their attributes can hold whole prompts, so none of these objects is kept after its record has been read.
"""

import base64
import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from msgspec import Struct

from ci_bench.core import parse
from ci_bench.core.errors import CiBenchError, TruncatedFile, UnreadSpend, needs_extra
from ci_bench.parsing import values
from ci_bench.parsing.values import Record
from ci_bench.reading.otel import COPILOT_SCOPE, EXPORT_REQUEST, LENGTH_PREFIX_BYTES, ProtobufRecord

_SECOND = 10**9
_YEAR_3000 = 32_503_680_000 * _SECOND
_BASE64_ID = re.compile(r"[A-Za-z0-9+/_-]{11}=|[A-Za-z0-9+/_-]{22}==")
_ERROR_STATUS = (2, "2", "STATUS_CODE_ERROR", "ERROR")
_DELTA_TEMPORALITY = (1, "1", "AGGREGATION_TEMPORALITY_DELTA")
_PARENT_IS_REMOTE = 0x200  # a bit of a span's flags
_RESOURCE_TAG = b"\n"
_MAX_VARINT_BYTES = 10

_snake_case = cache(parse.snake_case)


class InstrumentationScope(Struct):
    """The library that emitted a signal, and the resource (the process) in which it ran."""

    name: str  # empty if the exporter omits it
    resource: Record
    resource_id: str


class Span(Struct, kw_only=True):
    """A span, or a log record. The latter has no id, no parent and no duration."""

    scope: InstrumentationScope
    name: str
    attributes: Record
    trace_id: str
    span_id: str = ""
    parent_id: str = ""  # empty if it has no parent in this process
    start: int  # like all times in this package: nanoseconds since 1970, or 0 if unknown
    end: int
    failed: bool = False
    is_log: bool = False


class DataPoint(Struct, kw_only=True):
    scope: InstrumentationScope
    name: str
    attributes: Record
    start: int
    time: int
    value: object  # for a histogram, the sum
    count: object = None  # only a histogram has one
    is_delta: bool = False


Signal = Span | DataPoint


def digest(*parts: object) -> str:
    """Returns a short hash that does not depend on the order of attributes."""
    in_order = [sorted(part.items()) if isinstance(part, dict) else part for part in parts]
    return hashlib.sha256(ascii(in_order).encode()).hexdigest()[:16]


def otlp_signals(record: Record) -> Iterator[Signal]:
    for scope, span in _otlp_items(record, "Spans", "spans"):
        flags = span.get("flags")
        has_remote_parent = isinstance(flags, int) and flags & _PARENT_IS_REMOTE
        yield Span(
            scope=scope,
            name=values.name(span.get("name")) or "",
            attributes=_attributes(span.get("attributes")),
            trace_id=_hex_id(_get(span, "traceId")),
            span_id=_hex_id(_get(span, "spanId")),
            parent_id="" if has_remote_parent else _hex_id(_get(span, "parentSpanId")),
            start=_nanoseconds(_get(span, "startTimeUnixNano")),
            end=_nanoseconds(_get(span, "endTimeUnixNano")),
            failed=_is_error(span.get("status")),
        )
    for scope, log in _otlp_items(record, "Logs", "logRecords"):
        name = values.name(_get(log, "eventName")) or values.name(_any_value(log.get("body"))) or ""
        time = _nanoseconds(_get(log, "timeUnixNano")) or _nanoseconds(_get(log, "observedTimeUnixNano"))
        yield _log_record(scope, name, _attributes(log.get("attributes")), _hex_id(_get(log, "traceId")), time)
    for scope, metric in _otlp_items(record, "Metrics", "metrics"):
        yield from _otlp_data_points(scope, metric)


def _get(record: Record, key: str) -> object:
    """OTLP JSON has its keys in camel case, but some writers keep protobuf's snake case."""
    if key in record:
        return record[key]
    return record.get(_snake_case(key))


def _otlp_items(record: Record, signal: str, key: str) -> Iterator[tuple[InstrumentationScope, Record]]:
    for by_resource in values.records(_get(record, f"resource{signal}")):
        resource = _attributes(values.record(by_resource.get("resource")).get("attributes"))
        scopes = _get(by_resource, f"scope{signal}") or _get(by_resource, f"instrumentationLibrary{signal}")
        for by_scope in values.records(scopes):
            scope = _scope(by_scope.get("scope") or _get(by_scope, "instrumentationLibrary"), resource)
            for item in values.records(_get(by_scope, key)):
                yield scope, item


def _otlp_data_points(scope: InstrumentationScope, metric: Record) -> Iterator[DataPoint]:
    for kind in ("sum", "histogram", "exponentialHistogram", "gauge", "data"):  # Python's console writes `data`
        data = values.record(_get(metric, kind))
        for point in values.records(_get(data, "dataPoints")):
            yield DataPoint(
                scope=scope,
                name=values.name(metric.get("name")) or "",
                attributes=_attributes(point.get("attributes")),
                start=_nanoseconds(_get(point, "startTimeUnixNano")),
                time=_nanoseconds(_get(point, "timeUnixNano")),
                value=_get(point, "asDouble") or _get(point, "asInt") or point.get("sum") or point.get("value"),
                count=point.get("count"),
                is_delta=_get(data, "aggregationTemporality") in _DELTA_TEMPORALITY,
            )


def _attributes(pairs: object) -> Record:
    if isinstance(pairs, dict):
        return pairs
    return {values.key(pair.get("key")) or "": _any_value(pair.get("value")) for pair in values.records(pairs)}


def _any_value(wrapped: object) -> object:
    """Unwraps an AnyValue. It has one key, which names its type."""
    if not isinstance(wrapped, dict):
        return wrapped
    for kind, value in wrapped.items():
        if kind in ("arrayValue", "array_value"):
            return [_any_value(item) for item in values.records(values.record(value).get("values"))]
        if kind in ("kvlistValue", "kvlist_value"):
            return _attributes(values.record(value).get("values"))
        if kind in ("intValue", "int_value") and isinstance(value, str):
            with suppress(ValueError):
                return int(value)
        if value is not None:
            return value
    return None


def console_signals(record: Record) -> Iterator[Signal]:
    """Decodes what the console exporters of the Python SDK print."""
    if "resource_metrics" in record:
        yield from otlp_signals(record)
        return
    resource = values.record(values.record(record.get("resource")).get("attributes"))
    scope = _scope(record.get("instrumentation_scope"), resource)
    attributes = values.record(record.get("attributes"))
    if "context" not in record:
        time = _console_time(record.get("timestamp") or record.get("observed_timestamp"))
        name = values.name(record.get("event_name")) or ""
        yield _log_record(scope, name, attributes, _hex_id(record.get("trace_id")), time)
        return
    context = values.record(record["context"])
    yield Span(
        scope=scope,
        name=values.name(record.get("name")) or "",
        attributes=attributes,
        trace_id=_hex_id(context.get("trace_id")),
        span_id=_hex_id(context.get("span_id")),
        parent_id=_hex_id(record.get("parent_id")),
        start=_console_time(record.get("start_time")),
        end=_console_time(record.get("end_time")),
        failed=_is_error(record.get("status")),
    )


def _console_time(value: object) -> int:
    time = parse.time_or_none(value)
    return round(time.timestamp() * 10**6) * 1000 if time else 0


def copilot_signals(record: Record) -> Iterator[Signal]:
    """Decodes the file that Copilot CLI writes to COPILOT_OTEL_FILE_EXPORTER_PATH. It is not OTLP."""
    resource = values.record(values.record(record.get("resource")).get("attributes"))
    scope = _scope({"name": COPILOT_SCOPE}, resource)  # older versions leave it off their metrics
    name = values.name(record.get("name")) or ""
    if record.get("type") == "span":
        yield Span(
            scope=scope,
            name=name,
            attributes=values.record(record.get("attributes")),
            trace_id=_hex_id(record.get("traceId")),
            span_id=_hex_id(record.get("spanId")),
            parent_id=_hex_id(record.get("parentSpanId")),
            start=_copilot_time(record.get("startTime")),
            end=_copilot_time(record.get("endTime")),
            failed=_is_error(record.get("status")),
        )
    for point in values.records(record.get("dataPoints")):
        value = point.get("value")
        histogram = value if isinstance(value, dict) else {"sum": value}
        yield DataPoint(
            scope=scope,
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
            return _nanoseconds(seconds * _SECOND + nanos)
    return 0


def _scope(scope: object, resource: Record) -> InstrumentationScope:
    return InstrumentationScope(values.name(values.record(scope).get("name")) or "", resource, digest(resource))


def _log_record(scope: InstrumentationScope, name: str, attributes: Record, trace_id: str, time: int) -> Span:
    return Span(scope=scope, name=name, attributes=attributes, trace_id=trace_id, start=time, end=time, is_log=True)


def _hex_id(value: object) -> str:
    """Normalises a trace id or a span id. All zeros means that there is none."""
    text = values.key(value) or ""
    if _BASE64_ID.fullmatch(text):
        text = base64.urlsafe_b64decode(text).hex()
    text = text.lower().removeprefix("0x")
    return text if text.strip("0") else ""


def _nanoseconds(value: object) -> int:
    if isinstance(value, str) and value.isdecimal() and len(value) <= 20:
        value = int(value)
    if isinstance(value, int | float) and 0 < value < _YEAR_3000:
        return int(value)
    return 0


def _is_error(status: object) -> bool:
    fields = values.record(status)
    return fields.get("code") in _ERROR_STATUS or fields.get("status_code") in _ERROR_STATUS


class _BadProtobuf(Exception):
    """The rest of the file cannot be decoded."""


def protobuf_records(data: bytes, name: str) -> Iterator[Record]:
    """Yields a record for each resource, so that exports of different signals can follow one another in a file."""
    try:
        with needs_extra("otlp", "reading OTLP protobuf"):
            import opentelemetry.proto.trace.v1.trace_pb2  # noqa: F401
    except CiBenchError as error:
        raise UnreadSpend(f"{name}: no session: {error}") from error

    is_length_prefixed, record = not EXPORT_REQUEST.match(data), None
    try:
        for resource in _split_resources(data, is_length_prefixed):
            record = ProtobufRecord(_decode_resource(resource))
            record.is_length_prefixed = is_length_prefixed
            yield record
    except _BadProtobuf:
        if record is None:
            problem = "the OTLP protobuf is cut off or damaged; let the collector finish before the check starts"
            raise TruncatedFile(f"{name}: no session: {problem}") from None
        rest = ProtobufRecord()
        rest.is_length_prefixed, rest.is_truncated = is_length_prefixed, True
        yield rest


def _split_resources(data: bytes, is_length_prefixed: bool) -> Iterator[bytes]:
    position = end_of_export = 0
    while position < len(data):
        if is_length_prefixed and position >= end_of_export:
            length = int.from_bytes(data[position : position + LENGTH_PREFIX_BYTES])
            position += LENGTH_PREFIX_BYTES
            end_of_export = position + length
            if length == 0 and position <= len(data):
                continue
        if not data.startswith(_RESOURCE_TAG, position):
            raise _BadProtobuf
        length, start = _read_varint(data, position + 1)
        position = start + length
        if position > len(data):
            raise _BadProtobuf
        yield data[start:position]


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    """Returns the number, and the position after it."""
    number = 0
    for index, byte in enumerate(data[start : start + _MAX_VARINT_BYTES]):
        number |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return number, start + index + 1
    raise _BadProtobuf


def _decode_resource(resource: bytes) -> Record:
    """The bytes do not name their signal, and may parse as another. Each signal has a field that the others lack."""
    from google.protobuf.json_format import MessageToDict  # type: ignore[import-untyped]
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    from opentelemetry.proto.logs.v1.logs_pb2 import ResourceLogs
    from opentelemetry.proto.metrics.v1.metrics_pb2 import ResourceMetrics
    from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

    with suppress(DecodeError):
        traces = ResourceSpans.FromString(resource)
        if any(span.start_time_unix_nano for scope in traces.scope_spans for span in scope.spans):
            return {"resourceSpans": [MessageToDict(traces)]}
    with suppress(DecodeError):
        metrics = ResourceMetrics.FromString(resource)
        if any(metric.name for scope in metrics.scope_metrics for metric in scope.metrics):
            return {"resourceMetrics": [MessageToDict(metrics)]}
    with suppress(DecodeError):
        return {"resourceLogs": [MessageToDict(ResourceLogs.FromString(resource))]}
    raise _BadProtobuf
