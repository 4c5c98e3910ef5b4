"""What requests cost at the list price.

Finds a model in the price list, under any of its names.

What a price tier costs. genai-prices knows most; the table holds those that it lacks.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import UTC, datetime, time
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

from ci_bench.core.session import Note, Spend, Usage, total_usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_BEDROCK_ID = re.compile(r"(?:[a-z-]+\.)?(?:anthropic|openai)\.(.+?)(?:-v\d+)?(?::\d+)?")
_PROVIDER = re.compile(r"^(anthropic|openai|google|bedrock|azure)[a-z_-]*:")  # as frameworks write it
_REGIONAL_ID = re.compile(r"(?:^|/)(?:us|us-gov|eu|apac|jp|au|ca)\.anthropic\.")
_TIER_SUFFIX = re.compile(r"[-:](fast|priority|flex|batch)$")
# These name one release of a model, or a place that serves it.
_NO_OTHER_MODEL = re.compile(
    r"-(\d{4}-?\d\d-?\d\d|\d\d-\d{4}|0\d-\d\d|\d{3,4}|latest|preview|exp|customtools|v\d)\b|:\d$|^[a-z-]+\.(?=[a-z]+\.)"
)


class Listed(NamedTuple):
    model: "ModelInfo"
    tiers: tuple[str, ...] = ()  # that the name asks for
    is_only_similar: bool = False


def makers_name(model: str) -> str:
    """The maker's name for a model that a gateway, Bedrock or Vertex names its own way."""
    name = model.lower().rpartition("/")[2].partition("[")[0].partition("@")[0]
    name = _PROVIDER.sub("", name)
    on_bedrock = _BEDROCK_ID.fullmatch(name)
    return on_bedrock[1] if on_bedrock else name


def is_regional(model: str) -> bool:
    return _REGIONAL_ID.search(model) is not None


@lru_cache(maxsize=256)
def listed(model: str) -> Listed | None:
    if model.lower().endswith(":free"):  # the list would match the paid model
        return None
    found, tier = _look_up(model), _TIER_SUFFIX.search(model)
    if tier and (found is None or found.is_only_similar):
        without_tier = _look_up(model[: tier.start()])
        return without_tier and without_tier._replace(tiers=(tier[1],))
    return found


def _look_up(model: str) -> Listed | None:
    from genai_prices.data_snapshot import get_snapshot

    for name, provider in (
        (makers_name(model), None),
        (model, "aws"),
        (model, "openrouter"),
        (makers_name(model), "openai"),
    ):
        try:
            _, found = get_snapshot().find_provider_model(name, None, provider, None)
        except LookupError:
            continue
        # The list takes many a name for one that it merely starts with.
        takes_any_ending = found.is_match(f"{name}-any-ending")
        return Listed(found, is_only_similar=takes_any_ending and bool(_words(makers_name(model)) - _words(found.id)))
    return None


def _words(name: str) -> Counter[str]:
    return Counter(re.findall(r"[a-z]+|\d+", _NO_OTHER_MODEL.sub("", name.lower())))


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


def at_list_price(model: str, spend: list[Spend], date: datetime) -> tuple[float, set[Note]]:
    """The cost, and the doubts about it. It is 0 if the model has no price."""
    found = listed(model)
    if found is None:
        return 0, set()
    doubts: set[Note] = set()
    if found.is_only_similar:
        doubts.add("similar_price")
    if is_regional(model):
        doubts.add("regional_price")

    by_tiers: dict[tuple[str, ...], list[Spend]] = defaultdict(list)
    for item in spend:
        by_tiers[item.tiers].append(item)
    standard, usd = found.model.get_prices(date), 0.0
    for tiers, requests in by_tiers.items():
        tokens_usd = _tokens_usd(requests, standard)
        for tier in {*tiers, *found.tiers}:
            factor = factor_of(tier, found.model, date, partial(_tokens_usd, requests))
            if factor is None:
                doubts.add("unknown_tier")
            else:
                tokens_usd *= factor
        usd += tokens_usd
    searches = sum(item.usage.web_searches for item in spend)
    return usd + (_usd(Usage(), standard, searches) if searches else 0), doubts


def _tokens_usd(spend: list[Spend], price: "ModelPrice") -> float:
    """A long prompt can cost more, request by request. Requests are pooled by rate, so each takes one library call."""
    from genai_prices.types import ModelPrice, TieredPrices

    rates = vars(price)
    stepped_rates = {name: rate for name, rate in rates.items() if isinstance(rate, TieredPrices)}
    step_starts = sorted({step.start for rate in stepped_rates.values() for step in rate.tiers})
    by_steps_crossed: dict[int, list[Usage]] = defaultdict(list)
    for item in spend:
        mean_prompt = item.usage.prompt / item.requests if item.requests and step_starts else 0
        by_steps_crossed[bisect_left(step_starts, mean_prompt)].append(item.usage)

    usd = 0.0
    for crossed, usages in by_steps_crossed.items():
        flat_rates = dict(rates)
        for name, rate in stepped_rates.items():
            reached = [step.price for step in rate.tiers if step.start in step_starts[:crossed]]
            flat_rates[name] = reached[-1] if reached else rate.base
        usd += _usd(total_usage(usages), ModelPrice(**flat_rates))
    return usd


def _usd(tokens: Usage, price: "ModelPrice", searches: int = 0) -> float:
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=tokens.prompt,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        cache_write_1h_tokens=min(tokens.cache_write_1h, tokens.cache_write),
        web_searches=searches,
    )
    return float(price.calc_price(counts)["total_price"])
