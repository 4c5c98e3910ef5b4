"""Turns tokens into dollars: the user's prices, else the agent's own figure, else the list price."""

import re
from collections.abc import Mapping, Set
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from ci_bench.config.thresholds import Price
from ci_bench.measuring.list_cost import at_list_price
from ci_bench.measuring.model_names import makers_name
from ci_bench.model.session import Note, Spend, Usage, usage_in

Source = Literal["prices", "agent", "list"]
_DATE_SUFFIX = re.compile(r"-\d{4}-?\d\d-?\d\d$")


class Cost(NamedTuple):
    usd: float
    sources: frozenset[Source]
    doubts: Set[Note]


def cost_of(model: str | None, spend: list[Spend], prices: Mapping[str, Price], date: datetime) -> Cost | None:
    """What one model's requests cost, or None if any of them has no price."""
    price = own_price(model, prices) if model else None
    if price and any(item.usage.total for item in spend):
        return _at_own_price(spend, price)

    reported = [item.cost for item in spend if item.cost is not None]
    sources: set[Source] = {"agent"} if reported else set()
    # An agent logs 0 for what it cannot price, and a gateway's or a subscription's price is not the list's.
    doubts: set[Note] = {"zero_cost"} if any(item.cost == 0 and item.usage.total for item in spend) else set()
    nothing = Usage()
    unreported = [item for item in spend if item.cost is None and item.usage != nothing]
    if not unreported:
        return Cost(sum(reported), frozenset(sources), doubts)

    listed_usd, list_doubts = at_list_price(model, unreported, date) if model else (0, set())
    if not listed_usd:
        return None
    return Cost(sum(reported) + listed_usd, frozenset({*sources, "list"}), doubts | list_doubts)


def own_price(model: str, prices: Mapping[str, Price]) -> Price | None:
    """The user's price under any spelling of the model's name. An exact name comes before a glob."""
    by_name = {name.lower(): price for name, price in prices.items()}
    makers = makers_name(model)
    spellings = (model.lower(), f"{model.lower()}[1m]", makers, _DATE_SUFFIX.sub("", makers))
    for spelling in spellings:
        if spelling in by_name:
            return by_name[spelling]
    for glob, price in by_name.items():
        if any(fnmatchcase(spelling, glob) for spelling in spellings):
            return price
    return None


def _at_own_price(spend: list[Spend], price: Price) -> Cost:
    usage = usage_in(spend)
    short_writes = usage.cache_write - usage.cache_write_1h
    per_million = (
        usage.input * price.input
        + usage.output * price.output
        + usage.cache_read * rate_or(price.cache_read, price.input)
        + short_writes * rate_or(price.cache_write, price.input)
        + usage.cache_write_1h * rate_or(price.cache_write_1h, 2 * price.input)
    )
    usd = per_million / 1e6 + usage.web_searches * price.web_search
    doubts: set[Note] = set()
    if (usage.cache_read and price.cache_read is None) or (short_writes and price.cache_write is None):
        doubts.add("no_cache_price")
    if any(item.tiers for item in spend):
        doubts.add("tier_at_own_price")
    return Cost(usd, frozenset({"prices"}), doubts)


def rate_or(rate: float | None, default: float) -> float:
    return default if rate is None else rate
