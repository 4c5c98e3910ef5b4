"""Compares the totals that a file states with the sum of its requests."""

from ci_bench.model.session import Note, Spend, total_usage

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
    return total_usage([item.usage for item in spend]).total
