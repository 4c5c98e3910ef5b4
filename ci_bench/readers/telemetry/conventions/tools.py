"""Tools: those that a request offers, the calls that its reply asks for, and the calls that ran."""

import re
from collections import defaultdict
from functools import lru_cache

from ci_bench.model.session import ToolCall
from ci_bench.readers import values
from ci_bench.readers.telemetry.conventions.attributes import as_object, as_objects, first_of, name_in, parsed
from ci_bench.readers.telemetry.facts import Call
from ci_bench.readers.values import Record

_ARGUMENTS = ("gen_ai.tool.call.arguments", "tool_arguments", "ai.toolCall.args", "input.value")
_RESULT = ("gen_ai.tool.call.result", "tool_response", "ai.toolCall.result", "output.value")
_HIDDEN = ("__REDACTED__", "<REDACTED>")
# OpenInference and older OpenLLMetry flatten lists into numbered attributes.
_FLAT_DEFINITION = re.compile(r"llm\.tools\.\d+\.tool\.json_schema|llm\.request\.functions\.\d+\.name")
_FLAT_REPLIES = ("llm.output_messages.", "gen_ai.completion.")
_FLAT_CALL = re.compile(r"(.+\.tool_calls\.\d+)\.(?:tool_call\.function\.)?(name|arguments)")


def call_in(attributes: Record, failed: bool) -> Call:
    name = name_in(attributes, "gen_ai.tool.name", "tool.name", "ai.toolCall.name")
    call = tool_call(name, first_of(attributes, _ARGUMENTS))
    call.failed = failed or bool(attributes.get("error.type") or attributes.get("process.exit.code"))
    call.result = _result_checksum(first_of(attributes, _RESULT))
    return Call(call, name_in(attributes, "gen_ai.tool.call.id", "ai.toolCall.id", "tool.id"))


def tool_call(name: object, arguments: object) -> ToolCall:
    call = ToolCall(values.name(name) or "unknown")
    arguments = parsed(arguments)
    if arguments is not None and arguments not in _HIDDEN:
        call.arguments, _ = values.checksum_and_length(arguments)
    call.waits = values.waits(call.name, arguments)
    return call


def _result_checksum(result: object) -> int | None:
    if result in _HIDDEN:
        return None
    langchain_message = as_object(parsed(result))
    if langchain_message.get("type") == "tool":  # it has an id that differs each time
        return values.result_checksum(langchain_message.get("data"))
    return values.result_checksum(result)


def offered_in(attributes: Record) -> frozenset[str] | None:
    definitions = as_objects(first_of(attributes, ("gen_ai.tool.definitions", "ai.prompt.tools")))
    for name, value in attributes.items():
        if _FLAT_DEFINITION.fullmatch(name):
            definitions.append(as_object(parsed(value)) or {"name": value})
    names = values.tool_names([each.get("function") or each for each in definitions])
    return _shared(names) or None


@lru_cache(maxsize=64)
def _shared(names: frozenset[str]) -> frozenset[str]:
    """Thousands of requests offer the same tools, and need only one copy of their names."""
    return names


def asked_for_in(attributes: Record, has_usage: bool) -> tuple[ToolCall, ...] | None:
    """None if the span does not record the whole reply."""
    messages = as_objects(attributes.get("gen_ai.output.messages"))
    if messages:
        parts = [part for message in messages for part in as_objects(message.get("parts"))]
        calls = [part for part in parts if part.get("type") == "tool_call"]
        return tuple(tool_call(call.get("name"), call.get("arguments")) for call in calls)
    if "ai.response.toolCalls" in attributes:
        calls = as_objects(attributes["ai.response.toolCalls"])
        return tuple(tool_call(call.get("toolName"), first_of(call, ("input", "args"))) for call in calls)
    if attributes.get("ai.response.finishReason") == "stop":
        return ()

    flat_reply = {name: value for name, value in attributes.items() if name.startswith(_FLAT_REPLIES)}
    if not (flat_reply and has_usage):  # where OpenLLMetry loses a stream's usage, it loses calls too
        return None
    flat_calls: dict[str, Record] = defaultdict(dict)
    for name, value in flat_reply.items():
        found = _FLAT_CALL.fullmatch(name)
        if found:
            flat_calls[found[1]][found[2]] = value
    return tuple(tool_call(call.get("name"), call.get("arguments")) for call in flat_calls.values())
