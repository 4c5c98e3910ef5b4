"""Tokens and costs as Claude Code writes them: for one API reply, and as totals by model."""

from msgspec import structs

from ci_bench.model.session import Spend, Usage
from ci_bench.readers import values
from ci_bench.readers.values import Record, count

SYNTHETIC = "<synthetic>"  # the model of a message that Claude Code wrote itself


def model_name(model: object) -> str | None:
    """Without the `[1m]` that only totals carry."""
    if not isinstance(model, str) or model in ("", SYNTHETIC):
        return None
    return model.partition("[")[0]


def api_usage(usage: Record) -> Usage:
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


def price_tier(usage: Record) -> str | None:
    return values.special_tier(usage.get("speed")) or values.special_tier(usage.get("service_tier"))


def model_totals(model_usage: object) -> list[Spend]:
    totals = []
    for model, entry in values.record(model_usage).items():
        used = values.required_record(entry)
        usage = Usage(
            input=count(used.get("inputTokens")),
            output=count(used.get("outputTokens")),
            cache_read=count(used.get("cacheReadInputTokens")),
            cache_write=count(used.get("cacheCreationInputTokens")),
            cache_write_1h=count(used.get("cacheCreationEphemeral1hInputTokens")),
            web_searches=count(used.get("webSearchRequests")),
        )
        totals.append(Spend(model_name(model), usage, requests=None, cost=values.amount(used.get("costUSD"))))
    return totals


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
