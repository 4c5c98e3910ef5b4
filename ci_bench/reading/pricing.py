"""Turns tokens into dollars: the user's prices, else the agent's own figure, else the list price.

What a session cost, in all and by model.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Set
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from msgspec import Struct

from ci_bench.config.thresholds import Price
from ci_bench.core import size_limits
from ci_bench.core.run import ModelUse
from ci_bench.core.session import Note, Session, Spend, Usage, usage_in
from ci_bench.core.text import clean_name
from ci_bench.reading.price_table import at_list_price, makers_name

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


USD_DECIMALS = 10


class Bill(Struct, kw_only=True):
    """The dollars are unknown unless every model has a price."""

    main_model: str | None
    by_model: dict[str, ModelUse] | None
    notes: set[Note]
    usd: float | None = None
    known_usd: float | None = None  # the part that has a price, where the whole has none
    source: str | None = None
    subagents_usd: float | None = None


class _Line(NamedTuple):
    """One model's line of the bill."""

    model: str | None
    spend: list[Spend]
    tokens: int
    cost: Cost | None

    @property
    def usd(self) -> float:
        return self.cost.usd if self.cost else 0


def bill_of(session: Session, prices: Mapping[str, Price], default_model: str | None, date: datetime) -> Bill:
    if session.has_only_output:  # prices would replace the agent's whole cost with a part of it
        prices = {}
    by_model: dict[str | None, list[Spend]] = defaultdict(list)
    for item in session.spend or ():
        by_model[item.model or default_model].append(item)
    lines = [
        _Line(model, spend, sum(item.usage.total for item in spend), cost_of(model, spend, prices, date))
        for model, spend in by_model.items()
    ]
    costs = [line.cost for line in lines if line.cost]
    is_all_priced = len(costs) == len(lines)

    # Dearest first. Unpriced models come before those, so that they are never cut from the breakdown.
    ranked = sorted(lines, key=lambda line: (line.cost is not None, -line.usd, -line.tokens))
    named = [line for line in ranked if line.model]
    bill = Bill(
        main_model=_main_model(named, is_all_priced) or default_model,
        by_model=_breakdown(named) or None,
        notes={doubt for cost in costs for doubt in cost.doubts},
    )
    total_usd = sum(cost.usd for cost in costs)
    if not is_all_priced:
        bill.notes.add("no_price")
        reported_usd = sum(item.cost or 0 for line in lines if line.cost is None for item in line.spend)
        bill.known_usd = round(total_usd + reported_usd, USD_DECIMALS) or None
    elif session.has_only_output and any("list" in cost.sources for cost in costs):
        bill.known_usd = round(total_usd, USD_DECIMALS)
    elif total_usd or (session.zero_is_real and not any(line.tokens for line in lines)):
        bill.usd = round(total_usd, USD_DECIMALS)
        bill.source = "+".join(sorted({source for cost in costs for source in cost.sources})) or None
        if session.subagents:
            by_subagents = sum(line.usd * _subagent_share(line.spend) for line in lines)
            bill.subagents_usd = round(by_subagents, USD_DECIMALS) or None
    return bill


def _main_model(ranked: list[_Line], is_all_priced: bool) -> str | None:
    """The dearest model; or the one with most tokens, if not all costs are known."""
    if not ranked:
        return None
    if is_all_priced:
        return ranked[0].model
    return max(ranked, key=lambda line: line.tokens).model


def _breakdown(ranked: list[_Line]) -> dict[str, ModelUse]:
    return {
        clean_name(line.model or ""): ModelUse(line.tokens or None, round(line.usd, USD_DECIMALS) or None)
        for line in ranked[: size_limits.BREAKDOWN_ENTRIES]
    }


def _subagent_share(spend: list[Spend]) -> float:
    """The requests weigh by the agent's own costs if all have one, else by their tokens."""
    weights = [item.cost or 0 for item in spend]
    if not all(weights):
        weights = [item.usage.total for item in spend]
    by_subagents = sum(weight * item.subagent_share for weight, item in zip(weights, spend, strict=True))
    return by_subagents / (sum(weights) or 1)
