"""Turns tokens into dollars: the user's prices, else the agent's own figure, else the list price."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

from ci_bench.session import Note, Spend, Usage, total_usage
from ci_bench.thresholds import Price

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

Source = Literal["prices", "agent", "list"]
_BEDROCK_ID = re.compile(r"(?:[a-z-]+\.)?(?:anthropic|openai)\.(.+?)(?:-v\d+)?(?::\d+)?")


class Cost(NamedTuple):
    usd: float
    sources: frozenset[Source]
    doubt: Note | None


def cost_of(model: str | None, spend: list[Spend], prices: Mapping[str, Price], date: datetime) -> Cost | None:
    """What one model's requests cost, or None if any of them has no price."""
    usage = total_usage([item.usage for item in spend])
    if model and usage.total and (price := _own_price(model, prices)):
        rates = ((usage.cache_read, price.cache_read), (usage.cache_write - usage.cache_write_1h, price.cache_write))
        assumed = any(tokens and rate is None for tokens, rate in rates)
        return Cost(_at_own_price(usage, price), frozenset({"prices"}), "no_cache_price" if assumed else None)
    reported = [item.cost for item in spend if item.cost is not None]
    sources: set[Source] = {"agent"} if reported else set()
    # An agent logs 0 for what it cannot price, and a gateway's or a subscription's price is not the list's.
    doubt: Note | None = "zero_cost" if any(item.cost == 0 and item.usage.total for item in spend) else None
    unpriced = [item for item in spend if item.cost is None and item.usage != Usage()]
    if not unpriced:
        return Cost(sum(reported), frozenset(sources), doubt)
    listed = _at_list_price(model, unpriced, date) if model else None
    return None if listed is None else Cost(sum(reported) + listed, frozenset({*sources, "list"}), doubt)


def _plain_name(model: str) -> str:
    """The maker's name for a model that a gateway, Bedrock or Vertex names its own way."""
    name = model.lower().rpartition("/")[2].partition("[")[0].partition("@")[0]
    return found[1] if (found := _BEDROCK_ID.fullmatch(name)) else name


def _own_price(model: str, prices: Mapping[str, Price]) -> Price | None:
    by_name = {name.lower(): price for name, price in prices.items()}
    plain = _plain_name(model)
    names = (model.lower(), f"{model.lower()}[1m]", plain, re.sub(r"-\d{4}-?\d\d-?\d\d$", "", plain))
    exact = (by_name[name] for name in names if name in by_name)
    matching = (price for glob, price in by_name.items() if any(fnmatchcase(name, glob) for name in names))
    return next(exact, None) or next(matching, None)


def _at_own_price(usage: Usage, price: Price) -> float:
    def rate(given: float | None, times_input: float) -> float:
        return price.input * times_input if given is None else given

    per_million = (
        usage.input * price.input
        + usage.output * price.output
        + usage.cache_read * rate(price.cache_read, 1)
        + (usage.cache_write - usage.cache_write_1h) * rate(price.cache_write, 1)
        + usage.cache_write_1h * rate(price.cache_write_1h, 2)
    )
    return per_million / 1e6 + usage.web_searches * price.web_search


@lru_cache(maxsize=256)
def _listed_model(model: str) -> "ModelInfo | None":
    import genai_prices

    for name, provider in ((_plain_name(model), None), (model, "aws"), (model, "openrouter")):
        try:
            return genai_prices.calc_price(genai_prices.Usage(), name, provider_id=provider).model
        except LookupError:
            continue
    return None


def _at_list_price(model: str, spend: list[Spend], date: datetime) -> float | None:
    """Long-context tiers apply per request. Requests are pooled by tier, so each tier takes one library call."""
    import genai_prices
    from genai_prices.types import ModelPrice, TieredPrices

    if (listed := _listed_model(model)) is None:
        return None
    rates = vars(listed.get_prices(date))
    tiered = {name: rate for name, rate in rates.items() if isinstance(rate, TieredPrices)}
    starts = sorted({tier.start for rate in tiered.values() for tier in rate.tiers})
    pools: dict[int, list[Usage]] = defaultdict(list)
    for item in spend:
        pools[bisect_left(starts, item.usage.prompt / item.requests if item.requests else 0)].append(item.usage)

    usd = 0.0
    for crossed, usages in pools.items():
        flat = {
            name: [rate.base, *(tier.price for tier in rate.tiers if tier.start in starts[:crossed])][-1]
            for name, rate in tiered.items()
        }
        usage = total_usage(usages)
        counts = genai_prices.Usage(
            input_tokens=usage.prompt,
            output_tokens=usage.output,
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write,
            cache_write_1h_tokens=min(usage.cache_write_1h, usage.cache_write),
            web_searches=usage.web_searches,
        )
        usd += float(ModelPrice(**(rates | flat)).calc_price(counts)["total_price"])
    return usd or None
