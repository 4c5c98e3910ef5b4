"""What a series spends in a month, and what one pull request has spent."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import islice

from msgspec import Struct

from ci_bench.judging.payments import total_of_pull_request
from ci_bench.model.result import PullRequestSpend
from ci_bench.model.run import Run, recorded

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
