"""HANDOVER: delete this file once its importers use `baseline.build_context`."""

from collections.abc import Callable
from datetime import UTC, datetime

from ci_bench.check.baseline import JudgingContext as JudgingContext
from ci_bench.check.baseline import build_context
from ci_bench.check.diff import Diffs as Diffs
from ci_bench.config.thresholds import Method, Thresholds


def contexts_by_series(thresholds: Thresholds, method: Method | None = None) -> Callable[[str | None], JudgingContext]:
    now = datetime.now(UTC)
    return lambda series: build_context(thresholds, series, method=method, now=now)
