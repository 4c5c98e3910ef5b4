"""OpenTelemetry: spans, logs and metrics, in any of their containers.

`containers/` turns records into plain spans, events and points. `conventions/` takes the numbers and names out of
those, as the `facts` that are kept. `joining` finds the files of one run, and `summary` makes its Session.

What shows that a record or a file holds OpenTelemetry.
"""

import re

from ci_bench.parsing.reader import Source
from ci_bench.parsing.values import Record

_SIGNALS = ("resourceSpans", "resourceLogs", "resourceMetrics", "resource_spans", "resource_logs", "resource_metrics")
COPILOT_SCOPE = "github.copilot"
PREFIX_BYTES = 4  # the Collector's file exporter writes a body's length before it

# Protobuf has no magic number. But every body opens with fields inside fields, each a tag and a length.
_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_RESOURCE_WITH_AN_ATTRIBUTE = rb"\n%b\n%b\n[\x01-\x7f][ -~]+\x12" % (_LENGTH, _LENGTH)
_SCOPE_WITHOUT_A_RESOURCE = rb"(\n\x00|\n\x02\x10\x00)?\x12%b[\n\x12]%b[\t\n\x12]" % (_LENGTH, _LENGTH)
_BODY = re.compile(rb"\n%b(%b|%b)" % (_LENGTH, _RESOURCE_WITH_AN_ATTRIBUTE, _SCOPE_WITHOUT_A_RESOURCE))


class FromProtobuf(dict[str, object]):
    """A record that was decoded from protobuf."""

    has_a_prefix = False
    is_truncated = False  # it is empty, and stands for the rest of the file


def is_protobuf(start: bytes) -> bool:
    """`start` is the file's first 64 KiB."""
    return is_a_bare_body(start) or _BODY.match(start, PREFIX_BYTES) is not None


def is_a_bare_body(start: bytes) -> bool:
    return _BODY.match(start) is not None


def is_from_protobuf(record: Record, source: Source) -> bool:
    return isinstance(record, FromProtobuf)


def is_otlp(record: Record, source: Source) -> bool:
    return any(isinstance(record.get(signal), list) for signal in _SIGNALS)


def is_console_output(record: Record, source: Source) -> bool:
    context, resources = record.get("context"), record.get("resource_metrics")
    if isinstance(context, dict):
        return "span_id" in context and "start_time" in record and "attributes" in record
    # Its metrics are laid out like OTLP, except that attributes are plain objects.
    if isinstance(resources, list) and resources and isinstance(resources[0], dict):
        resource = resources[0].get("resource")
        return isinstance(resource, dict) and isinstance(resource.get("attributes"), dict)
    return False


def may_be_console_output(record: Record, source: Source) -> bool:
    return is_console_output(record, source) or ("severity_number" in record and "span_id" in record)


def is_copilots(record: Record, source: Source) -> bool:
    scope = record.get("instrumentationScope")
    return isinstance(scope, dict) and scope.get("name") == COPILOT_SCOPE and may_be_copilots(record, source)


def may_be_copilots(record: Record, source: Source) -> bool:
    kind = record.get("type")
    return (kind == "span" and "spanId" in record) or (kind == "metric" and "dataPoints" in record)
