"""Names metrics and formats their values, for tables and sentences."""

import math

from ci_bench.core.metrics import METRICS
from ci_bench.core.money import format_usd
from ci_bench.core.place import DEFAULT_SERIES
from ci_bench.core.text import code


def title(metric: str) -> str:
    return METRICS[metric].title


def noun(metric: str) -> str:
    return title(metric).lower()


def ratio_noun(metric: str) -> str:
    """The name to use beside a suite's or a drift's ratio. For a share, that is a ratio of odds."""
    return f"{noun(metric)} odds" if METRICS[metric].scale == "share" else noun(metric)


def job_name(series: str | None) -> str:
    return code(series) if series and series != DEFAULT_SERIES else "this job"


def format_value(metric: str, value: float | None, unknown: str = "—") -> str:
    if value is None:
        return unknown
    match METRICS[metric].unit:
        case "usd":
            return format_usd(value, never_zero=True)
        case "points":
            return f"{value:.2f}"
        case "percent":
            return f"{value:.1f}%"
        case "ms":
            return f"{value / 1000:,.1f} s"
        case "tokens" | "calls" | "count":
            return f"{value:,.0f}"


def with_unit(metric: str, value: float) -> str:
    """A cost or a token count, for use in a sentence."""
    return format_usd(value) if metric == "cost_usd" else f"{value:,.0f} tokens"


def format_percentile(share: float | None) -> str:
    """Never rounds up to p100, which means that no baseline run is higher."""
    if share is None:
        return "—"
    if share == 100:
        return "p100"
    return f"p{min(99, math.floor(share + 0.5))}"


def format_change(ratio: float) -> str:
    """A ratio of 1.2 is `+20%`."""
    return f"{ratio - 1:+,.0%}"


def format_estimate(count: float) -> str:
    """An estimated count, to two significant digits."""
    return f"{float(f'{count:.2g}'):,.0f}"
