"""The Terms: what a series' runs are judged under, beside its history.

Puts together the Terms that judging needs: the thresholds, today's prices and the time.
"""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from msgspec import Struct

from ci_bench.check.diff import SetupDiff
from ci_bench.check.label import Acceptance
from ci_bench.check.todays_prices import TodaysPrices
from ci_bench.config.thresholds import Method, Rules, Thresholds
from ci_bench.core.rates import PriceList


class JudgingContext(Struct, frozen=True, kw_only=True):
    rules: Rules
    prices: PriceList
    now: datetime
    diff: SetupDiff | None = None
    acceptance: Acceptance | None = None
    in_suite: bool = False


Diffs = Mapping[str | None, SetupDiff]  # by series


def contexts_by_series(
    thresholds: Thresholds,
    *,
    method: Method | None = None,
    diffs: Diffs | None = None,
    acceptance: Acceptance | None = None,
    in_suite: bool = False,
    now: datetime | None = None,
) -> Callable[[str | None], JudgingContext]:
    now = now or datetime.now(UTC)
    prices = TodaysPrices(thresholds.prices, now)

    def terms_of(series: str | None) -> JudgingContext:
        rules, diff = thresholds.rules(series, method), (diffs or {}).get(series)
        return JudgingContext(rules=rules, prices=prices, now=now, diff=diff, acceptance=acceptance, in_suite=in_suite)

    return terms_of
