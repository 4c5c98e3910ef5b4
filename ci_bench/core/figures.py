"""How figures are named and written."""

import math

from ci_bench.core.metrics import METRICS
from ci_bench.core.place import DEFAULT_SERIES
from ci_bench.core.text import code


def title(metric: str) -> str:
    return METRICS[metric].title


def noun(metric: str) -> str:
    return title(metric).lower()


def ratio_noun(metric: str) -> str:
    """What a suite's or a drift's ratio is a ratio of."""
    return f"{noun(metric)} odds" if METRICS[metric].scale == "share" else noun(metric)


def dollars(value: float) -> str:
    sign = "−" if round(value, 4) < 0 else ""
    return f"{sign}${abs(value):,.4f}"


def figure(metric: str, value: float | None, unknown: str = "—") -> str:
    if value is None:
        return unknown
    match METRICS[metric].unit:
        case "usd":
            return "<$0.0001" if 0 < value < 0.00005 else dollars(value)
        case "points":
            return f"{value:.2f}"
        case "percent":
            return f"{value:.1f}%"
        case "ms":
            return f"{value / 1000:,.1f} s"
        case "tokens" | "calls" | "count":
            return f"{value:,.0f}"


def percentile(share: float | None) -> str:
    if share is None:
        return "—"
    if share == 100:  # kept for a value that no baseline run exceeds
        return "p100"
    return f"p{min(99, math.floor(share + 0.5))}"


def z_score(z: float | None) -> str:
    return "—" if z is None else f"{z:z.2f}"


def change(ratio: float) -> str:
    return f"{ratio - 1:+,.0%}"


def about(count: float) -> str:
    """To two significant digits, as befits an estimate."""
    return f"{float(f'{count:.2g}'):,.0f}"


def monthly(usd: float) -> str:
    return f"${usd:,.2f}" if usd < 10 else f"${usd:,.0f}"


def monthly_change(usd: float) -> str:
    return f"{'−' if usd < 0 else '+'}{monthly(abs(usd))}"


def job_name(series: str | None) -> str:
    return code(series) if series and series != DEFAULT_SERIES else "this job"


def cents(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 0.1 or not usd else dollars(usd)


def with_unit(metric: str, value: float) -> str:
    """For the cost or the tokens, within a sentence."""
    return dollars(value) if metric == "cost_usd" else f"{value:,.0f} tokens"
