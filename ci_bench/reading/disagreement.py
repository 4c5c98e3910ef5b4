"""Prices a session whose file gives two costs for the same tokens, such as a total and the sum of its requests."""

from collections.abc import Callable, Mapping
from datetime import datetime

from msgspec import structs

from ci_bench.config.thresholds import Price
from ci_bench.core.session import Session, Spend
from ci_bench.parsing.totals import clearly_differ, is_clearly_more
from ci_bench.reading.pricing import Bill, price_session

_MAX_DEVIATION = 0.2  # from the list price. Some files omit cache writes, searches or a region's surcharge

_GetCost = Callable[[Spend], float | None]


def price_by_believable_cost(session: Session, prices: Mapping[str, Price], model: str | None, start: datetime) -> Bill:
    """The cost that is nearer to the price of the tokens counts. If neither is near, the cost is unknown."""

    def price_tokens(item: Spend) -> float | None:
        return price_session(structs.replace(session, spend=[structs.replace(item, cost=None)]), {}, model, start).usd

    spend = [
        _check_cache_charge(item, price_tokens) if item.may_charge_cache_twice else item for item in session.spend or ()
    ]
    disputed = [item for item in spend if item.other_cost is not None]
    if not disputed:
        return price_session(session, prices, model, start)

    def price(items: list[Spend], get_cost: _GetCost) -> Bill:
        items = [item if item.other_cost is None else structs.replace(item, cost=get_cost(item)) for item in items]
        return price_session(structs.replace(session, spend=items), prices, model, start)

    choices: list[_GetCost] = [lambda item: item.other_cost, lambda item: item.cost]
    usd = {choice: price(disputed, choice).usd or 0 for choice in choices}
    by_tokens = price(disputed, lambda item: None).usd or 0
    do_differ = clearly_differ(*usd.values())
    nearest = min(choices, key=lambda choice: abs(usd[choice] - by_tokens)) if do_differ else choices[0]
    if by_tokens and abs(usd[nearest] - by_tokens) <= _MAX_DEVIATION * by_tokens:
        bill = price(spend, nearest)
        if do_differ:
            bill.notes.add("costs_differ")
        return bill

    bill = price(spend, min(choices, key=usd.__getitem__))
    known_usd = bill.usd or bill.known_usd
    return structs.replace(
        bill, usd=None, known_usd=known_usd, source=None, subagents_usd=None, notes=bill.notes | {"untrusted_cost"}
    )


def _check_cache_charge(total: Spend, price_tokens: _GetCost) -> Spend:
    """Disputes a cost above the list price. If the excess is the cache at the input rate, that price replaces it."""
    once = price_tokens(total)
    if not (total.cost and once and is_clearly_more(total.cost, once)):
        return total
    twice = price_tokens(structs.replace(total, usage=structs.replace(total.usage, input=total.usage.prompt)))
    return structs.replace(
        total, cost=total.cost if clearly_differ(total.cost, twice or 0) else None, other_cost=total.cost
    )
