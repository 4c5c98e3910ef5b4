"""Looks values up in attributes, and in the JSON that some of them hold as text.

Token counts and costs, under the names that the conventions and their versions give them.

Tools: those that a request offers, the calls that its reply asks for, and the calls that ran.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

from msgspec import structs

from ci_bench.core import parse
from ci_bench.core.session import ToolCall, Usage
from ci_bench.parsing import values
from ci_bench.parsing.unread import spend_field_paths
from ci_bench.parsing.usage import with_cache_taken_out, with_reasoning_from
from ci_bench.parsing.values import Record, count
from ci_bench.reading.otel.facts import Call


def first_of(attributes: Record, names: Iterable[str]) -> object:
    for name in names:
        if attributes.get(name) is not None:
            return attributes[name]
    return None


def name_in(attributes: Record, *names: str) -> str | None:
    return values.name(first_of(attributes, names))


def parsed(value: object) -> object:
    """An SDK may cut long attributes short, so text that is no JSON is returned as it is."""
    if isinstance(value, str) and value.startswith(("{", "[", '"')):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def as_object(value: object) -> Record:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Record]:
    """From a list, where the list or each of its items may be JSON text."""
    items = parsed(value)
    if not isinstance(items, list):
        return []
    return [item for item in map(parsed, items) if isinstance(item, dict)]


def _gen_ai(*names: str) -> tuple[str, ...]:
    """pydantic-ai names an agent's totals `aggregated_usage`."""
    return tuple(f"gen_ai.{group}.{name}" for group in ("usage", "aggregated_usage") for name in names)


_INPUT = (
    *_gen_ai("input_tokens", "prompt_tokens"),
    *("llm.token_count.prompt", "llm.usage.prompt_tokens"),
    *("ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens"),
)
_OUTPUT = (
    *_gen_ai("output_tokens", "completion_tokens"),
    *("llm.token_count.completion", "llm.usage.completion_tokens"),
    *("ai.usage.outputTokens", "ai.usage.completionTokens"),
)
_CACHE_READ = (
    *_gen_ai("cache_read.input_tokens", "cache_read_input_tokens", "input_tokens.cached", "cached_tokens"),
    *_gen_ai("details.cache_read_tokens", "details.cache_read_input_tokens", "details.cached_tokens"),
    "llm.token_count.prompt_details.cache_read",
    *("ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens"),
)
_CACHE_WRITE = (
    *_gen_ai("cache_write.input_tokens", "cache_creation.input_tokens"),
    *_gen_ai("cache_write_input_tokens", "cache_creation_input_tokens"),
    *_gen_ai("details.cache_write_tokens", "details.cache_creation_input_tokens"),
    "llm.token_count.prompt_details.cache_write",
    "ai.usage.inputTokenDetails.cacheWriteTokens",
)
_CACHE_WRITE_1H = "anthropic.usage.cache_creation.ephemeral_1h_input_tokens"
_WEB_SEARCHES = "gen_ai.usage.details.web_search_requests"
# Not `github.copilot.cost`, which is in Copilot's own units.
_COST = ("operation.cost", "gen_ai.usage.cost", "gen_ai.usage.total_cost", "gen_ai.cost.total_cost", "llm.cost.total")
_COST_PARTS = ("llm.cost.prompt", "llm.cost.completion", "gen_ai.cost.input_cost", "gen_ai.cost.output_cost")
_TOTAL = ("gen_ai.usage.total_tokens", "llm.usage.total_tokens", "llm.token_count.total")
_READ = frozenset((*_INPUT, *_OUTPUT, *_CACHE_READ, *_CACHE_WRITE, *_COST))

_SPEND_WORD = re.compile(r"(^|_)(tokens?|costs?|usd)(_|$)")
# Sums and parts of the figures above, and settings.
_REPEATS = re.compile(
    r"(?i)total|reasoning|thinking|details\.|\.ephemeral_|^(pydantic_ai|github\.copilot|(gen_ai|llm)\.cost)\."
    r"|^(gen_ai|llm)\.request\.|^ai\.settings\.|\.(text|audio|image)\."
)


def usage_in(attributes: Record, reply: Record) -> Usage | None:
    """`reply` is the API's own answer, as far as the span holds it."""
    stated_input, stated_output = first_of(attributes, _INPUT), first_of(attributes, _OUTPUT)
    prompt, output = count(stated_input), count(stated_output)
    read, written = (count(each) for each in _cache_figures(attributes, reply))
    if not (prompt or output or read or written):
        return None

    usage = with_cache_taken_out(prompt, output, read, written)
    if read + written > prompt or _leaves_the_cache_out(attributes, reply, prompt):
        usage = Usage(prompt, output, read, written)
    if prompt and output:
        usage = with_reasoning_from(count(first_of(attributes, _TOTAL)), usage)
    writes = as_object(as_object(reply.get("usage")).get("cache_creation"))
    written_1h = count(attributes.get(_CACHE_WRITE_1H) or writes.get("ephemeral_1h_input_tokens"))
    searches = count(attributes.get(_WEB_SEARCHES))
    return structs.replace(usage, cache_write_1h=min(written_1h, written), web_searches=searches)


def has_cache_figures(attributes: Record, reply: Record) -> bool:
    return _cache_figures(attributes, reply) != (None, None)


def cost_in(attributes: Record) -> float | None:
    """A library writes 0 where it has no price."""
    of_its_parts = sum(values.amount(attributes.get(name)) or 0 for name in _COST_PARTS)
    return values.amount(first_of(attributes, _COST)) or of_its_parts or None


def _cache_figures(attributes: Record, reply: Record) -> tuple[object, object]:
    """Up to version 5, the AI SDK has them only in the provider's metadata."""
    read, written = first_of(attributes, _CACHE_READ), first_of(attributes, _CACHE_WRITE)
    metadata = reply | as_object(reply.get("usage"))
    if read is None:
        read = first_of(metadata, ("cache_read_input_tokens", "cacheReadInputTokens", "cachedPromptTokens"))
    if written is None:
        written = first_of(metadata, ("cache_creation_input_tokens", "cacheCreationInputTokens"))
    return read, written


def _leaves_the_cache_out(attributes: Record, reply: Record, stated_input: int) -> bool:
    """The conventions include cached tokens in the input. Some libraries pass Anthropic's figure on, which does not."""
    from_the_api = as_object(reply.get("usage"))
    if "cache_read_input_tokens" in from_the_api and "input_tokens" in from_the_api:
        return from_the_api["input_tokens"] == stated_input
    is_anthropics = (name_in(attributes, "ai.model.provider") or "").startswith("anthropic")
    return is_anthropics and "ai.usage.inputTokenDetails.noCacheTokens" not in attributes


def unknown_figures(attributes: Record) -> Iterator[str]:
    """For a span whose usage was read: the figures that were no part of that."""
    return (name for name in figures(attributes) if name not in _READ and not _REPEATS.search(name))


def figures(attributes: Record) -> set[str]:
    """The attributes that hold an amount of tokens or money."""
    return spend_field_paths({name: value for name, value in attributes.items() if _speaks_of_spend(name)})


@lru_cache(maxsize=4096)
def _speaks_of_spend(name: str) -> bool:
    """Telemetry is full of other kinds of usage and cache."""
    return _SPEND_WORD.search(parse.snake_case(name)) is not None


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
