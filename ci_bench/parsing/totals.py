"""Arithmetic on the totals that agents state: taking off earlier invocations, and comparing them with the requests."""

from typing import TypeVar

from msgspec import structs

from ci_bench.core.session import Note, Spend, usage_in
from ci_bench.parsing.usage import cost_of_all, is_clearly_more, tokens_of, with_total_cost

_ROUNDING_USD = 1e-6

Number = TypeVar("Number", int, float)


def subtract(later: Number | None, earlier: Number | None) -> Number | None:
    """How much a running figure has grown. Never below zero, and None if the later figure is unknown."""
    if later is None:
        return None
    return max(0, later - (earlier or 0))


def subtract_totals(later: list[Spend], earlier: list[Spend]) -> list[Spend]:
    """The tokens and cost that a session's running totals have gained, model by model."""
    before = _merge_by_model(earlier)
    difference = []
    for total in _merge_by_model(later).values():
        old = before.get(total.model)
        if old:
            total = structs.replace(total, usage=total.usage - old.usage, cost=subtract(total.cost, old.cost))
        difference.append(total)
    return difference


def _merge_by_model(totals: list[Spend]) -> dict[str | None, Spend]:
    """Totals can have several entries for a model, such as one for each size of its context window."""
    merged: dict[str | None, Spend] = {}
    for total in totals:
        other = merged.get(total.model)
        if other:
            cost = None if total.cost is None or other.cost is None else total.cost + other.cost
            total = structs.replace(total, usage=total.usage + other.usage, cost=cost)
        merged[total.model] = total
    return merged


def choose_requests_or_totals(requests: list[Spend], totals: list[Spend]) -> tuple[list[Spend], set[Note]]:
    """For a file in which both should cover the same. Returns the requests, unless the totals are clearly higher."""
    request_tokens, total_tokens = tokens_of(requests), tokens_of(totals)
    if totals and not request_tokens:
        return totals, set()
    if is_clearly_more(total_tokens, request_tokens):
        return totals, {"totals_differ"}
    if total_tokens and is_clearly_more(request_tokens, total_tokens):
        return requests, {"totals_differ"}
    return requests, set()


def find_unlisted_spend(requests: list[Spend], total: Spend) -> list[Spend]:
    """The tokens of the total that the requests lack, as one entry without a cost. Empty if there are none."""
    if total.usage.total <= tokens_of(requests):
        return []
    listed = usage_in(requests)
    rest = total.usage - listed
    # A total that names no cache writes has them in its input.
    uncached = max(0, total.usage.prompt - listed.prompt - rest.cache_read - rest.cache_write)
    usage = structs.replace(rest, input=uncached)
    return [structs.replace(total, usage=usage, requests=subtract(total.requests, len(requests)) or None, cost=None)]


def reconcile_total(requests: list[Spend], total: Spend) -> tuple[list[Spend], set[Note]]:
    """For a total that should cover the same as the requests. The higher token count and the higher cost are kept."""
    _, token_notes = choose_requests_or_totals(requests, [total])
    spend, cost_notes = reconcile_cost(requests + find_unlisted_spend(requests, total), total.cost)
    return spend, token_notes | cost_notes


def reconcile_cost(spend: list[Spend], total: float | None) -> tuple[list[Spend], set[Note]]:
    """Raise the costs to a higher total. The excess goes to the entries without a cost; if there are none, to all."""
    listed = cost_of_all(spend)
    if not total:
        return spend, set()
    if is_clearly_more(listed, total):
        return spend, {"totals_differ"}

    unpriced_tokens = tokens_of([item for item in spend if item.cost is None])
    if unpriced_tokens and total > listed + _ROUNDING_USD:
        return [_fill_in_cost(item, (total - listed) / unpriced_tokens) for item in spend], set()
    if not is_clearly_more(total, listed):
        return spend, set()
    return with_total_cost(spend, total), {"totals_differ"} if listed else set()


def _fill_in_cost(item: Spend, usd_per_token: float) -> Spend:
    if item.cost is not None:
        return item
    return structs.replace(item, cost=item.usage.total * usd_per_token)
