"""The Terms: what a series' runs are judged under, beside its history."""

from datetime import datetime

from msgspec import Struct

from ci_bench.config.thresholds import Rules
from ci_bench.judging.acceptance import Acceptance
from ci_bench.model.diff import SetupDiff
from ci_bench.model.rates import PriceList


class Terms(Struct, frozen=True, kw_only=True):
    rules: Rules
    prices: PriceList
    now: datetime
    diff: SetupDiff | None = None
    acceptance: Acceptance | None = None
    in_suite: bool = False
