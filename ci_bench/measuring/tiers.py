"""What a price tier costs. genai-prices knows most; the table holds those that it lacks."""

from collections.abc import Callable
from datetime import UTC, datetime, time
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

# By tier and model: the factor on the price of every kind of token, and where its maker says so.
_FACTORS = (
    ("fast", "claude-opus-4-[67]", 6.0),  # https://platform.claude.com/docs/en/build-with-claude/fast-mode
    ("us", "claude-*", 1.1),  # https://platform.claude.com/docs/en/manage-claude/data-residency
    ("batch", "claude-*", 0.5),  # https://platform.claude.com/docs/en/about-claude/pricing
    ("flex", "gemini-*", 0.5),  # https://ai.google.dev/gemini-api/docs/optimization
    ("batch", "gemini-*", 0.5),  # the same
)


def factor_of(tier: str, model: "ModelInfo", date: datetime, usd_at: Callable[["ModelPrice"], float]) -> float | None:
    """How many times the standard price the tier costs. None if that is not known.

    The list dates a tier from the day on which it was checked. For an earlier run, that day's factor stands in.
    """
    variants = [each for each in model.price_variants or () if list(each.when.values()) == [tier]]
    if not variants:
        return next((factor for name, glob, factor in _FACTORS if name == tier and fnmatchcase(model.id, glob)), None)
    first_day = min(getattr(each.constraint, "start_date", date.date()) for each in variants)
    date = max(date, datetime.combine(first_day, time(), UTC))
    standard_usd = usd_at(model.get_prices(date))
    return usd_at(model.get_prices(date, variants[0].when)) / standard_usd if standard_usd else 1
