"""The list prices of genai-prices, which is imported only when a request needs it.

The library matches names loosely and ignores tiers that it lacks. Here, either of those means that there is no price.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable
from datetime import UTC, datetime, time
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from ci_bench.core.session import Note, Spend, Usage, add_usages

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, Provider

# The price tiers that genai-prices lacks: the tier, its models, and the factor on the price of every kind of token.
_TIER_FACTORS = (
    ("fast", "claude-opus-4-[67]", 6.0),  # https://platform.claude.com/docs/en/build-with-claude/fast-mode
    ("us", "claude-*", 1.1),  # https://platform.claude.com/docs/en/manage-claude/data-residency
    ("batch", "claude-*", 0.5),  # https://platform.claude.com/docs/en/about-claude/pricing
    ("flex", "gemini-*", 0.5),  # https://ai.google.dev/gemini-api/docs/optimization
    ("batch", "gemini-*", 0.5),  # the same
)
_TIER_SUFFIX = re.compile(r"[-:](fast|priority|flex|batch)$")
_HOST_PREFIX = re.compile(r"([a-z_-]+)[/:](.+)")  # as gateways and frameworks write it
_NEUTRAL_PREFIX = re.compile(r"^(litellm(_proxy)?|models)/")  # these say nothing about the host
_BEDROCK_ID = re.compile(r"(?!system\.)(?:[a-z-]+\.)?[a-z]+\.([a-z].*?)(?:-v\d+)?(?::\d+)?")  # `system.` is Databricks
_VERTEX_ID = re.compile(r"@(\d{8}|default|latest)$|publishers/\w+/models/")
_CLOSED_MODEL = re.compile(r"claude-|gemini-|gpt-\d|o\d|codex-")
# These parts of a name do not make it another model.
_RELEASE_OR_REGION = re.compile(
    r"[-@](\d{4}-?\d\d-?\d\d|\d\d-\d{4}|0\d-\d\d|0\d\d|\d{4}|latest|default|preview|exp|customtools|v1|v\d(?=[:@]))\b"
    r"|:\d$|^[a-z]+\.(?=[a-z]+\.)"
)


class ListedModel(NamedTuple):
    model: "ModelInfo"
    tiers: tuple[str, ...] = ()  # those that the name asks for


def cost_at_list_price(model: str, spend: list[Spend], date: datetime) -> tuple[float, set[Note]]:
    """Returns the cost of those requests that have a price, and notes. `date` is for requests without a time."""
    notes: set[Note] = set()
    pools: dict[Hashable, list[Spend]] = defaultdict(list)  # requests at one price, to save calls to the library
    for item in spend:
        found, when = find_listed_model(model, item.host), item.time or date
        price_id = found and id(found.model.get_prices(when))
        pools[item.host, price_id, item.tiers, item.tiers and when.date()].append(item)

    usd = 0.0
    for requests in pools.values():
        first = requests[0]
        found = find_listed_model(model, first.host)
        if found is None:
            notes.add("no_price")
        else:
            usd += _price_pool(requests, found, first.time or date, notes)
    return usd, notes if usd else notes | {"no_price"}


def _price_pool(requests: list[Spend], found: ListedModel, date: datetime, notes: set[Note]) -> float:
    price = found.model.get_prices(date)
    usd = _price_tokens(requests, price)
    included = _TIER_SUFFIX.findall(found.model.id)  # some hosts list a tier as a model of its own
    for tier in {*requests[0].tiers, *found.tiers}.difference(included):
        factor = _tier_factor(tier, found.model, requests, date)
        if factor is None:
            notes.update(("no_price", "no_tier_rate"))
            return 0
        usd *= factor
    long_prompt = min(_long_prompt_starts(price), default=None)
    if long_prompt and any(item.requests != 1 and item.usage.prompt > long_prompt for item in requests):
        notes.add("base_rate")
    searches = sum(item.usage.web_searches for item in requests)
    fees = _calculate_price(Usage(), price, searches) if searches else 0
    lacks_1h_rate = price.cache_write_1h_mtok is None and any(item.usage.cache_write_1h for item in requests)
    if lacks_1h_rate or (searches and not fees):
        notes.add("unlisted_rate")
    return usd + fees


def _tier_factor(tier: str, model: "ModelInfo", spend: list[Spend], date: datetime) -> float | None:
    """Returns the tier's price as a multiple of the standard price, or None if that is unknown.

    The list dates a tier from the day on which it was checked. An earlier run gets that day's factor.
    """
    variants = [each for each in model.price_variants or () if list(each.when.values()) == [tier]]
    if not variants:
        factors = (factor for name, glob, factor in _TIER_FACTORS if name == tier and fnmatchcase(model.id, glob))
        return next(factors, None)
    first_day = min(getattr(each.constraint, "start_date", date.date()) for each in variants)
    date = max(date, datetime.combine(first_day, time(), UTC))
    standard_usd = _price_tokens(spend, model.get_prices(date))
    return _price_tokens(spend, model.get_prices(date, variants[0].when)) / standard_usd if standard_usd else 1


def _long_prompt_starts(price: "ModelPrice") -> list[int]:
    """Returns the prompt sizes above which a higher rate applies, in order."""
    return sorted({step.start for rate in vars(price).values() for step in getattr(rate, "tiers", ())})


def _price_tokens(spend: list[Spend], price: "ModelPrice") -> float:
    """A long prompt can cost more. A total does not show the size of its prompts, so it gets the base rate."""
    from genai_prices.types import ModelPrice, TieredPrices

    starts = _long_prompt_starts(price)
    by_steps_crossed: dict[int, list[Usage]] = defaultdict(list)
    for item in spend:
        crossed = bisect_left(starts, item.usage.prompt) if starts and item.requests == 1 else 0
        by_steps_crossed[crossed].append(item.usage)

    usd = 0.0
    for crossed, usages in by_steps_crossed.items():
        flat_rates = dict(vars(price))
        for name, rate in vars(price).items():
            if isinstance(rate, TieredPrices):
                reached = [step.price for step in rate.tiers if step.start in starts[:crossed]]
                flat_rates[name] = reached[-1] if reached else rate.base
        usd += _calculate_price(add_usages(usages), ModelPrice(**flat_rates))
    return usd


def _calculate_price(tokens: Usage, price: "ModelPrice", searches: int = 0) -> float:
    import genai_prices

    cached_audio = min(tokens.cache_read_audio, tokens.cache_read)
    counts = genai_prices.Usage(
        input_tokens=tokens.prompt,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        cache_write_1h_tokens=min(tokens.cache_write_1h, tokens.cache_write),
        input_audio_tokens=min(tokens.input_audio, tokens.input) + cached_audio,
        output_audio_tokens=min(tokens.output_audio, tokens.output),
        cache_audio_read_tokens=cached_audio,
        cache_audio_write_tokens=0,
        web_searches=searches,
    )
    return float(price.calc_price(counts)["total_price"])


@lru_cache(maxsize=256)
def find_listed_model(model: str, host: str | None = None) -> ListedModel | None:
    """Finds exactly this model among the prices of its host. `host` is a provider that the file names separately."""
    model = model.partition("[")[0]
    if found := _find_at_host(model, host):
        return ListedModel(found)
    tier = _TIER_SUFFIX.search(model)
    if tier and (found := _find_at_host(model[: tier.start()], host)):
        return ListedModel(found, (tier[1],))
    return None


def _find_at_host(model: str, host: str | None) -> "ModelInfo | None":
    name = _NEUTRAL_PREFIX.sub("", model.lower())
    provider = _find_provider(host) if host else None
    prefixed = _HOST_PREFIX.fullmatch(name)
    in_name = _find_provider(prefixed[1]) if prefixed else None
    if host and not provider and not _CLOSED_MODEL.match(maker_name(name)):
        return None  # a proxy passes a closed model on to its maker, but anyone can serve an open one, at any price
    # Files name OpenAI or Anthropic for any host that has their API.
    if provider and provider is not in_name and provider.id not in ("openai", "anthropic"):
        return _find_exactly(name, provider)

    if prefixed and in_name:
        found = _find_exactly(prefixed[2], in_name) or _find_exactly(name, in_name)
    elif _VERTEX_ID.search(name):
        found = _find_exactly(name, _find_provider("google"))
    else:
        is_on_bedrock = name.startswith("arn:aws") or _BEDROCK_ID.fullmatch(name)
        found = _find_exactly(name, _find_provider("aws") if is_on_bedrock else _find_maker(name))
    if found is None and "/" in model and model.islower():  # with capitals, it names open weights, not a service
        return _find_exactly(name, _find_provider("openrouter"))
    return found


def _find_provider(name: str) -> "Provider | None":
    """Finds a provider under any spelling, such as `fireworks_ai` or `aws.bedrock`."""
    from genai_prices.data_snapshot import find_provider_by_id, get_snapshot

    providers, letters = get_snapshot().providers, re.sub(r"[^a-z]", "", name.lower())
    by_start = (each for each in providers if letters.startswith(each.id.replace("-", "")))
    return next(by_start, None) or find_provider_by_id(providers, name)


def _find_maker(name: str) -> "Provider | None":
    from genai_prices.data_snapshot import get_snapshot

    makers = (each for each in get_snapshot().providers if each.model_match and each.model_match.is_match(name))
    return next(makers, None) or _find_provider("openai")  # whose embedding models have no common prefix


def _find_exactly(name: str, provider: "Provider | None") -> "ModelInfo | None":
    """Finds a model among a provider's own, and then among those that it resells at their makers' prices."""
    if provider is None:
        return None
    if provider.id == "aws" or _VERTEX_ID.search(name):  # these ids can come at the end of a resource's path
        name = name.rpartition("/")[2]
    dotted = re.sub(r"(?<=\d)-(?=\d\b)", ".", name)
    for seller in filter(None, (provider, *map(_find_provider, provider.fallback_model_providers or ()))):
        for spelling in (name, dotted):
            found = seller.find_model(spelling)
            if found and not _only_resembles(spelling, found):
                return found
    return None


def _only_resembles(name: str, model: "ModelInfo") -> bool:
    """Many entries match any name that starts with, ends with or contains theirs."""
    matches_loosely = model.is_match(f"{name}-any-ending") or model.is_match(f"any-start-{name}")
    return matches_loosely and bool(_name_words(name) - _name_words(model.id))


def _name_words(name: str) -> Counter[str]:
    return Counter(re.findall(r"[a-z]+|[1-9]\d*", _RELEASE_OR_REGION.sub("", name.lower())))


def find_similar_model(model: str) -> str | None:
    """Returns the listed model that the name resembles, whatever its host. Its price is only a guess."""
    name = _TIER_SUFFIX.sub("", maker_name(model))
    maker = _find_maker(name)
    found = maker and maker.find_model(name)
    return found.id if found and not name.endswith(":free") else None


def maker_name(model: str) -> str:
    """Returns the maker's name for a model, without what a gateway, Bedrock or Vertex adds to it."""
    name = model.lower().rpartition("/")[2].partition("[")[0].partition("@")[0]
    name = re.sub(r"^(anthropic|openai|google|bedrock|azure)[a-z_-]*:", "", name)
    on_bedrock = _BEDROCK_ID.fullmatch(name)
    return on_bedrock[1] if on_bedrock else name
