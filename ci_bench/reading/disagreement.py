"""Prices a session whose file gives two costs for the same tokens, such as a total and the sum of its requests."""

from collections.abc import Callable, Mapping
from datetime import datetime

from msgspec import structs

from ci_bench.config.thresholds import Price
from ci_bench.core.session import Session, Spend
from ci_bench.parsing.totals import clearly_differ
from ci_bench.reading.pricing import Bill, price_session

_MAX_DEVIATION = 0.2  # from the list price. Some files omit cache writes, searches or a region's surcharge

_GetCost = Callable[[Spend], float | None]


def price_by_believable_cost(session: Session, prices: Mapping[str, Price], model: str | None, start: datetime) -> Bill:
    """The cost that is nearer to the price of the tokens counts. If neither is near, the cost is unknown."""
    spend = session.spend or []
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
