"""What a series spends in a month, and what one pull request has spent.

What was paid and when, for budgets. What a session grows by counts on the day that it is saved.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from ci_bench.check.report import PullRequestSpend
from ci_bench.core.run import LONG_AGO, Run, recorded
from ci_bench.history.ledger import overlapping, saved_at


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


MONTH = timedelta(days=30)
MOST_RUNS = 25_000  # of a run's month. A check may have only some of the earlier ones
_SHORTEST = timedelta(days=1)  # a busy hour is no pace


class Month(Struct):
    """The runs of the last 30 days. A younger history is scaled up to 30."""

    runs: list[Run]
    length: timedelta

    @property
    def runs_per_month(self) -> float:
        return len(self.runs) * (MONTH / self.length)

    @property
    def usd(self) -> float | None:
        costs = recorded(self.runs, "cost_usd")
        return sum(costs) * (MONTH / self.length) if costs else None

    def extra_usd(self, ratio: float | None, already_changed: Sequence[Run] = ()) -> float | None:
        """What a change adds to a month. The runs from the first of `already_changed` on have it in their cost."""
        if self.usd is None or ratio is None:
            return None
        since = already_changed[0].date if already_changed else None
        changed = recorded((run for run in self.runs if since and run.date and run.date >= since), "cost_usd")
        already_added = sum(changed) * (1 - 1 / ratio) * (MONTH / self.length)
        return (self.usd - already_added) * (ratio - 1)


def month_before(end: datetime, stored: Sequence[Run], most_runs: int | None = None) -> Month:
    """`stored` is oldest first."""
    runs: list[Run] = []
    dates: list[datetime] = []
    for run in islice(reversed(stored), most_runs):
        date = run.date
        if date is None or date > end:
            continue
        if date <= end - MONTH:
            return Month(runs[::-1], MONTH)
        runs.append(run)
        dates.append(date)
    if len(dates) < 2:
        return Month(runs, MONTH)
    with_one_more_gap = (dates[0] - dates[-1]) * len(dates) / (len(dates) - 1)
    return Month(runs[::-1], min(MONTH, max(end - dates[-1], with_one_more_gap, _SHORTEST)))


def month_of(run: Run, stored: Sequence[Run], now: datetime) -> Month:
    """The month that ends with the run, or with the latest stored run if that is later."""
    latest = stored[-1].date if stored else None
    end = max(run.date or now, latest or run.date or now)
    return month_before(min(end, now), stored, MOST_RUNS)


def pull_request_spend(run: Run, runs: Sequence[Run]) -> PullRequestSpend | None:
    """`runs` are the series' stored and judged runs. Failed ones count, since they were paid for."""
    if not run.pull_request:
        return None
    total = total_of_pull_request(run.pull_request, runs)
    return PullRequestSpend(total.runs, total.usd, total.is_lower_bound) if total.usd else None
