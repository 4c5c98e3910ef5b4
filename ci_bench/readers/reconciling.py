"""Compares the totals that a file states with the sum of its requests."""

from msgspec import structs

from ci_bench.model.session import Note, Spend, Usage, usage_in
from ci_bench.readers import values

_ROUNDING = 0.01  # as a share
_ROUNDING_USD = 1e-6


def reconciled(requests: list[Spend], totals: list[Spend]) -> tuple[list[Spend], set[Note]]:
    """For a file in which both should cover the same. The requests count, unless the totals are clearly higher."""
    in_requests, in_totals = tokens_of(requests), tokens_of(totals)
    if not (in_requests and in_totals):
        return requests if in_requests or not totals else totals, set()
    if is_clearly_more(in_totals, in_requests):
        return totals, {"totals_differ"}
    return requests, {"totals_differ"} if is_clearly_more(in_requests, in_totals) else set()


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


def beyond(requests: list[Spend], total: Spend) -> list[Spend]:
    """The tokens of the total that the requests lack, as one entry without a cost. Empty if there are none."""
    if total.usage.total <= tokens_of(requests):
        return []
    listed = usage_in(requests)
    rest = total.usage - listed
    # A total that names no cache writes has them in its input.
    uncached = max(0, total.usage.prompt - listed.prompt - rest.cache_read - rest.cache_write)
    unlisted_requests = max(0, (total.requests or 0) - len(requests))
    usage = structs.replace(rest, input=uncached)
    return [structs.replace(total, usage=usage, requests=unlisted_requests or None, cost=None)]


def with_total(requests: list[Spend], total: Spend) -> tuple[list[Spend], set[Note]]:
    """For a total that should cover the same as the requests. Of tokens and of costs, the higher figure counts."""
    _, token_notes = reconciled(requests, [total])
    spend, cost_notes = with_higher_cost(requests + beyond(requests, total), total.cost)
    return spend, token_notes | cost_notes


def with_higher_cost(spend: list[Spend], total: float | None) -> tuple[list[Spend], set[Note]]:
    """What the total has over the requests goes to those without a cost. If all have one, the two disagree."""
    listed = cost_of_all(spend)
    if not total:
        return spend, set()
    if is_clearly_more(listed, total):
        return spend, {"totals_differ"}

    unpriced_tokens = tokens_of([item for item in spend if item.cost is None])
    if unpriced_tokens and total > listed + _ROUNDING_USD:
        return [_priced(item, (total - listed) / unpriced_tokens) for item in spend], set()
    if not is_clearly_more(total, listed):
        return spend, set()
    if not listed:
        return with_total_cost(spend, total), set()
    return with_total_cost(spend, total), {"totals_differ"}


def _priced(item: Spend, usd_a_token: float) -> Spend:
    if item.cost is not None:
        return item
    return structs.replace(item, cost=item.usage.total * usd_a_token)
