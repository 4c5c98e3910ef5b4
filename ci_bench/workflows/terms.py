"""Puts together the Terms that judging needs: the thresholds, today's prices and the time."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from ci_bench.config.thresholds import Method, Thresholds
from ci_bench.judging.acceptance import Acceptance
from ci_bench.judging.terms import Terms
from ci_bench.measuring.price_list import TodaysPrices
from ci_bench.model.diff import SetupDiff

Diffs = Mapping[str | None, SetupDiff]  # by series


def terms_by_series(
    thresholds: Thresholds,
    *,
    method: Method | None = None,
    diffs: Diffs | None = None,
    acceptance: Acceptance | None = None,
    in_suite: bool = False,
) -> Callable[[str | None], Terms]:
    now = datetime.now(UTC)
    prices = TodaysPrices(thresholds.prices, now)

    def terms_of(series: str | None) -> Terms:
        rules, diff = thresholds.rules(series, method), (diffs or {}).get(series)
        return Terms(rules=rules, prices=prices, now=now, diff=diff, acceptance=acceptance, in_suite=in_suite)

    return terms_of
