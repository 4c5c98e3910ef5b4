"""What a span stands for, in the GenAI conventions, OpenInference, OpenLLMetry and the Vercel AI SDK.

Claude Code's own telemetry. Its events and its spans have the same names for their figures.

The metrics that count tokens or dollars.
"""

from typing import Literal

from ci_bench.core import parse
from ci_bench.core.session import Usage
from ci_bench.parsing import values
from ci_bench.parsing.values import Record, count
from ci_bench.reading.otel.attributes import (
    as_object,
    asked_for_in,
    call_in,
    cost_in,
    has_cache_figures,
    name_in,
    offered_in,
    parsed,
    tool_call,
    usage_in,
)
from ci_bench.reading.otel.containers import Event, Point, Signal, Span, digest
from ci_bench.reading.otel.facts import Call, Quantity, Request, Sample, Series, Wrapper

Role = Literal["request", "embedding", "tool", "agent", "step"]

_ROLES: dict[str, dict[str, Role]] = {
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
# The end of `ai.operationId`. The AI SDK's other spans are each around a whole run.
_AI_SDK_ROLES: dict[str, Role] = {
    "doGenerate": "request",
    "doStream": "request",
    "doEmbed": "embedding",
    "toolCall": "tool",
}
_MODEL = (
    *("gen_ai.response.model", "ai.response.model", "llm.response.model_name", "llm.model_name"),
    *("embedding.model_name", "gen_ai.request.model", "ai.model.id", "llm.request.model_name", "model_name"),
)
_SERVICE_TIER = (
    "anthropic.response.service_tier",
    "openai.response.service_tier",
    "gen_ai.openai.response.service_tier",
    "openai.request.service_tier",
    "gen_ai.openai.request.service_tier",
)
_MADE_UP_IDS = ("run-", "lc_run-", "aitxt-", "aiobj-")  # by LangChain and the AI SDK, where they have no real one
# These scopes leave a cache figure out when it is zero.
_OMIT_ZEROS = ("pydantic-ai", "github.copilot", "opentelemetry.instrumentation.genai.")


def span_work_in(span: Span) -> Request | Call | Wrapper | None:
    attributes, role = span.attributes, role_of(span.attributes)
    if role is None:
        return None
    if role == "tool":
        return call_in(attributes, span.failed)
    if role in ("request", "embedding"):
        return request_in(attributes, span.origin.scope)
    return Wrapper(
        is_an_agent=role == "agent",
        model=name_in(attributes, *_MODEL),
        usage=usage_in(attributes, {}),
        cost=cost_in(attributes),
        may_include_earlier="agent_name" in attributes,  # pydantic-ai's agents can share one counter
    )


def role_of(attributes: Record) -> Role | None:
    operation = name_in(attributes, "ai.operationId")
    if operation:
        return _AI_SDK_ROLES.get(operation.rpartition(".")[2], "agent")
    for attribute, roles in _ROLES.items():
        kind = (name_in(attributes, attribute) or "").lower()
        if kind in roles:
            return roles[kind]
    if "gen_ai.operation.name" in attributes:
        return None

    # Older versions name no operation.
    if "gen_ai.tool.name" in attributes:
        return "tool"
    if "agent_name" in attributes and "model_name" in attributes:
        return "agent"
    if name_in(attributes, "gen_ai.request.model", "gen_ai.response.model") and usage_in(attributes, {}):
        return "agent" if "gen_ai.agent.name" in attributes else "request"
    return None


def needs_an_agent(span: Span) -> bool:
    return any(name in span.attributes for name in ("gen_ai.agent.name", "ai.operationId", "github.copilot.turn_id"))


def request_in(attributes: Record, scope: str) -> Request:
    reply = _reply_in(attributes)
    usage = usage_in(attributes, reply)
    request = Request(
        model=name_in(attributes, *_MODEL),
        usage=usage,
        cost=cost_in(attributes),
        response_id=_response_id(attributes, reply),
        provider=name_in(attributes, "gen_ai.provider.name", "gen_ai.system", "llm.system"),
        tiers=_tiers(attributes, reply),
        tells_of_cache=has_cache_figures(attributes, reply) or scope.startswith(_OMIT_ZEROS),
        loaded_tools=offered_in(attributes),
        asked_for=asked_for_in(attributes, has_usage=usage is not None),
    )
    if role_of(attributes) == "embedding":
        request.purpose, request.tells_of_cache, request.asked_for = "aside", True, ()
    return request


def _reply_in(attributes: Record) -> Record:
    """The API's own answer, or what a framework kept of it."""
    by_provider = as_object(parsed(attributes.get("ai.response.providerMetadata")))
    if by_provider:
        return as_object(by_provider.get("anthropic") or by_provider.get("openai"))
    output = as_object(parsed(attributes.get("output.value")))
    if "generations" in output:  # LangChain
        return as_object(parse.lookup(output, "generations.0.0.message.kwargs.response_metadata"))
    if "usage" in output:  # else it may be what the model wrote
        return output
    return {}


def _response_id(attributes: Record, reply: Record) -> str | None:
    response_id = name_in(attributes, "gen_ai.response.id", "ai.response.id") or name_in(reply, "id")
    if response_id and response_id.startswith(_MADE_UP_IDS):
        return None
    return response_id


def _tiers(attributes: Record, reply: Record) -> tuple[str, ...]:
    settings = reply | as_object(reply.get("usage"))
    return values.tiers(
        settings.get("speed"),
        name_in(attributes, *_SERVICE_TIER) or name_in(settings, "service_tier", "serviceTier"),
        settings.get("inference_geo"),
    )


_PREFIX = "claude_code."
_MAIN_AGENT = ("sdk", "repl_main_thread", "main")


def wrote(signal: Signal) -> bool:
    return signal.origin.scope.startswith("com.anthropic.claude_code") or signal.name.startswith(_PREFIX)


def kind_of(signal: Span | Event) -> str:
    return (name_in(signal.attributes, "event.name", "span.type") or signal.name).removeprefix(_PREFIX)


def has_failed(signal: Span | Event) -> bool:
    return kind_of(signal) == "api_error" or signal.attributes.get("success") in (False, "false")


def claude_work_in(signal: Span | Event) -> Request | Call | Wrapper | None:
    attributes, kind = signal.attributes, kind_of(signal)
    if kind in ("api_request", "api_error", "llm_request"):
        return _request(attributes)
    if kind in ("interaction", "user_prompt"):
        return Wrapper(is_an_agent=kind == "interaction")
    # A refused call gets no result. In versions that give calls no id, it does.
    is_refused = kind == "tool_decision" and attributes.get("decision") == "reject" and "tool_use_id" in attributes
    if kind in ("tool_result", "tool") or is_refused:
        call = tool_call(attributes.get("tool_name"), attributes.get("tool_input"))
        call.failed = is_refused or has_failed(signal)
        call.lane = name_in(attributes, "agent_id") or ""
        return Call(call, name_in(attributes, "tool_use_id"))
    return None


def _request(attributes: Record) -> Request:
    usage = Usage(
        input=count(attributes.get("input_tokens")),
        output=count(attributes.get("output_tokens")),
        cache_read=count(attributes.get("cache_read_tokens")),
        cache_write=count(attributes.get("cache_creation_tokens")),
        cache_write_1h=count(attributes.get("cache_creation_1h_tokens")),
    )
    request = Request(
        model=model_in(attributes),
        usage=usage if usage.total else None,
        cost=values.amount(attributes.get("cost_usd")),
        tiers=values.tiers(attributes.get("speed")),
    )
    if is_a_subagents(attributes):
        request.purpose = "subagent"
    elif not _query_source(attributes).startswith(_MAIN_AGENT):
        request.purpose = "aside"
    return request


def model_in(attributes: Record) -> str | None:
    """Without the `[1m]` of a long context."""
    return (name_in(attributes, "model") or "").partition("[")[0] or None


def is_a_subagents(attributes: Record) -> bool:
    return "agent_id" in attributes or _query_source(attributes).startswith(("agent", "subagent"))


def _query_source(attributes: Record) -> str:
    return name_in(attributes, "query_source", "query_source_safe") or ""


_INFERENCE = "gen_ai.client.inference."
_BY_NAME: dict[str, Quantity] = {
    "claude_code.cost.usage": "cost",
    "operation.cost": "cost",
    f"{_INFERENCE}usage.input_tokens": "prompt",
    f"{_INFERENCE}usage.output_tokens": "output",
    f"{_INFERENCE}usage.cache_read.input_tokens": "cache_read",
    f"{_INFERENCE}usage.cache_write.input_tokens": "cache_write",
}
_BY_TYPE: dict[str, dict[str, Quantity]] = {
    "claude_code.token.usage": {
        "input": "input",
        "output": "output",
        "cacheRead": "cache_read",
        "cacheCreation": "cache_write",
    },
    "gen_ai.client.token.usage": {"input": "prompt", "prompt": "prompt", "output": "output", "completion": "output"},
}
_COUNTS_REQUESTS = f"{_INFERENCE}operation.input_tokens"


def is_known(point: Point) -> bool:
    """It is read, or only repeats what is."""
    return _quantity(point) is not None or point.name.startswith((_INFERENCE, "github.copilot."))


def samples_in(point: Point) -> list[Sample]:
    quantity, samples = _quantity(point), []
    if quantity:
        samples.append(_sample(point, quantity, values.amount(point.value) or 0))
    if point.count is not None and (quantity == "prompt" or point.name == _COUNTS_REQUESTS):
        samples.append(_sample(point, "requests", values.count(point.count)))
    return samples


def _quantity(point: Point) -> Quantity | None:
    token_type = name_in(point.attributes, "gen_ai.token.type", "type") or ""
    return _BY_NAME.get(point.name) or _BY_TYPE.get(point.name, {}).get(token_type)


def _sample(point: Point, quantity: Quantity, value: float) -> Sample:
    origin, attributes = point.origin, point.attributes
    series = Series(
        id=digest(origin.process, origin.scope, point.name, quantity, attributes),
        # A library may write both the older metrics and the newer, and a process may export them both ways.
        reporter=digest(origin.scope, point.name.startswith(_INFERENCE), point.is_delta),
        model=name_in(attributes, "gen_ai.response.model", "gen_ai.request.model") or model_in(attributes),
        quantity=quantity,
        is_delta=point.is_delta,
        has_one_writer="service.instance.id" in origin.resource,
        is_a_subagents=is_a_subagents(attributes),
        tiers=values.tiers(attributes.get("speed"), attributes.get("openai.response.service_tier")),
    )
    return Sample(series, point.start, point.time, value)
