"""What judging a job's runs depends on besides its history: the rules, prices, time, diff and label."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from msgspec import Struct

from ci_bench.check.diff import SetupDiff
from ci_bench.check.label import Acceptance
from ci_bench.check.prices import PriceList
from ci_bench.config.thresholds import Method, Rules, Thresholds

Diffs = Mapping[str | None, SetupDiff]  # by series


class JudgingContext(Struct, frozen=True, kw_only=True):
    series: str | None
    rules: Rules
    prices: PriceList
    now: datetime
    diff: SetupDiff | None
    acceptance: Acceptance | None
    in_suite: bool


def contexts_by_series(
    thresholds: Thresholds,
    *,
    method: Method | None = None,
    diffs: Diffs | None = None,
    acceptance: Acceptance | None = None,
    in_suite: bool = False,
    now: datetime | None = None,
) -> Callable[[str | None], JudgingContext]:
    """Return a function that gives each series its context. All of them share one price list and one time."""
    now = now or datetime.now(UTC)
    prices = PriceList(thresholds.prices, now)

    def context_for(series: str | None) -> JudgingContext:
        return JudgingContext(
            series=series,
            rules=thresholds.rules(series, method),
            prices=prices,
            now=now,
            diff=(diffs or {}).get(series),
            acceptance=acceptance,
            in_suite=in_suite,
        )

    return context_for
