"""Reduces a span to an Operation, by the semantic conventions that its attributes follow.

It knows OpenTelemetry's GenAI conventions, OpenInference, OpenLLMetry and the Vercel AI SDK.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from msgspec import structs

from ci_bench.core import parse
from ci_bench.core.session import ToolCall, Usage
from ci_bench.parsing import values
from ci_bench.parsing.builder import build_tool_call
from ci_bench.parsing.usage import add_audio, add_unlisted_reasoning, classify_cache_name, split_prompt
from ci_bench.parsing.values import Record, count
from ci_bench.reading.otel.operations import AgentSpan, ModelRequest, Operation, ToolExecution
from ci_bench.reading.otel.signals import Span, digest

_Kind = Literal["request", "embedding", "tool", "agent", "step"]


def _gen_ai_usage(*names: str) -> tuple[str, ...]:
    """pydantic-ai names an agent's totals `aggregated_usage`."""
    return tuple(f"gen_ai.{group}.{name}" for group in ("usage", "aggregated_usage") for name in names)


_KINDS_BY_ATTRIBUTE: dict[str, dict[str, _Kind]] = {
    "openinference.span.kind": {
        "llm": "request",
        "embedding": "embedding",
        "tool": "tool",
        "agent": "agent",
        "chain": "step",
    },
    "gen_ai.operation.name": {
        "chat": "request",
        "text_completion": "request",
        "generate_content": "request",
        "embeddings": "embedding",
        "execute_tool": "tool",
        "invoke_agent": "agent",
        "invoke_workflow": "agent",
        "agent_step": "step",
    },
    "llm.request.type": {"chat": "request", "completion": "request", "embedding": "embedding"},
}
# By the end of `ai.operationId`. Each of the AI SDK's other spans covers a whole run.
_AI_SDK_KINDS: dict[str, _Kind] = {
    "doGenerate": "request",
    "doStream": "request",
    "doEmbed": "embedding",
    "toolCall": "tool",
}
_AGENT_FRAMEWORK_ATTRIBUTES = ("gen_ai.agent.name", "ai.operationId", "github.copilot.turn_id")

_MODEL = (
    *("gen_ai.response.model", "ai.response.model", "llm.response.model_name", "llm.model_name"),
    *("embedding.model_name", "gen_ai.request.model", "ai.model.id", "llm.request.model_name", "model_name"),
)
_SERVICE_TIER = (
    "anthropic.response.service_tier",
    *("openai.response.service_tier", "gen_ai.openai.response.service_tier"),
    *("openai.request.service_tier", "gen_ai.openai.request.service_tier"),
)
_GENERATED_ID_PREFIXES = ("run-", "lc_run-", "aitxt-", "aiobj-")  # LangChain's and the AI SDK's, for lack of a real id

_INPUT = (
    *_gen_ai_usage("input_tokens", "prompt_tokens"),
    *("llm.token_count.prompt", "llm.usage.prompt_tokens"),
    *("ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens"),
)
_OUTPUT = (
    *_gen_ai_usage("output_tokens", "completion_tokens"),
    *("llm.token_count.completion", "llm.usage.completion_tokens"),
    *("ai.usage.outputTokens", "ai.usage.completionTokens"),
)
_USAGE_PREFIX = re.compile(r"\w+\.(?:usage|aggregated_usage|token_count)\.")
_INPUT_AUDIO = (
    *_gen_ai_usage("audio.input_tokens", "input_audio_tokens", "details.input_audio_tokens"),
    "llm.token_count.prompt_details.audio",
)
_OUTPUT_AUDIO = (
    *_gen_ai_usage("audio.output_tokens", "output_audio_tokens", "details.output_audio_tokens"),
    "llm.token_count.completion_details.audio",
)
_CACHE_WRITE_1H = "anthropic.usage.cache_creation.ephemeral_1h_input_tokens"
_SCOPES_THAT_OMIT_ZERO_CACHE = ("pydantic-ai", "github.copilot", "opentelemetry.instrumentation.genai.")
_WEB_SEARCHES = "gen_ai.usage.details.web_search_requests"
_TOTAL = ("gen_ai.usage.total_tokens", "llm.usage.total_tokens", "llm.token_count.total")
# Not `github.copilot.cost`, which is in Copilot's own units.
_COST = ("operation.cost", "gen_ai.usage.cost", "gen_ai.usage.total_cost", "gen_ai.cost.total_cost", "llm.cost.total")
_COST_PARTS = ("llm.cost.prompt", "llm.cost.completion", "gen_ai.cost.input_cost", "gen_ai.cost.output_cost")
_COUNTED = frozenset((*_INPUT, *_OUTPUT, *_INPUT_AUDIO, *_OUTPUT_AUDIO, *_COST))
# Sums and parts of the counted attributes, and settings.
_REDUNDANT = re.compile(
    r"(?i)total|reasoning|thinking|details\.|\.ephemeral_|^(pydantic_ai|github\.copilot|(gen_ai|llm)\.cost)\."
    r"|^(gen_ai|llm)\.request\.|^ai\.settings\.|\.(text|audio|image)\.|miss|(un|non_?)cached|prediction|per_"
)
_SPEND_WORD = re.compile(r"(^|_)(tokens?|costs?|usd)(_|$)")

_TOOL_ARGUMENTS = ("gen_ai.tool.call.arguments", "tool_arguments", "ai.toolCall.args", "input.value")
_TOOL_RESULT = ("gen_ai.tool.call.result", "tool_response", "ai.toolCall.result", "output.value")
_REDACTED = ("__REDACTED__", "<REDACTED>")
# OpenInference and older OpenLLMetry flatten lists into numbered attributes.
_FLAT_DEFINITION = re.compile(r"llm\.tools\.\d+\.tool\.json_schema|llm\.request\.functions\.\d+\.name")
_FLAT_REPLY_PREFIXES = ("llm.output_messages.", "gen_ai.completion.")
_FLAT_CALL = re.compile(r"(.+\.tool_calls\.\d+)\.(?:tool_call\.function\.)?(name|arguments)")


def parse_operation(span: Span) -> Operation | None:
    """A log record counts only as a request with usage, which a library may emit beside its span or instead of it."""
    attributes, kind = span.attributes, _classify_span(span.attributes)
    operation: Operation
    if kind in ("request", "embedding"):
        operation = _parse_request(span, is_embedding=kind == "embedding")
        if span.is_log and not operation.usage:
            return None
    elif span.is_log:
        return None
    elif kind == "tool":
        operation = _parse_tool_execution(span)
    elif kind:
        operation = AgentSpan(
            is_invocation=kind == "agent",
            model=first_string(attributes, *_MODEL),
            usage=_parse_usage(attributes, {}),
            cost=_parse_cost(attributes),
            may_be_cumulative="agent_name" in attributes,  # pydantic-ai's agents can share one counter
        )
    else:
        operation = Operation()
    operation.expects_agent_span = kind == "tool" or any(name in attributes for name in _AGENT_FRAMEWORK_ATTRIBUTES)
    copy_span_context(span, operation)
    return operation


def _classify_span(attributes: Record) -> _Kind | None:
    if operation_id := first_string(attributes, "ai.operationId"):
        return _AI_SDK_KINDS.get(operation_id.rpartition(".")[2], "agent")
    for attribute, kinds in _KINDS_BY_ATTRIBUTE.items():
        value = (first_string(attributes, attribute) or "").lower()
        if value in kinds:
            return kinds[value]
    if "gen_ai.operation.name" in attributes:
        return None

    # Older versions name no operation.
    if "gen_ai.tool.name" in attributes:
        return "tool"
    if "agent_name" in attributes and "model_name" in attributes:
        return "agent"
    if first_string(attributes, "gen_ai.request.model", "gen_ai.response.model") and _parse_usage(attributes, {}):
        return "agent" if "gen_ai.agent.name" in attributes else "request"
    return None


def copy_span_context(span: Span, operation: Operation) -> None:
    operation.trace_id, operation.start, operation.end = span.trace_id, span.start, span.end
    if span.is_log:  # it has no id, so its time and its attributes identify it
        operation.key = digest(span.start, span.attributes)
        operation.library, operation.is_log = digest(span.scope.name, "events"), True
        return
    span_id = span.span_id or digest(span.start, span.end, span.name, span.attributes)
    operation.key = f"{span.trace_id}/{span_id}"
    operation.parent_key = f"{span.trace_id}/{span.parent_id}" if span.parent_id else ""
    operation.failed = span.failed or bool(span.attributes.get("error.type"))
    if operation.is_known:
        operation.library = _library_id(span)


def _library_id(span: Span) -> str:
    """If the exporter omits the scope, a library shows in how it names its spans and attributes."""
    if span.scope.name:
        return digest(span.scope.name)
    return digest(span.name.partition(" ")[0], sorted({name.partition(".")[0] for name in span.attributes}))


def _parse_request(span: Span, is_embedding: bool) -> ModelRequest:
    attributes, reply = span.attributes, _api_reply(span.attributes)
    usage, settings = _parse_usage(attributes, reply), reply | _as_object(reply.get("usage"))
    service_tier = first_string(attributes, *_SERVICE_TIER) or first_string(settings, "service_tier", "serviceTier")
    has_cache_counts = _cache_counts(attributes, reply) != (None, None)
    request = ModelRequest(
        model=first_string(attributes, *_MODEL),
        usage=usage,
        cost=_parse_cost(attributes),
        provider=first_string(attributes, "gen_ai.provider.name", "gen_ai.system", "llm.system"),
        tiers=values.tiers(settings.get("speed"), service_tier, settings.get("inference_geo")),
        reports_cache=has_cache_counts or span.scope.name.startswith(_SCOPES_THAT_OMIT_ZERO_CACHE),
        loaded_tools=_defined_tools(attributes),
        requested_calls=_requested_calls(attributes, has_usage=usage is not None),
    )
    response_id = first_string(attributes, "gen_ai.response.id", "ai.response.id") or first_string(reply, "id")
    if not values.starts_with(response_id, _GENERATED_ID_PREFIXES):
        request.response_id = response_id
    if is_embedding:
        request.purpose, request.reports_cache, request.requested_calls = "auxiliary", True, ()
    return request


def _api_reply(attributes: Record) -> Record:
    """Returns the API's own reply, or what a framework kept of it."""
    by_provider = _as_object(_parse_json(attributes.get("ai.response.providerMetadata")))
    if by_provider:
        return _as_object(by_provider.get("anthropic") or by_provider.get("openai"))
    output = _as_object(_parse_json(attributes.get("output.value")))
    if "generations" in output:  # LangChain
        return _as_object(parse.lookup(output, "generations.0.0.message.kwargs.response_metadata"))
    if "usage" in output:  # else it may be what the model wrote
        return output
    return {}


def _parse_usage(attributes: Record, reply: Record) -> Usage | None:
    prompt, output = count(_first(attributes, _INPUT)), count(_first(attributes, _OUTPUT))
    read, written = map(count, _cache_counts(attributes, reply))
    if not (prompt or output or read or written):
        return None

    usage = split_prompt(prompt, output, read, written)
    if _input_excludes_cache(attributes, reply, prompt):
        usage = Usage(prompt, output, read, written)
    if prompt and output:
        usage = add_unlisted_reasoning(count(_first(attributes, _TOTAL)), usage)
    writes = _as_object(_as_object(reply.get("usage")).get("cache_creation"))
    written_1h = count(attributes.get(_CACHE_WRITE_1H) or writes.get("ephemeral_1h_input_tokens"))
    usage = add_audio(usage, _first(attributes, _INPUT_AUDIO), _first(attributes, _OUTPUT_AUDIO))
    searches = count(attributes.get(_WEB_SEARCHES))
    return structs.replace(usage, cache_write_1h=min(written_1h, written), web_searches=searches)


def _cache_counts(attributes: Record, reply: Record) -> tuple[object, object]:
    """Returns the cache reads and writes. Up to version 5, the AI SDK has them only in the provider's metadata."""
    found: Record = {}
    for name, value in attributes.items():
        if (kind := _classify_cache(name)) and not isinstance(value, bool):
            found[kind] = found.get(kind) or value
    read, written = found.get("cache_read"), found.get("cache_write")
    metadata = reply | _as_object(reply.get("usage"))
    if read is None:
        read = _first(metadata, ("cache_read_input_tokens", "cacheReadInputTokens", "cachedPromptTokens"))
    if written is None:
        written = _first(metadata, ("cache_creation_input_tokens", "cacheCreationInputTokens"))
    return read, written


@lru_cache(maxsize=4096)
def _classify_cache(attribute: str) -> str | None:
    """The conventions named the cached tokens late, so each library has spellings of its own."""
    prefix = _USAGE_PREFIX.match(attribute)
    return classify_cache_name(attribute[prefix.end() :]) if prefix else None


def _input_excludes_cache(attributes: Record, reply: Record, stated_input: int) -> bool:
    """The conventions include cached tokens in the input. Some libraries pass Anthropic's figure on, which does not."""
    api_usage = _as_object(reply.get("usage"))
    if "cache_read_input_tokens" in api_usage and "input_tokens" in api_usage:
        return api_usage["input_tokens"] == stated_input
    is_anthropic = values.starts_with(attributes.get("ai.model.provider"), "anthropic")
    return is_anthropic and "ai.usage.inputTokenDetails.noCacheTokens" not in attributes


def _parse_cost(attributes: Record) -> float | None:
    """A library writes 0 where it has no price."""
    sum_of_parts = sum(values.amount(attributes.get(name)) or 0 for name in _COST_PARTS)
    return values.amount(_first(attributes, _COST)) or sum_of_parts or None


def _defined_tools(attributes: Record) -> frozenset[str] | None:
    definitions = _as_objects(_first(attributes, ("gen_ai.tool.definitions", "ai.prompt.tools")))
    for name, value in attributes.items():
        if _FLAT_DEFINITION.fullmatch(name):
            definitions.append(_as_object(_parse_json(value)) or {"name": value})
    return _intern(values.tool_names([each.get("function") or each for each in definitions])) or None


@lru_cache(maxsize=64)
def _intern(names: frozenset[str]) -> frozenset[str]:
    """Thousands of requests define the same tools, and need only one copy of their names."""
    return names


def _requested_calls(attributes: Record, has_usage: bool) -> tuple[ToolCall, ...] | None:
    """Returns the tool calls in the model's reply, or None if the span does not record the whole reply."""
    messages = _as_objects(attributes.get("gen_ai.output.messages"))
    if messages:
        parts = [part for message in messages for part in _as_objects(message.get("parts"))]
        calls = [part for part in parts if part.get("type") == "tool_call"]
        return tuple(parse_tool_call(call.get("name"), call.get("arguments")) for call in calls)
    if "ai.response.toolCalls" in attributes:
        calls = _as_objects(attributes["ai.response.toolCalls"])
        return tuple(parse_tool_call(call.get("toolName"), _first(call, ("input", "args"))) for call in calls)
    if attributes.get("ai.response.finishReason") == "stop":
        return ()

    flat_reply = {name: value for name, value in attributes.items() if name.startswith(_FLAT_REPLY_PREFIXES)}
    if not (flat_reply and has_usage):  # where OpenLLMetry loses a stream's usage, it loses calls too
        return None
    flat_calls: dict[str, Record] = defaultdict(dict)
    for name, value in flat_reply.items():
        if found := _FLAT_CALL.fullmatch(name):
            flat_calls[found[1]][found[2]] = value
    return tuple(parse_tool_call(call.get("name"), call.get("arguments")) for call in flat_calls.values())


def _parse_tool_execution(span: Span) -> ToolExecution:
    attributes = span.attributes
    name = first_string(attributes, "gen_ai.tool.name", "tool.name", "ai.toolCall.name")
    call, result = parse_tool_call(name, _first(attributes, _TOOL_ARGUMENTS)), _first(attributes, _TOOL_RESULT)
    call.failed = span.failed or bool(attributes.get("error.type") or attributes.get("process.exit.code"))
    langchain_message = _as_object(_parse_json(result))
    if langchain_message.get("type") == "tool":  # it has an id that differs each time
        call.result = values.result_checksum(langchain_message.get("data"))
    elif result not in _REDACTED:
        call.result = values.result_checksum(result)
    call_id = first_string(attributes, "gen_ai.tool.call.id", "ai.toolCall.id", "tool.id")
    return ToolExecution(call=call, call_id=call_id)


def parse_tool_call(name: object, arguments: object) -> ToolCall:
    arguments = _parse_json(arguments)
    call, _ = build_tool_call(name, arguments, has_arguments=arguments is not None and arguments not in _REDACTED)
    return call


def unread_attributes(attributes: Record, operation: Operation | None = None) -> set[str]:
    """Returns the attributes that hold an amount of tokens or money, and that the operation does not count."""
    found = values.spend_field_paths({name: value for name, value in attributes.items() if _is_spend_attribute(name)})
    if isinstance(operation, ModelRequest | AgentSpan):
        return {name for name in found if not (name in _COUNTED or _classify_cache(name) or _REDUNDANT.search(name))}
    return found


def may_change_price(unread_attribute: str) -> bool:
    """Whether a request's attribute may hold tokens that are billed, or say at which rate."""
    name = unread_attribute.lower()
    return bool(_USAGE_PREFIX.match(name) or "cache" in name) and "cost" not in name and "usd" not in name


@lru_cache(maxsize=4096)
def _is_spend_attribute(name: str) -> bool:
    """Stricter than the test for other formats, since telemetry is full of other kinds of usage and cache."""
    return _SPEND_WORD.search(parse.snake_case(name)) is not None


def first_string(attributes: Record, *names: str) -> str | None:
    """Returns the first of these attributes that is set, if it is a string."""
    return values.name(_first(attributes, names))


def _first(attributes: Record, names: Iterable[str]) -> object:
    for name in names:
        if attributes.get(name) is not None:
            return attributes[name]
    return None


def _parse_json(value: object) -> object:
    """An SDK may truncate long attributes, so text that is not valid JSON is returned as it is."""
    if isinstance(value, str) and value.startswith(("{", "[", '"')):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def _as_object(value: object) -> Record:
    return value if isinstance(value, dict) else {}


def _as_objects(value: object) -> list[Record]:
    """Returns the objects in a list. The list, or each of its items, may be JSON text."""
    items = _parse_json(value)
    if not isinstance(items, list):
        return []
    return [item for item in map(_parse_json, items) if isinstance(item, dict)]
