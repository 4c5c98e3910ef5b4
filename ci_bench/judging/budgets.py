"""How much of a budget is spent, and what follows from that."""

from datetime import datetime, timedelta
from typing import Literal

from msgspec import structs

from ci_bench.judging.payments import payments_of, total_of, total_of_pull_request
from ci_bench.model.budget import Budget, BudgetFinding, BudgetKind, BudgetUse
from ci_bench.model.run import Run

_DAY = timedelta(days=1)


def period_of(kind: BudgetKind, now: datetime) -> tuple[datetime, datetime]:
    """The day or the month that `now`, a time in UTC, lies in."""
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    if kind == "daily":
        return midnight, midnight + _DAY
    first = midnight.replace(day=1)
    return first, (first + 32 * _DAY).replace(day=1)


def forecast_of_the_month(usd_so_far: float, now: datetime) -> float:
    start, end = period_of("monthly", now)
    elapsed = max(now - start, _DAY)  # a busy hour is no pace
    return usd_so_far * ((end - start) / elapsed)


def use_of(budget: Budget, example: Run, runs: list[Run], now: datetime) -> BudgetUse:
    """`example` gives the series and the pull request. `runs` may include some from before the budget's period."""
    resets_at, forecast_usd = None, None
    if budget.kind == "pull_request":
        total = total_of_pull_request(example.pull_request, runs)
    else:
        start, resets_at = period_of(budget.kind, now)
        total = total_of([each for each in payments_of(runs) if start <= each.date < resets_at])
        if budget.kind == "monthly":
            forecast_usd = forecast_of_the_month(total.usd, now)
    return BudgetUse(
        kind=budget.kind,
        series=None if budget.is_shared else example.series,
        budget_usd=budget.usd,
        spent_usd=total.usd,
        is_lower_bound=total.is_lower_bound,
        resets_at=resets_at,
        forecast_usd=forecast_usd,
    )


def before_a_run(use: BudgetUse, *, has_label: bool) -> BudgetFinding:
    """For the guard, which starts no agent under a budget that fails."""
    if use.is_spent and use.kind == "pull_request" and has_label:
        return _finding(use, "warn", accepted=True)
    return _finding(use, "fail" if use.is_spent else "pass")


def after_a_run(use: BudgetUse, *, has_label: bool, was_refused: bool) -> BudgetFinding:
    """For the check. A day's or a month's budget is no one pull request's doing, so it only warns."""
    if use.kind != "pull_request":
        is_heading_over = (use.forecast_usd or 0) > use.budget_usd
        return _finding(use, "warn" if use.is_spent or is_heading_over else "pass")
    if use.spent_usd > use.budget_usd or was_refused:
        return before_a_run(use, has_label=has_label)
    return _finding(use, "pass")


def _finding(use: BudgetUse, status: Literal["pass", "warn", "fail"], *, accepted: bool = False) -> BudgetFinding:
    return BudgetFinding(**structs.asdict(use), status=status, accepted=accepted)
