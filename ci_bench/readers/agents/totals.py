"""Adds to a file's requests what only its totals show, so that the requests keep their models, lanes and tiers."""

from msgspec import structs

from ci_bench.model.session import Note, Spend, usage_in
from ci_bench.readers import values
from ci_bench.readers.reconciling import is_clearly_more, reconciled, tokens_of, with_total_cost

_ROUNDING_USD = 1e-6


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
