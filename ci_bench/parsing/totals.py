"""Arithmetic on the totals that agents state: subtracting earlier invocations, and reconciling with the requests."""

from collections import defaultdict
from typing import TypeVar

from msgspec import structs

from ci_bench.core.session import Note, Spend, Usage, count_tokens, sum_cost, sum_usage

_RELATIVE_TOLERANCE = 0.01
_USD_TOLERANCE = 1e-6

Number = TypeVar("Number", int, float)


def is_clearly_more(figure: float, other: float) -> bool:
    """Whether `figure` exceeds `other` by more than rounding could explain."""
    return figure > other * (1 + _RELATIVE_TOLERANCE)


def clearly_differ(figure: float, other: float) -> bool:
    return is_clearly_more(figure, other) or is_clearly_more(other, figure)


def subtract(later: Number | None, earlier: Number | None) -> Number | None:
    """Returns how much a running figure has grown. Never below zero, and None if the later figure is unknown."""
    if later is None:
        return None
    return max(0, later - (earlier or 0))


def subtract_totals(later: list[Spend], earlier: list[Spend]) -> list[Spend]:
    """Returns the tokens and cost that a session's running totals have gained, for each model."""
    before = _merge_by_model(earlier)
    difference = []
    for total in _merge_by_model(later).values():
        old = before.get(total.model)
        if old:
            total = structs.replace(total, usage=total.usage - old.usage, cost=subtract(total.cost, old.cost))
        difference.append(total)
    return difference


def _merge_by_model(spend: list[Spend]) -> dict[str | None, Spend]:
    """Totals can have several entries for a model, such as one for each size of its context window."""
    merged = {}
    for model, items in group_by_model(spend).items():
        cost = None if any(item.cost is None for item in items) else sum_cost(items)
        usage = sum_usage(items)
        share = sum(item.usage.total * item.subagent_share for item in items) / (usage.total or 1)
        requests = items[0].requests if len(items) == 1 else None
        merged[model] = Spend(model, usage, requests, cost, share, items[0].tiers, host=items[0].host)
    return merged


def group_by_model(spend: list[Spend]) -> dict[str | None, list[Spend]]:
    groups = defaultdict(list)
    for item in spend:
        groups[item.model].append(item)
    return groups


def itemize_totals(totals: list[Spend], requests: list[Spend]) -> list[Spend]:
    """Splits each model's total into the dated requests that it covers and the rest. The sums stay the same."""
    dated = group_by_model([request for request in requests if request.time])
    spend: list[Spend] = []
    for model, entries in group_by_model(totals).items():
        [total], items = _merge_by_model(entries).values(), dated[model]
        if total.cost is not None and len({item.time.date() for item in items if item.time}) == 1:
            spend += (structs.replace(entry, time=items[0].time) for entry in entries)  # splitting would only be slower
            continue
        listed = sum_usage(items)
        if not listed.total or not total.usage.covers(listed):
            spend += entries
            continue
        rest = total.usage - listed
        if rest != Usage():
            requests_left = subtract(total.requests, len(items)) or None
            items.append(structs.replace(total, usage=rest, requests=requests_left))
        spend += _split_cost(items, total.cost, [weigh(item.usage) for item in items])
    return spend


def weigh(usage: Usage) -> float:
    """Returns a cost in units of one input token, at Claude's ratios. It serves only to split a known cost."""
    cache = 0.1 * usage.cache_read + 1.25 * usage.cache_write + 0.75 * usage.cache_write_1h
    return usage.input + 5 * usage.output + cache + 3000 * usage.web_searches


def _split_cost(spend: list[Spend], cost: float | None, weights: list[float]) -> list[Spend]:
    whole = sum(weights)
    return [
        structs.replace(item, cost=cost and cost * weight / whole) for item, weight in zip(spend, weights, strict=True)
    ]


def compare_tokens(requests: list[Spend], totals: list[Spend]) -> set[Note]:
    """Returns a note if both have tokens and disagree."""
    request_tokens, total_tokens = count_tokens(requests), count_tokens(totals)
    if request_tokens and total_tokens and clearly_differ(request_tokens, total_tokens):
        return {"totals_differ"}
    return set()


def find_unlisted_spend(requests: list[Spend], total: Spend) -> list[Spend]:
    """Returns the total's tokens that the requests lack, as one entry without a cost. Empty if there are none."""
    listed = sum_usage(requests)
    if total.usage.total <= listed.total:
        return []
    rest = total.usage - listed
    # A total that gives no cache writes includes them in its input.
    uncached = max(0, total.usage.prompt - listed.prompt - rest.cache_read - rest.cache_write)
    usage = structs.replace(rest, input=uncached)
    return [structs.replace(total, usage=usage, requests=subtract(total.requests, len(requests)) or None, cost=None)]


def reconcile_total(requests: list[Spend], total: Spend, *, may_lack_requests: bool) -> tuple[list[Spend], set[Note]]:
    """Combines requests with a total that should equal them. Tokens that only one of them has are kept."""
    spend = requests + find_unlisted_spend(requests, total)
    spend, notes = reconcile_cost(spend, total.cost, may_lack_requests=may_lack_requests)
    return spend, notes | compare_tokens(requests, [total])


def reconcile_cost(
    spend: list[Spend], total: float | None, *, may_lack_requests: bool
) -> tuple[list[Spend], set[Note]]:
    """Gives a total's excess to the entries without a cost, or to missing requests.

    If neither explains a difference, the entries get both costs, and their tokens will show which to believe.
    """
    listed = sum_cost(spend)
    if not total:
        return spend, set()
    unpriced = sum(weigh(item.usage) for item in spend if item.cost is None)
    if unpriced and total > listed + _USD_TOLERANCE:
        return [_fill_in_cost(item, (total - listed) / unpriced) for item in spend], set()
    if not clearly_differ(total, listed):
        return spend, set()
    if not listed:
        return distribute_cost(spend, total), set()
    if may_lack_requests and total > listed:
        return [*spend, Spend(spend[-1].model, Usage(), requests=None, cost=total - listed)], {"totals_differ"}

    weights = [weigh(item.usage) or 1 for item in spend]
    shares = _split_cost(spend, total, weights)
    return [structs.replace(item, other_cost=share.cost) for item, share in zip(spend, shares, strict=True)], set()


def _fill_in_cost(item: Spend, usd_per_weight: float) -> Spend:
    if item.cost is not None:
        return item
    return structs.replace(item, cost=weigh(item.usage) * usd_per_weight)


def distribute_cost(spend: list[Spend], total: float | None) -> list[Spend]:
    """Splits the agent's total cost among the entries: by their own costs if all have one, else by tokens."""
    if total is None:
        return spend
    weights = [item.cost or 0 for item in spend]
    if not any(weights) or any(item.cost is None for item in spend):
        weights = [weigh(item.usage) for item in spend]
    if not any(weights):
        return [Spend(None, Usage(), requests=None, cost=total)] if total else []
    return _split_cost(spend, total, weights)
