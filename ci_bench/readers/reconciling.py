"""Compares the totals that a file states with the sum of its requests."""

from msgspec import structs

from ci_bench.model.session import Note, Spend, Usage, usage_in

_ROUNDING = 0.01  # a share of the tokens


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
