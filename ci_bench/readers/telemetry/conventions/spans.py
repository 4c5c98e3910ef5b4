"""What a span stands for, in the GenAI conventions, OpenInference, OpenLLMetry and the Vercel AI SDK."""

from typing import Literal

from ci_bench.readers import values
from ci_bench.readers.telemetry.containers.plain import Span
from ci_bench.readers.telemetry.conventions import tokens, tools
from ci_bench.readers.telemetry.conventions.attributes import as_object, name_in, parsed
from ci_bench.readers.telemetry.facts import Call, Request, Wrapper
from ci_bench.readers.values import Record
from ci_bench.text import parse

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


def work_in(span: Span) -> Request | Call | Wrapper | None:
    attributes, role = span.attributes, role_of(span.attributes)
    if role is None:
        return None
    if role == "tool":
        return tools.call_in(attributes, span.failed)
    if role in ("request", "embedding"):
        return request_in(attributes, span.origin.scope)
    return Wrapper(
        is_an_agent=role == "agent",
        model=name_in(attributes, *_MODEL),
        usage=tokens.usage_in(attributes, {}),
        cost=tokens.cost_in(attributes),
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
    if name_in(attributes, "gen_ai.request.model", "gen_ai.response.model") and tokens.usage_in(attributes, {}):
        return "agent" if "gen_ai.agent.name" in attributes else "request"
    return None


def needs_an_agent(span: Span) -> bool:
    return any(name in span.attributes for name in ("gen_ai.agent.name", "ai.operationId", "github.copilot.turn_id"))


def request_in(attributes: Record, scope: str) -> Request:
    reply = _reply_in(attributes)
    usage = tokens.usage_in(attributes, reply)
    request = Request(
        model=name_in(attributes, *_MODEL),
        usage=usage,
        cost=tokens.cost_in(attributes),
        response_id=_response_id(attributes, reply),
        provider=name_in(attributes, "gen_ai.provider.name", "gen_ai.system", "llm.system"),
        tiers=_tiers(attributes, reply),
        tells_of_cache=tokens.has_cache_figures(attributes, reply) or scope.startswith(_OMIT_ZEROS),
        loaded_tools=tools.offered_in(attributes),
        asked_for=tools.asked_for_in(attributes, has_usage=usage is not None),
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
