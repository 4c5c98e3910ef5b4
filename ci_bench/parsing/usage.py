"""Parses token usage in the forms of the providers' APIs, which many agents pass on unchanged."""

from msgspec import structs

from ci_bench.core.session import Spend, Usage, count_tokens, sum_usage
from ci_bench.parsing import values
from ci_bench.parsing.values import Record, count

_OTHER_CACHE_READ_FIELDS = ("cache_read_input_tokens", "prompt_cache_hit_tokens", "cached_tokens")


def get_counts(record: Record, *fields: str) -> list[int]:
    return [count(record.get(field)) for field in fields]


def parse_cost(value: object) -> float | None:
    """Parses a cost from an agent that writes 0 when it has no price."""
    return values.amount(value) or None


def split_prompt(prompt: int, output: int, cache_read: int = 0, cache_write: int = 0) -> Usage:
    """Builds a Usage from a prompt size that includes the cached tokens."""
    return Usage(max(0, prompt - cache_read - cache_write), output, cache_read, cache_write)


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
    read = details.get("cached_tokens") or next(filter(None, map(usage.get, _OTHER_CACHE_READ_FIELDS)), 0)
    written = details.get("cache_write_tokens") or details.get("cache_creation_tokens")
    stated = split_prompt(
        count(usage.get("prompt_tokens") or usage.get("input_tokens")),
        count(usage.get("completion_tokens") or usage.get("output_tokens")),
        count(read),
        count(written or usage.get("cache_creation_input_tokens")),
    )
    return add_unlisted_reasoning(count(usage.get("total_tokens")), stated)


def litellm_usage(usage: Record) -> Usage:
    """Parses LiteLLM's usage: OpenAI's form, with Anthropic's details added."""
    details = values.record(usage.get("prompt_tokens_details"))
    writes = values.record(details.get("cache_creation_token_details") or usage.get("cache_creation"))
    return structs.replace(
        openai_usage(usage),
        cache_write_1h=count(writes.get("ephemeral_1h_input_tokens")),
        web_searches=count(values.record(usage.get("server_tool_use")).get("web_search_requests")),
    )
