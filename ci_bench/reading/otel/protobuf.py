"""OTLP bodies in protobuf, as the records that their JSON would be."""

from collections.abc import Iterator
from contextlib import suppress

from ci_bench.core.errors import CiBenchError, CutOff, UnreadSpend, needs_extra
from ci_bench.parsing.values import Record
from ci_bench.reading.otel import PREFIX_BYTES, FromProtobuf, is_a_bare_body

_RESOURCE_TAG = b"\n"
_LONGEST_VARINT = 10


class _Damaged(Exception):
    """The rest of the file cannot be decoded."""


def records_of(data: bytes, name: str) -> Iterator[Record]:
    """One record for each resource, so that bodies of different signals may follow one another in a file."""
    _require_the_extra(name)
    has_prefixes, has_a_record = not is_a_bare_body(data), False
    try:
        for resource in _resources(data, has_prefixes):
            record = FromProtobuf(_decoded(resource))
            record.has_a_prefix, has_a_record = has_prefixes, True
            yield record
    except _Damaged:
        if not has_a_record:
            raise CutOff(f"{name}: no session: the OTLP protobuf is cut off or damaged") from None
        rest = FromProtobuf()
        rest.has_a_prefix, rest.is_truncated = has_prefixes, True
        yield rest


def _require_the_extra(name: str) -> None:
    try:
        with needs_extra("otlp", "reading OTLP protobuf"):
            import opentelemetry.proto.trace.v1.trace_pb2  # noqa: F401
    except CiBenchError as error:
        raise UnreadSpend(f"{name}: no session: {error}") from error


def _resources(data: bytes, has_prefixes: bool) -> Iterator[bytes]:
    position = end_of_body = 0
    while position < len(data):
        if has_prefixes and position >= end_of_body:
            length = int.from_bytes(data[position : position + PREFIX_BYTES])
            position += PREFIX_BYTES
            end_of_body = position + length
            if length == 0 and position <= len(data):
                continue
        if not data.startswith(_RESOURCE_TAG, position):
            raise _Damaged
        length, start = _varint(data, position + 1)
        position = start + length
        if position > len(data):
            raise _Damaged
        yield data[start:position]


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """The number, and the position after it."""
    number = 0
    for index, byte in enumerate(data[start : start + _LONGEST_VARINT]):
        number |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return number, start + index + 1
    raise _Damaged


def _decoded(resource: bytes) -> Record:
    """A body does not name its signal, and may parse as another. Each signal has a field that the others lack."""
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
    raise _Damaged
