"""Formats amounts in US dollars."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Literal

# exact  four decimals
# cents  two decimals
# auto   two decimals, or four under ten cents
# rough  two decimals, or none from ten dollars up
Precision = Literal["exact", "cents", "auto", "rough"]

_NANOS_PER_CENT = 10**7


def format_usd(
    usd: float | Decimal, precision: Precision = "exact", *, signed: bool = False, never_zero: bool = False
) -> str:
    """`signed` always writes + or −. With `never_zero`, an amount too small to show is written like `<$0.0001`."""
    decimals = 2
    if precision == "exact" or (precision == "auto" and usd != 0 and usd < 0.1):
        decimals = 4
    elif precision == "rough" and not -10 < usd < 10:
        decimals = 0

    if never_zero and usd > 0 and round(usd, decimals) == 0:
        return f"<${10**-decimals:.{decimals}f}"
    amount = "$" + f"{usd:,.{decimals}f}".removeprefix("-")
    if signed:
        return f"−{amount}" if usd < 0 else f"+{amount}"
    return f"−{amount}" if round(float(usd), decimals) < 0 else amount


def format_total(usd: float | None, cents: int | None = None) -> str:
    """A sum of costs, to the cent. For a row of a column that must add up, pass its `cents` from `round_to_cents`."""
    if usd is None:
        return "unknown"
    if cents is None:
        [cents] = round_to_cents([usd])
    if usd and not cents:
        return "<$0.01"
    return format_usd(Decimal(cents) / 100, "cents")


def format_cost(usd: float | None, unknown: str = "—") -> str:
    """Like `format_total`, but with four decimals under ten cents, since single runs can be that cheap."""
    if usd is None:
        return unknown
    return format_usd(usd, never_zero=True) if 0 < usd < 0.1 else format_total(usd)


def round_to_cents(amounts: Sequence[float | None]) -> list[int]:
    """Round by the largest-remainder method, so that the cents add up to the rounded total. None counts as 0."""
    parts = [divmod(round((usd or 0) * 10**9), _NANOS_PER_CENT) for usd in amounts]
    spare_cents = (sum(remainder for _, remainder in parts) + _NANOS_PER_CENT // 2) // _NANOS_PER_CENT
    rounded_up = set(sorted(range(len(parts)), key=lambda index: -parts[index][1])[:spare_cents])
    return [cents + (index in rounded_up) for index, (cents, _) in enumerate(parts)]
