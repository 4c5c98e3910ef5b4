from datetime import UTC, datetime

from msgspec import Struct, field, structs

from ci_bench.config.thresholds import Price
from ci_bench.core.run import GuardGap
from ci_bench.reading.guard_records import GuardRecord, Limit

_NEVER = datetime(9999, 1, 1, tzinfo=UTC)


class LoopLimit(Struct, frozen=True):
    repeats: int
    from_usd: float
    from_tokens: float


class Limits(Struct, frozen=True):
    """Each applies to one session. Tokens count only where its cost is not known in full."""

    usd: Limit | None = None
    tokens: Limit | None = None
    loop: LoopLimit | None = None


class Plan(Struct, frozen=True, kw_only=True):
    began_at: datetime
    limits: Limits
    prices: dict[str, Price] = field(default_factory=dict)
    model: str | None = None  # for requests that name none
    series: str | None = None
    output: str | None = None
    gaps: frozenset[GuardGap] = frozenset()

    def new_record(self) -> GuardRecord:
        return GuardRecord(
            began_at=self.began_at, series=self.series, limit=self.limits.usd, output=self.output, gaps=set(self.gaps)
        )

    def unwatched_record(self, *, has_refused: bool = False) -> GuardRecord:
        """For a guard that refuses or cannot watch. The agent's end is unknown, so `ended_at` lies far ahead."""
        return structs.replace(self.new_record(), ended_at=_NEVER, has_refused=has_refused)
