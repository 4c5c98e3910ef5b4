"""Reads OpenTelemetry traces, logs and metrics. This module only recognises them; the others load on demand.

`signals` decodes a file into spans and data points. `conventions` reduces each span to one of the `operations`, and
`metrics` each data point to a sample. `reader` finds the files of one run, and `summary` builds its Session.
`dialects` holds the rules for the agents that export telemetry themselves.
"""

import re

from ci_bench.parsing.reader import Format, Source
from ci_bench.parsing.values import Record

COPILOT_SCOPE = "github.copilot"
LENGTH_PREFIX_BYTES = 4  # the Collector's file exporter writes each export request's length before it

_SIGNALS = ("resourceSpans", "resourceLogs", "resourceMetrics", "resource_spans", "resource_logs", "resource_metrics")

# Protobuf has no magic number. But every export request opens with nested fields, each a tag and a length.
_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_RESOURCE_WITH_AN_ATTRIBUTE = rb"\n%b\n%b\n[\x01-\x7f][ -~]+\x12" % (_LENGTH, _LENGTH)
_SCOPE_WITHOUT_A_RESOURCE = rb"(\n\x00|\n\x02\x10\x00)?\x12%b[\n\x12]%b[\t\n\x12]" % (_LENGTH, _LENGTH)
EXPORT_REQUEST = re.compile(rb"\n%b(%b|%b)" % (_LENGTH, _RESOURCE_WITH_AN_ATTRIBUTE, _SCOPE_WITHOUT_A_RESOURCE))


class ProtobufRecord(dict[str, object]):
    """OTLP that was decoded from protobuf into the layout of its JSON."""

    is_length_prefixed = False
    is_truncated = False  # it is empty, and stands for the rest of the file


def is_protobuf(start: bytes) -> bool:
    """`start` is the file's first 64 KiB."""
    return bool(EXPORT_REQUEST.match(start) or EXPORT_REQUEST.match(start, LENGTH_PREFIX_BYTES))


def _is_from_protobuf(record: Record, source: Source) -> bool:
    return isinstance(record, ProtobufRecord)


def _is_otlp(record: Record, source: Source) -> bool:
    return any(isinstance(record.get(signal), list) for signal in _SIGNALS)


def _is_console_output(record: Record, source: Source) -> bool:
    context, resources = record.get("context"), record.get("resource_metrics")
    if isinstance(context, dict):
        return "span_id" in context and "start_time" in record and "attributes" in record
    # Its metrics are laid out like OTLP, except that attributes are plain objects.
    if isinstance(resources, list) and resources and isinstance(resources[0], dict):
        resource = resources[0].get("resource")
        return isinstance(resource, dict) and isinstance(resource.get("attributes"), dict)
    return False


def _may_be_console_output(record: Record, source: Source) -> bool:
    return _is_console_output(record, source) or ("severity_number" in record and "span_id" in record)


def _is_copilot_export(record: Record, source: Source) -> bool:
    scope = record.get("instrumentationScope")
    return isinstance(scope, dict) and scope.get("name") == COPILOT_SCOPE and _may_be_copilot_export(record, source)


def _may_be_copilot_export(record: Record, source: Source) -> bool:
    kind = record.get("type")
    return (kind == "span" and "spanId" in record) or (kind == "metric" and "dataPoints" in record)


FORMATS = (
    Format("otel-python-console", "reading.otel.reader.ConsoleReader", _is_console_output, _may_be_console_output),
    Format("otlp-protobuf", "reading.otel.reader.OtlpReader", _is_from_protobuf),
    Format("otlp-json", "reading.otel.reader.OtlpReader", _is_otlp),
    Format("copilot-otel-file", "reading.otel.reader.CopilotExportReader", _is_copilot_export, _may_be_copilot_export),
)
