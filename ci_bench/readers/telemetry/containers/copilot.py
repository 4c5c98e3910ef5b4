"""The file that Copilot CLI writes to COPILOT_OTEL_FILE_EXPORTER_PATH. It is not OTLP."""

from collections.abc import Iterator

from ci_bench.readers import values
from ci_bench.readers.telemetry.containers import plain
from ci_bench.readers.telemetry.containers.plain import Point, Signal, Span, hex_id, nanoseconds
from ci_bench.readers.telemetry.marks import COPILOT_SCOPE
from ci_bench.readers.values import Record


def signals_in(record: Record) -> Iterator[Signal]:
    resource = values.record(values.record(record.get("resource")).get("attributes"))
    origin = plain.origin_of(resource, {"name": COPILOT_SCOPE})  # older versions leave it off their metrics
    name = values.name(record.get("name")) or ""
    if record.get("type") == "span":
        yield Span(
            origin=origin,
            name=name,
            attributes=values.record(record.get("attributes")),
            trace=hex_id(record.get("traceId")),
            id=hex_id(record.get("spanId")),
            parent=hex_id(record.get("parentSpanId")),
            start=_time(record.get("startTime")),
            end=_time(record.get("endTime")),
            failed=plain.has_failed(record.get("status")),
        )
    for point in values.records(record.get("dataPoints")):
        value = point.get("value")
        histogram = value if isinstance(value, dict) else {"sum": value}
        yield Point(
            origin=origin,
            name=name,
            attributes=values.record(point.get("attributes")),
            start=_time(point.get("startTime")),
            time=_time(point.get("endTime")),
            value=histogram.get("sum"),
            count=histogram.get("count"),
        )


def _time(value: object) -> int:
    match value:
        case [int(seconds), int(nanos)]:
            return nanoseconds(seconds * plain.NANOS + nanos)
    return 0
