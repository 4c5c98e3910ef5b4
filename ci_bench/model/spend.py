"""What a period has cost, and why that differs from the period before. docs/spend.md describes the fields."""

from datetime import date, datetime
from typing import Literal, get_args

from msgspec import Struct, field

from ci_bench.model.period import Period
from ci_bench.model.setup import Differences, SetupChange

Dimension = Literal["month", "day", "repository", "series", "pull_request", "model"]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)
Key = str | int | None
_LARGEST_RISES, _HALF_A_CENT = 3, 0.005


class CostChange(Struct, kw_only=True):
    """A lasting change in what a job's run costs."""

    date: datetime  # of the first run with it
    ratio: float
    usual_usd: float | None  # the median run before, if the costs alone show the change
    usd: float  # the median run since
    findings: list[SetupChange]  # of the set-up check, at that time
    differences: Differences
    failures: Literal["began", "ended"] | None  # of most of the runs
    ended_at: datetime | None = None  # if the next change went back to the earlier cost
    is_a_return: bool = False  # this is such a next change


class Row(Struct, kw_only=True):
    keys: dict[Dimension, Key]
    runs: int
    unpriced_runs: int
    cost_usd: float | None
    previous_cost_usd: float | None


class Previous(Struct, kw_only=True):
    period: Period
    total_usd: float | None
    runs: int
    unpriced_runs: int


class Change(Struct, kw_only=True):
    """The two parts add up to `usd`."""

    usd: float
    more_runs_usd: float
    dearer_runs_usd: float


class Cause(Struct, kw_only=True):
    date: date
    ratio: float
    text: str


class Rise(Change, kw_only=True):
    repository: str | None
    series: str
    runs: int
    cost_usd: float | None
    previous_runs: int
    previous_cost_usd: float | None
    run_ratio: float | None  # the mean run's cost, over that of the period before
    causes: list[Cause] = field(default_factory=list)


class MonthlyBudget(Struct, kw_only=True):
    repository: str | None
    series: str | None  # None if it is the repository's
    budget_usd: float
    spent_usd: float | None  # None if none of it is known
    unpriced_runs: int
    forecast_usd: float | None

    @property
    def expected_usd(self) -> float:
        return max(self.spent_usd or 0, self.forecast_usd or 0)

    @property
    def over_usd(self) -> float:
        return max(0, (self.spent_usd or 0) - self.budget_usd)

    @property
    def is_exceeded(self) -> bool:
        """Or will be, at this pace."""
        return self.expected_usd > self.budget_usd


class Spend(Struct, kw_only=True):
    schema: int = 1
    period: Period
    days_elapsed: float  # of the period
    by: list[Dimension]
    total_usd: float | None
    runs: int
    unpriced_runs: int
    partial_runs: int
    rows: list[Row]
    previous: Previous  # the whole period before
    compared: Previous  # as many of its days as this period has had so far
    change: Change | None  # against `compared`; None if either total is unknown, or the period has not begun
    rises: list[Rise]
    forecast_usd: float | None
    budgets: list[MonthlyBudget]
    notes: list[str] = field(default_factory=list)

    @property
    def largest_rises(self) -> list[Rise]:
        """Those that are named whatever their cause."""
        return [rise for rise in self.rises[:_LARGEST_RISES] if rise.usd >= _HALF_A_CENT]
