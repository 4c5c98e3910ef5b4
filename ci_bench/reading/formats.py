"""Every format that ci-bench reads, in the order in which they are tried."""

from ci_bench.agents.registry import AGENTS
from ci_bench.core.errors import InputError
from ci_bench.parsing.reader import Format, Source
from ci_bench.parsing.values import Record
from ci_bench.reading import otel
from ci_bench.reading.own_logs import is_message, is_run_line, is_step


def any_record(record: Record, source: Source) -> bool:
    return True


# Run lines are recognised only by a file's first record.
RUNS = Format("runs", "reading.own_logs.RunLinesReader", is_run_line, any_record)

# One matching record is enough to identify any of these.
AGENT_FORMATS = (
    *(format for agent in AGENTS for format in agent.formats),
    Format(
        "otel-python-console", "reading.otel.reader.ConsoleReader", otel.is_console_output, otel.may_be_console_output
    ),
    Format("otlp-protobuf", "reading.otel.reader.OtlpReader", otel.is_from_protobuf, otel.is_from_protobuf),
    Format("otlp-json", "reading.otel.reader.OtlpReader", otel.is_otlp, otel.is_otlp),
    Format(
        "copilot-otel-file", "reading.otel.reader.CopilotReader", otel.is_copilot_export, otel.may_be_copilot_export
    ),
)

# Many unrelated records could pass for these, so they apply only to a file in which none of the above is found.
MESSAGES = Format("messages", "reading.own_logs.MessageListReader", is_message, any_record)
FALLBACK_FORMATS = (MESSAGES, Format("steps", "reading.step_log.StepsReader", is_step, any_record))

# A CSV file has no JSON records, so this format has no Reader.
CSV = "csv"


def get_format(name: str, source: Source) -> Format:
    formats = {each.name: each for each in (*AGENT_FORMATS, RUNS, *FALLBACK_FORMATS)}
    if not source.options.plain_messages:
        del formats[MESSAGES.name]
    if name not in formats:
        raise InputError(f"unknown format {name!r}; choose from {', '.join([*formats, CSV])}")
    return formats[name]


def recognise_format(formats: tuple[Format, ...], record: Record, source: Source) -> Format | None:
    return next((format for format in formats if format.recognises(record, source)), None)
