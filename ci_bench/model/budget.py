"""Budgets, and how much of each is spent."""

from datetime import datetime
from typing import Literal, get_args

from msgspec import Struct

BudgetKind = Literal["pull_request", "daily", "monthly"]
BUDGET_KINDS: tuple[BudgetKind, ...] = get_args(BudgetKind)


class Budget(Struct, frozen=True):
    kind: BudgetKind
    usd: float
    is_shared: bool  # by all series of the repository


class BudgetUse(Struct, frozen=True, kw_only=True):
    kind: BudgetKind
    series: str | None  # None if the budget is shared
    budget_usd: float
    spent_usd: float
    is_lower_bound: bool
    resets_at: datetime | None = None  # a pull request's never does
    forecast_usd: float | None = None  # only a month has one

    @property
    def is_spent(self) -> bool:
        return self.spent_usd >= self.budget_usd


class BudgetFinding(BudgetUse, frozen=True, kw_only=True):
    status: Literal["pass", "warn", "fail"]
    accepted: bool = False
    text: str = ""

    @property
    def calls_for_an_alert(self) -> bool:
        return self.kind != "pull_request" and self.status != "pass"
