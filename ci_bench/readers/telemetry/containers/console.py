"""What the console exporters of the Python SDK print."""

from collections.abc import Iterator

from ci_bench.readers import values
from ci_bench.readers.telemetry.containers import otlp, plain
from ci_bench.readers.telemetry.containers.plain import Event, Signal, Span, hex_id
from ci_bench.readers.values import Record
from ci_bench.text import parse


def signals_in(record: Record) -> Iterator[Signal]:
    if "resource_metrics" in record:
        yield from otlp.signals_in(record)
        return
    resource = values.record(values.record(record.get("resource")).get("attributes"))
    origin = plain.origin_of(resource, record.get("instrumentation_scope"))
    attributes = values.record(record.get("attributes"))
    if "context" not in record:
        yield Event(
            origin=origin,
            name=values.name(record.get("event_name")) or "",
            attributes=attributes,
            trace=hex_id(record.get("trace_id")),
            time=_time(record.get("timestamp") or record.get("observed_timestamp")),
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
        start=_time(record.get("start_time")),
        end=_time(record.get("end_time")),
        failed=plain.has_failed(record.get("status")),
    )


def _time(value: object) -> int:
    time = parse.time_or_none(value)
    return round(time.timestamp() * 10**6) * 1000 if time else 0
