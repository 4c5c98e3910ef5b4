"""All that a watch needs to know. It holds no token, since a watch asks nobody."""

from datetime import datetime

from msgspec import Struct, field

from ci_bench.config.thresholds import Price
from ci_bench.model.guard import Limits
from ci_bench.model.run import GuardGap


class Plan(Struct, frozen=True, kw_only=True):
    began_at: datetime
    limits: Limits
    prices: dict[str, Price] = field(default_factory=dict)
    model: str | None = None  # for requests that name none
    series: str | None = None
    gaps: frozenset[GuardGap] = frozenset()
