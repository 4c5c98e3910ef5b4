"""Formats dollars and the values of metrics, and names the metrics, for tables and sentences."""

import math
from collections.abc import Sequence

from ci_bench.core.place import DEFAULT_SERIES
from ci_bench.core.run import METRICS
from ci_bench.core.text import code

_NANOS_PER_CENT = 10**7
_SMALL_USD = 0.1  # under this, cents alone would hide too much


def format_usd(usd: float, *, signed: bool = False, decimals: int | None = None) -> str:
    """Gives dollars and cents, or four decimals for a small amount. With `signed`, + is written too."""
    if decimals is None:
        is_small = 0 < abs(usd) < _SMALL_USD and round(usd, 4) != round(usd, 2)
        decimals = 4 if is_small or (usd > 0 and round(usd, 2) == 0) else 2
    if usd > 0 and round(usd, decimals) == 0 and not signed:
        return f"<${10**-decimals:.{decimals}f}"
    amount = f"${abs(usd):,.{decimals}f}"
    if round(usd, decimals) < 0:
        return f"−{amount}"
    return f"+{amount}" if signed else amount


def format_total(usd: float | None, cents: int | None = None) -> str:
    """Formats a sum to the cent. For a row of a column that must add up, pass its `cents` from `round_to_cents`."""
    if usd is None:
        return "unknown"
    if cents is None:
        [cents] = round_to_cents([usd])
    if usd and not cents:
        return "<$0.01"
    return format_usd(cents / 100)


def format_cost(usd: float | None, unknown: str = "—") -> str:
    """Like `format_total`, but with four decimals under ten cents, since single runs can be that cheap."""
    if usd is None:
        return unknown
    return format_usd(usd) if 0 < usd < _SMALL_USD else format_total(usd)


def round_to_cents(amounts: Sequence[float | None], total_cents: int | None = None) -> list[int]:
    """Rounds by the largest-remainder method, so that the cents add up to the total. None counts as 0."""
    parts = [divmod(round((usd or 0) * 10**9), _NANOS_PER_CENT) for usd in amounts]
    spare_cents = (sum(remainder for _, remainder in parts) + _NANOS_PER_CENT // 2) // _NANOS_PER_CENT
    for_each = 0
    if total_cents is not None and parts:
        for_each, spare_cents = divmod(total_cents - sum(cents for cents, _ in parts), len(parts))
    rounded_up = set(sorted(range(len(parts)), key=lambda index: -parts[index][1])[:spare_cents])
    return [cents + for_each + (index in rounded_up) for index, (cents, _) in enumerate(parts)]


def title(metric: str) -> str:
    return METRICS[metric].title


def noun(metric: str) -> str:
    return title(metric).lower()


def ratio_noun(metric: str) -> str:
    """Returns the name to use beside a drift's ratio. For a share, that is a ratio of odds."""
    return f"{noun(metric)} odds" if METRICS[metric].scale == "share" else noun(metric)


def job_name(series: str | None) -> str:
    return code(series) if series and series != DEFAULT_SERIES else "this job"


def format_value(metric: str, value: float | None, unknown: str = "—") -> str:
    """Formats a value for a table, where dollars have four decimals."""
    if value is None:
        return unknown
    match METRICS[metric].unit:
        case "usd":
            return format_usd(value, decimals=4)
        case "points":
            return f"{value:.2f}"
        case "percent":
            return f"{value:.1f}%"
        case "ms":
            return f"{value / 1000:,.1f} s"
        case "tokens" | "calls" | "count":
            return f"{value:,.0f}"


def format_in_prose(metric: str, value: float | None) -> str:
    """Formats a value for a sentence, where dollars have cents."""
    return format_usd(value) if value is not None and METRICS[metric].unit == "usd" else format_value(metric, value)


def format_with_unit(metric: str, value: float) -> str:
    """Formats a cost or a token count, for use in a sentence."""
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
    return f"{ratio - 1:+z,.0%}".replace("-", "−")


def format_change_range(low: float, high: float) -> str:
    """Gives `−42% to +125%`, or one figure if both ends are the same."""
    return " to ".join(dict.fromkeys(map(format_change, (low, high))))


def format_effect(ratios: tuple[float, float], monthly_usd: Sequence[float | None]) -> str:
    """Gives `+11%, about +$38.00 a month`, or both as ranges. Unknown dollars are left out."""
    usd = " to ".join(dict.fromkeys(format_usd(each, signed=True) for each in monthly_usd if each is not None))
    return format_change_range(*ratios) + (f", about {usd} a month" if usd else "")


def format_more_or_less(ratio: float) -> str:
    """A ratio of 1.2 is `20% more`."""
    size = f"{abs(ratio - 1):,.0%}"
    return "the same" if size == "0%" else f"{size} {'more' if ratio > 1 else 'less'}"


def format_how_often(ratio: float) -> str:
    if ratio >= 2:
        return f"{round(ratio, 1):,g} times as often"
    return f"{format_more_or_less(ratio)} often".replace("the same", "about as")


def format_estimate(count: float) -> str:
    """Formats an estimated count to two significant digits."""
    return f"{float(f'{count:.2g}'):,.0f}"
