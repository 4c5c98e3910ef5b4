"""What the guard is to do, and the record that it leaves for the check."""

from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from ci_bench.model.budget import BudgetFinding
from ci_bench.model.run import GuardGap, Run, Status


class Limit(Struct, frozen=True):
    value: float
    reason: Literal["limit", "cap", "given"]  # as in GuardStop


class LoopLimit(Struct, frozen=True):
    repeats: int
    from_usd: float
    from_tokens: float


class Limits(Struct, frozen=True):
    """Each applies to one session. Tokens count only where its cost is not known in full."""

    usd: Limit | None = None
    tokens: Limit | None = None
    loop: LoopLimit | None = None


class Briefing(Struct, frozen=True, kw_only=True):
    """What the guard tells before the agent starts."""

    limits: Limits
    gaps: frozenset[GuardGap]
    budgets: list[BudgetFinding]
    is_lifted: bool  # by the label
    baseline_runs: int
    runs_needed: int

    @property
    def spent_budgets(self) -> list[BudgetFinding]:
        return [each for each in self.budgets if each.status == "fail"]

    @property
    def is_learning(self) -> bool:
        return self.baseline_runs < self.runs_needed and not self.gaps

    @property
    def status(self) -> Status:
        if self.spent_budgets:
            return "fail"
        if self.gaps:
            return "warn"
        return "learning" if self.is_learning else "pass"


class GuardRecord(Struct, kw_only=True):
    began_at: datetime
    ended_at: datetime | None = None  # None while it watches, and for good if it has died
    series: str | None = None
    limit: Limit | None = None  # in USD
    output: str | None = None  # the file that the wrapper's standard output went to
    watcher: tuple[int, int] | None = None  # the process's id and start
    has_refused: bool = False
    gaps: set[GuardGap] = field(default_factory=set)
    sessions: dict[str, set[GuardGap]] = field(default_factory=dict)  # those that it followed, each with its own gaps
    stopped: dict[str, Run] = field(default_factory=dict)  # as the guard counted them; `recorded_at` is the stop's time
