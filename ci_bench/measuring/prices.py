"""Turns tokens into dollars: the user's prices, else the agent's own figure, else the list price."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

from ci_bench.config.thresholds import Price
from ci_bench.model.session import Note, Spend, Usage, total_usage

if TYPE_CHECKING:  # genai_prices is slow to load, so it is imported only for a session without a cost
    from genai_prices.types import ModelInfo

Source = Literal["prices", "agent", "list"]
_BEDROCK_ID = re.compile(r"(?:[a-z-]+\.)?(?:anthropic|openai)\.(.+?)(?:-v\d+)?(?::\d+)?")
_DATE_SUFFIX = re.compile(r"-\d{4}-?\d\d-?\d\d$")


class Cost(NamedTuple):
    usd: float
    sources: frozenset[Source]
    doubt: Note | None


def cost_of(model: str | None, spend: list[Spend], prices: Mapping[str, Price], date: datetime) -> Cost | None:
    """What one model's requests cost, or None if any of them has no price."""
    usage = total_usage([item.usage for item in spend])
    price = own_price(model, prices) if model and usage.total else None
    if price:
        return _at_own_price(usage, price)

    reported = [item.cost for item in spend if item.cost is not None]
    sources: set[Source] = {"agent"} if reported else set()
    # An agent logs 0 for what it cannot price, and a gateway's or a subscription's price is not the list's.
    doubt: Note | None = "zero_cost" if any(item.cost == 0 and item.usage.total for item in spend) else None
    unreported = [item for item in spend if item.cost is None and item.usage != Usage()]
    if not unreported:
        return Cost(sum(reported), frozenset(sources), doubt)

    listed_usd = _at_list_price(model, unreported, date) if model else None
    if listed_usd is None:
        return None
    return Cost(sum(reported) + listed_usd, frozenset({*sources, "list"}), doubt)


def _makers_name(model: str) -> str:
    """The maker's name for a model that a gateway, Bedrock or Vertex names its own way."""
    name = model.lower().rpartition("/")[2].partition("[")[0].partition("@")[0]
    on_bedrock = _BEDROCK_ID.fullmatch(name)
    return on_bedrock[1] if on_bedrock else name


def own_price(model: str, prices: Mapping[str, Price]) -> Price | None:
    """The user's price under any spelling of the model's name. An exact name comes before a glob."""
    by_name = {name.lower(): price for name, price in prices.items()}
    makers_name = _makers_name(model)
    spellings = (model.lower(), f"{model.lower()}[1m]", makers_name, _DATE_SUFFIX.sub("", makers_name))
    for spelling in spellings:
        if spelling in by_name:
            return by_name[spelling]
    for glob, price in by_name.items():
        if any(fnmatchcase(spelling, glob) for spelling in spellings):
            return price
    return None


def _at_own_price(usage: Usage, price: Price) -> Cost:
    short_writes = usage.cache_write - usage.cache_write_1h
    per_million = (
        usage.input * price.input
        + usage.output * price.output
        + usage.cache_read * rate_or(price.cache_read, price.input)
        + short_writes * rate_or(price.cache_write, price.input)
        + usage.cache_write_1h * rate_or(price.cache_write_1h, 2 * price.input)
    )
    usd = per_million / 1e6 + usage.web_searches * price.web_search
    lacks_a_cache_rate = (usage.cache_read and price.cache_read is None) or (short_writes and price.cache_write is None)
    return Cost(usd, frozenset({"prices"}), "no_cache_price" if lacks_a_cache_rate else None)


def rate_or(rate: float | None, default: float) -> float:
    return default if rate is None else rate


@lru_cache(maxsize=256)
def listed_model(model: str) -> "ModelInfo | None":
    import genai_prices

    for name, provider in ((_makers_name(model), None), (model, "aws"), (model, "openrouter")):
        try:
            return genai_prices.calc_price(genai_prices.Usage(), name, provider_id=provider).model
        except LookupError:
            continue
    return None


def _at_list_price(model: str, spend: list[Spend], date: datetime) -> float | None:
    """Long-context tiers apply per request. Requests are pooled by tier, so each tier takes one library call."""
    import genai_prices
    from genai_prices.types import ModelPrice, TieredPrices

    listed = listed_model(model)
    if listed is None:
        return None
    rates = vars(listed.get_prices(date))
    tiered_rates = {name: rate for name, rate in rates.items() if isinstance(rate, TieredPrices)}
    tier_starts = sorted({tier.start for rate in tiered_rates.values() for tier in rate.tiers})
    by_tiers_crossed: dict[int, list[Usage]] = defaultdict(list)
    for item in spend:
        mean_prompt = item.usage.prompt / item.requests if item.requests else 0
        by_tiers_crossed[bisect_left(tier_starts, mean_prompt)].append(item.usage)

    usd = 0.0
    for crossed, usages in by_tiers_crossed.items():
        flat_rates = dict(rates)
        for name, rate in tiered_rates.items():
            reached = [tier.price for tier in rate.tiers if tier.start in tier_starts[:crossed]]
            flat_rates[name] = reached[-1] if reached else rate.base
        usage = total_usage(usages)
        counts = genai_prices.Usage(
            input_tokens=usage.prompt,
            output_tokens=usage.output,
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write,
            cache_write_1h_tokens=min(usage.cache_write_1h, usage.cache_write),
            web_searches=usage.web_searches,
        )
        usd += float(ModelPrice(**flat_rates).calc_price(counts)["total_price"])
    return usd or None
