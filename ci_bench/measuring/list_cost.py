"""What requests cost at the list price."""

from bisect import bisect_left
from collections import defaultdict
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING

from ci_bench.measuring.model_names import is_regional, listed
from ci_bench.measuring.tiers import factor_of
from ci_bench.model.session import Note, Spend, Usage, total_usage

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice


def at_list_price(model: str, spend: list[Spend], date: datetime) -> tuple[float, set[Note]]:
    """The cost, and the doubts about it. It is 0 if the model has no price."""
    found = listed(model)
    if found is None:
        return 0, set()
    doubts: set[Note] = set()
    if found.is_only_similar:
        doubts.add("similar_price")
    if is_regional(model):
        doubts.add("regional_price")

    by_tiers: dict[tuple[str, ...], list[Spend]] = defaultdict(list)
    for item in spend:
        by_tiers[item.tiers].append(item)
    standard, usd = found.model.get_prices(date), 0.0
    for tiers, requests in by_tiers.items():
        tokens_usd = _tokens_usd(requests, standard)
        for tier in {*tiers, *found.tiers}:
            factor = factor_of(tier, found.model, date, partial(_tokens_usd, requests))
            if factor is None:
                doubts.add("unknown_tier")
            else:
                tokens_usd *= factor
        usd += tokens_usd
    searches = sum(item.usage.web_searches for item in spend)
    return usd + (_usd(Usage(), standard, searches) if searches else 0), doubts


def _tokens_usd(spend: list[Spend], price: "ModelPrice") -> float:
    """A long prompt can cost more, request by request. Requests are pooled by rate, so each takes one library call."""
    from genai_prices.types import ModelPrice, TieredPrices

    rates = vars(price)
    stepped_rates = {name: rate for name, rate in rates.items() if isinstance(rate, TieredPrices)}
    step_starts = sorted({step.start for rate in stepped_rates.values() for step in rate.tiers})
    by_steps_crossed: dict[int, list[Usage]] = defaultdict(list)
    for item in spend:
        mean_prompt = item.usage.prompt / item.requests if item.requests and step_starts else 0
        by_steps_crossed[bisect_left(step_starts, mean_prompt)].append(item.usage)

    usd = 0.0
    for crossed, usages in by_steps_crossed.items():
        flat_rates = dict(rates)
        for name, rate in stepped_rates.items():
            reached = [step.price for step in rate.tiers if step.start in step_starts[:crossed]]
            flat_rates[name] = reached[-1] if reached else rate.base
        usd += _usd(total_usage(usages), ModelPrice(**flat_rates))
    return usd


def _usd(tokens: Usage, price: "ModelPrice", searches: int = 0) -> float:
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=tokens.prompt,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        cache_write_1h_tokens=min(tokens.cache_write_1h, tokens.cache_write),
        web_searches=searches,
    )
    return float(price.calc_price(counts)["total_price"])
