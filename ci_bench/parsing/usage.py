"""Token counts as the model makers' APIs give them, which many agents pass on as they are.

Usage as LiteLLM passes it on: in OpenAI's form, with Anthropic's details added.

Compares the totals that a file states with the sum of its requests.
"""

from msgspec import structs

from ci_bench.core.session import Spend, Usage, usage_in
from ci_bench.parsing import values
from ci_bench.parsing.values import Record, count

_OTHER_CACHE_READS = ("cache_read_input_tokens", "prompt_cache_hit_tokens", "cached_tokens")


def with_cache_taken_out(prompt: int, output: int, cache_read: int = 0, cache_write: int = 0) -> Usage:
    """For a source whose input figure includes the cached tokens."""
    return Usage(max(0, prompt - cache_read - cache_write), output, cache_read, cache_write)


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


def anthropic_requests(usage: Record, model: str | None) -> list[Spend]:
    """One reply can take several requests. Those of an advisor or a compaction are only in `iterations`."""
    tiers = anthropic_tiers(usage)
    whole = Spend(model, anthropic_usage(usage), tiers=tiers)
    if not usage.get("iterations"):
        return [whole]
    own: list[Spend] = []
    others: list[Spend] = []
    for iteration in values.records(usage["iterations"]):
        its_model = values.name(iteration.get("model")) or model
        request = Spend(its_model, anthropic_usage(iteration), tiers=tiers)
        if its_model != model:  # an advisor runs at the usual speed
            request.tiers = tuple(tier for tier in tiers if tier != "fast")
        is_own = its_model == model and iteration.get("type") in ("message", "fallback_message")
        (own if is_own else others).append(request)
    if usage_in(own).total > whole.usage.total:
        whole.usage = structs.replace(usage_in(own), web_searches=whole.usage.web_searches)
    return [whole, *others]


def completed_by(started: Record, delta: Record) -> Record:
    """A streamed reply, with the usage that its closing `message_delta` event gives."""
    final = {name: value for name, value in values.record(delta.get("usage")).items() if value}
    return started | {"usage": values.record(started.get("usage")) | final}


def anthropic_tiers(usage: Record) -> tuple[str, ...]:
    return values.tiers(usage.get("speed"), usage.get("service_tier"), usage.get("inference_geo"))


def openai_usage(usage: Record) -> Usage:
    """Of Chat Completions or Responses. Gateways and other makers add their own names for the cache."""
    details = values.record(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    read = details.get("cached_tokens") or next(filter(None, map(usage.get, _OTHER_CACHE_READS)), 0)
    written = details.get("cache_write_tokens") or details.get("cache_creation_tokens")
    stated = with_cache_taken_out(
        count(usage.get("prompt_tokens") or usage.get("input_tokens")),
        count(usage.get("completion_tokens") or usage.get("output_tokens")),
        count(read),
        count(written or usage.get("cache_creation_input_tokens")),
    )
    return with_reasoning_from(count(usage.get("total_tokens")), stated)


def with_reasoning_from(total: int, usage: Usage) -> Usage:
    """Some makers count reasoning in the total alone. A total that is higher by just the cache has that twice."""
    rest = total - usage.total
    if rest <= 0 or rest in (usage.cache_read, usage.cache_write, usage.cache_read + usage.cache_write):
        return usage
    return structs.replace(usage, output=usage.output + rest)


def litellm_usage(usage: Record) -> Usage:
    details = values.record(usage.get("prompt_tokens_details"))
    writes = values.record(details.get("cache_creation_token_details") or usage.get("cache_creation"))
    return structs.replace(
        openai_usage(usage),
        cache_write_1h=count(writes.get("ephemeral_1h_input_tokens")),
        web_searches=count(values.record(usage.get("server_tool_use")).get("web_search_requests")),
    )


_ROUNDING = 0.01  # as a share


def is_clearly_more(figure: float, other: float) -> bool:
    return figure > other * (1 + _ROUNDING)


def tokens_of(spend: list[Spend]) -> int:
    return usage_in(spend).total


def with_total_cost(spend: list[Spend], total: float | None) -> list[Spend]:
    """The agent's total is the authority. The models share it by their own costs, else by their tokens."""
    if total is None:
        return spend
    weights = [item.cost or 0 for item in spend]
    if not any(weights) or any(item.cost is None for item in spend):
        weights = [item.usage.total for item in spend]
    if not any(weights):
        return [Spend(None, Usage(), requests=None, cost=total)] if total else []
    whole = sum(weights)
    return [structs.replace(item, cost=total * weight / whole) for item, weight in zip(spend, weights, strict=True)]


def stated_cost(value: object) -> float | None:
    """For agents that write 0 where they have no price."""
    return values.amount(value) or None


def cost_of_all(spend: list[Spend]) -> float:
    return sum(item.cost or 0 for item in spend)
