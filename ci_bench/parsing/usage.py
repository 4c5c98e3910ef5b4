"""Parses token usage in the forms of the providers' APIs, which many agents pass on unchanged."""

from functools import lru_cache
from typing import Literal

from msgspec import structs

from ci_bench.core.parse import snake_case
from ci_bench.core.session import Spend, Usage, count_tokens, sum_usage
from ci_bench.parsing import values
from ci_bench.parsing.values import Record, count

# Every word of a name for all cached tokens that were read, or written. Any other word marks a part, a rate or a cost.
_CACHE_READ_WORDS = {
    "cache",
    "cached",
    "read",
    "reads",
    "hit",
    "input",
    "prompt",
    "content",
    "details",
    "token",
    "tokens",
    "count",
}
_CACHE_WRITE_WORDS = {"write", "writes", "written", "creation", "created"}


def get_counts(record: Record, *fields: str) -> list[int]:
    return [count(record.get(field)) for field in fields]


def parse_cost(value: object) -> float | None:
    """Parses a cost from an agent that writes 0 when it has no price."""
    return values.amount(value) or None


def split_prompt(prompt: int, output: int, cache_read: int = 0, cache_write: int = 0) -> Usage:
    """Builds a Usage from a prompt size that includes the cached tokens, unless it is too small to do so."""
    cached = cache_read + cache_write
    return Usage(prompt - cached if cached <= prompt else prompt, output, cache_read, cache_write)


@lru_cache(maxsize=1024)
def classify_cache_name(name: str) -> Literal["cache_read", "cache_write"] | None:
    """Returns the kind of cached tokens that a name within a usage stands for, in any spelling."""
    words = set(snake_case(name).split("_"))
    if words.isdisjoint(("cache", "cached")) or not words <= _CACHE_READ_WORDS | _CACHE_WRITE_WORDS:
        return None
    return "cache_write" if words & _CACHE_WRITE_WORDS else "cache_read"


def find_cache_counts(usage: Record) -> tuple[int | None, int | None]:
    """Returns the cache reads and writes, under any name. None if the usage has no such figure."""
    found: dict[str, int] = {}
    for name, value in usage.items():
        kind = classify_cache_name(name)
        if kind and not isinstance(value, bool) and (value == 0 or values.is_positive_number(value)):
            found[kind] = max(count(value), found.get(kind, 0))
    return found.get("cache_read"), found.get("cache_write")


def add_unlisted_reasoning(total: int, usage: Usage) -> Usage:
    """Counts the rest of a stated total as output, since some providers count reasoning only in the total.

    A total that is higher by exactly the cached tokens has counted those twice, and is ignored.
    """
    rest = total - usage.total
    if rest <= 0 or rest in (usage.cache_read, usage.cache_write, usage.cache_read + usage.cache_write):
        return usage
    return structs.replace(usage, output=usage.output + rest)


def anthropic_usage(usage: Record) -> Usage:
    writes, server_tools = values.record(usage.get("cache_creation")), values.record(usage.get("server_tool_use"))
    writes_1h = count(writes.get("ephemeral_1h_input_tokens"))
    return Usage(
        count(usage.get("input_tokens")),
        count(usage.get("output_tokens")),
        count(usage.get("cache_read_input_tokens")),
        count(usage.get("cache_creation_input_tokens")) or writes_1h + count(writes.get("ephemeral_5m_input_tokens")),
        writes_1h,
        count(server_tools.get("web_search_requests")),
    )


def anthropic_tiers(usage: Record) -> tuple[str, ...]:
    return values.tiers(usage.get("speed"), usage.get("service_tier"), usage.get("inference_geo"))


def anthropic_requests(usage: Record, model: str | None) -> list[Spend]:
    """Returns the requests behind a reply, its own first. An advisor's or a compaction's are in `iterations`."""
    tiers = anthropic_tiers(usage)
    reply = Spend(model, anthropic_usage(usage), tiers=tiers)
    if not usage.get("iterations"):
        return [reply]
    own: list[Spend] = []
    others: list[Spend] = []
    for iteration in values.records(usage["iterations"]):
        request = Spend(values.name(iteration.get("model")) or model, anthropic_usage(iteration), tiers=tiers)
        if request.model != model:  # an advisor runs at the standard speed
            request.tiers = tuple(tier for tier in tiers if tier != "fast")
        if request.model == model and iteration.get("type") in ("message", "fallback_message"):
            own.append(request)
        else:
            others.append(request)
    if count_tokens(own) > reply.usage.total:
        reply.usage = structs.replace(sum_usage(own), web_searches=reply.usage.web_searches)
    return [reply, *others]


def apply_message_delta(message: Record, delta: Record) -> Record:
    """Updates a streamed Anthropic message with the usage in its closing `message_delta` event."""
    final = {name: value for name, value in values.record(delta.get("usage")).items() if value}
    return message | {"usage": values.record(message.get("usage")) | final}


def openai_usage(usage: Record) -> Usage:
    """Parses Chat Completions or Responses usage. Gateways and other providers have their own cache fields."""
    details = values.record(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    (read, written), (other_read, other_written) = find_cache_counts(details), find_cache_counts(usage)
    stated = split_prompt(
        count(usage.get("prompt_tokens") or usage.get("input_tokens")),
        count(usage.get("completion_tokens") or usage.get("output_tokens")),
        read or other_read or 0,
        written or other_written or 0,
    )
    output_details = values.record(usage.get("completion_tokens_details") or usage.get("output_tokens_details"))
    cached_audio = values.record(details.get("cached_tokens_details")).get("audio_tokens")
    stated = add_audio(stated, details.get("audio_tokens"), output_details.get("audio_tokens"), cached_audio)
    return add_unlisted_reasoning(count(usage.get("total_tokens")), stated)


def add_audio(usage: Usage, in_prompt: object, in_output: object, in_cache: object = None) -> Usage:
    """Marks which of the tokens are audio. `in_prompt` includes `in_cache`."""
    if not (in_prompt or in_output):
        return usage
    cached = min(count(in_cache), usage.cache_read)
    uncached = min(max(0, count(in_prompt) - cached), usage.input)
    output = min(count(in_output), usage.output)
    return structs.replace(usage, input_audio=uncached, output_audio=output, cache_read_audio=cached)


def litellm_usage(usage: Record) -> Usage:
    """Parses LiteLLM's usage: OpenAI's form, with Anthropic's details added."""
    details = values.record(usage.get("prompt_tokens_details"))
    writes = values.record(details.get("cache_creation_token_details") or usage.get("cache_creation"))
    return structs.replace(
        openai_usage(usage),
        cache_write_1h=count(writes.get("ephemeral_1h_input_tokens")),
        web_searches=count(values.record(usage.get("server_tool_use")).get("web_search_requests")),
    )
