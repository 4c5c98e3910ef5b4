"""What was paid and when, for budgets. What a session grows by counts on the day that it is saved."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from ci_bench.judging.sessions import overlapping, saved_at
from ci_bench.model.run import LONG_AGO, Run


class Payment(NamedTuple):
    run: Run
    usd: float  # what this record adds to the earlier ones of its session
    date: datetime  # the run's or, for what a session has grown by, when that was saved


class Total(NamedTuple):
    usd: float
    runs: int
    is_lower_bound: bool


def payments_of(runs: Iterable[Run]) -> list[Payment]:
    """A record that adds nothing to its session is left out."""
    by_id: dict[str, list[Payment]] = defaultdict(list)
    for run in sorted(runs, key=saved_at):
        earlier = by_id[run.id]
        paid = [earlier[index].usd for index in overlapping(run, [each.run for each in earlier])]
        added = (run.known_part("cost_usd") or 0) - sum(paid)
        if not paid or added > 0:
            earlier.append(Payment(run, added, saved_at(run) if paid else run.date or LONG_AGO))
    return [payment for payments in by_id.values() for payment in payments]


def total_of(payments: list[Payment]) -> Total:
    is_lower_bound = any(run.is_lower_bound or run.value("cost_usd") is None for run, *_ in payments)
    first_records = sum(usd == (run.known_part("cost_usd") or 0) for run, usd, _ in payments)
    return Total(round(sum(each.usd for each in payments), 9), first_records, is_lower_bound)


def total_of_pull_request(number: int | None, runs: Iterable[Run]) -> Total:
    return total_of(payments_of(run for run in runs if run.pull_request == number))
