"""The list prices of genai-prices, which is imported only when a request needs it.

The library matches names loosely and ignores tiers that it lacks. Here, either of those means that there is no price.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable
from datetime import UTC, datetime, time
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from ci_bench.config.thresholds import Price
from ci_bench.core import size_limits
from ci_bench.core.session import Note, Spend, Usage, count_requests, sum_usage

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
_CLOSED_MODEL = re.compile(r"claude-|gemini-|grok-|gpt-\d|o\d|codex-")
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
    pools: dict[Hashable, tuple[ListedModel, list[Spend]]] = {}  # requests at one price, which is faster
    for item in spend:
        found, when = find_listed_model(model, item.host), item.time or date
        if found is None:
            notes.add("no_price")
            continue
        key = item.host, id(found.model.get_prices(when)), item.tiers, item.tiers and when.date()
        pools.setdefault(key, (found, []))[1].append(item)
    usd = sum(_price_pool(requests, found, requests[0].time or date, notes) for found, requests in pools.values())
    return usd, notes if usd else notes | {"no_price"}


def _price_pool(requests: list[Spend], found: ListedModel, date: datetime, notes: set[Note]) -> float:
    listed = found.model.get_prices(date)
    usd = _price_tokens(requests, listed)
    included = _TIER_SUFFIX.findall(found.model.id)  # some hosts list a tier as a model of its own
    for tier in {*requests[0].tiers, *found.tiers}.difference(included):
        factor = _tier_factor(tier, found.model, requests, date)
        if factor is None:
            notes.update(("no_price", "no_tier_rate"))
            return 0
        usd *= factor

    starts, usage, rates = _long_prompt_starts(listed), sum_usage(requests), vars(listed)
    if starts and any(item.requests != 1 and item.usage.prompt > starts[0] for item in requests):
        notes.add("base_rate")
    per_search, per_request = (float(rates.get(f"{unit}_kcount") or 0) / 1000 for unit in ("web_searches", "requests"))
    if (usage.cache_write_1h and not rates.get("cache_write_1h_mtok")) or (usage.web_searches and not per_search):
        notes.add("unlisted_rate")
    return usd + usage.web_searches * per_search + (count_requests(requests) or 1) * per_request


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


def _long_prompt_starts(listed: "ModelPrice") -> list[int]:
    """Returns the prompt sizes above which a higher rate applies, in order."""
    return sorted({step.start for rate in vars(listed).values() for step in getattr(rate, "tiers", ())})


def _price_tokens(spend: list[Spend], listed: "ModelPrice") -> float:
    """A long prompt can cost more. A total does not show the size of its prompts, so it gets the base rate."""
    starts = _long_prompt_starts(listed)
    by_steps_crossed: dict[int, list[Spend]] = defaultdict(list)
    for item in spend:
        by_steps_crossed[bisect_left(starts, item.usage.prompt) if starts and item.requests == 1 else 0].append(item)
    return sum(
        cost_of_tokens(sum_usage(items), to_price(listed, items[0].usage.prompt if crossed else 0))
        for crossed, items in by_steps_crossed.items()
    )


def to_price(listed: "ModelPrice", prompt: int = 0) -> Price:
    """Returns the rates at this size of prompt. In the list, a kind of token without a rate has the wider kind's."""
    rates: dict[str, float] = {}
    for name, rate in vars(listed).items():
        if rate is not None:
            reached = [step.price for step in getattr(rate, "tiers", ()) if prompt > step.start]
            rates[name.removesuffix("_mtok")] = float(reached[-1] if reached else getattr(rate, "base", rate))
    input, output = rates.get("input", 0), rates.get("output", 0)
    input_audio, cache_write = rates.get("input_audio", input), rates.get("cache_write", input)
    return Price(
        input=input,
        output=output,
        cache_read=rates.get("cache_read", input),
        cache_write=cache_write,
        cache_write_1h=rates.get("cache_write_1h", cache_write),
        input_audio=input_audio,
        output_audio=rates.get("output_audio", output),
        cache_read_audio=rates.get("cache_audio_read", rates.get("cache_read", input_audio)),
    )


def split_by_rate(usage: Usage) -> dict[str, int]:
    """Returns the tokens to which each rate of a Price applies."""
    written_1h = min(usage.cache_write_1h, usage.cache_write)
    return {
        "input": max(0, usage.input - usage.input_audio),
        "output": max(0, usage.output - usage.output_audio),
        "cache_read": max(0, usage.cache_read - usage.cache_read_audio),
        "cache_write": usage.cache_write - written_1h,
        "cache_write_1h": written_1h,
        "input_audio": usage.input_audio,
        "output_audio": usage.output_audio,
        "cache_read_audio": usage.cache_read_audio,
    }


def cost_of_tokens(usage: Usage, price: Price) -> float:
    """Leaves out the tokens for which the price has no rate."""
    return sum(tokens * (getattr(price, kind) or 0) for kind, tokens in split_by_rate(usage).items()) / 1e6


@lru_cache(maxsize=256)
def find_listed_model(model: str, host: str | None = None) -> ListedModel | None:
    """Finds exactly this model among the prices of its host. `host` is a provider that the file names separately."""
    model = model.partition("[")[0]
    if found := _find_model(model, host):
        return ListedModel(found)
    tier = _TIER_SUFFIX.search(model)
    if tier and (found := _find_model(model[: tier.start()], host)):
        return ListedModel(found, (tier[1],))
    return None


def _find_model(model: str, host: str | None) -> "ModelInfo | None":
    """A gateway passes a closed model on to its maker, but anyone can serve an open one, at any price."""
    name = maker_name(model)
    if not _CLOSED_MODEL.match(name):
        return None if host and not _find_provider(host) else _find_at_host(model, host)
    found = _find_at_host(model, host)
    is_complete = found and found.get_prices(datetime.now(UTC)).cache_read_mtok  # OpenRouter's older entries are not
    if is_complete or _BEDROCK_ID.fullmatch(model.lower().rpartition("/")[2]):  # whose price depends on the region
        return found
    return _find_exactly(name, _find_maker(name)) or found


def _find_at_host(model: str, host: str | None) -> "ModelInfo | None":
    name = _NEUTRAL_PREFIX.sub("", model.lower())
    provider = _find_provider(host) if host else None
    prefixed = _HOST_PREFIX.fullmatch(name)
    in_name = _find_provider(prefixed[1]) if prefixed else None
    # Files name OpenAI or Anthropic for any host that has their API.
    if provider and provider is not in_name and provider.id not in ("openai", "anthropic"):
        return _find_exactly(name, provider)

    if prefixed and in_name:
        found = _find_exactly(prefixed[2], in_name) or _find_exactly(name, in_name)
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
    if provider.id == "aws":  # its ids can come at the end of a resource's path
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


@lru_cache(maxsize=256)
def find_similar_model(model: str) -> str | None:
    """Returns the same model at its maker, or else the newest of its family. That price is only a guess.

    A family is the models whose names differ only in their numbers. If the list lacks the family, the
    cheapest of the maker's newest models stands in, since too high a guess would stop a healthy run.
    """
    name = _TIER_SUFFIX.sub("", maker_name(model))
    maker, (words, version) = _find_maker(name), _split_name(name)
    if maker is None or name.endswith(":free") or not words:
        return None
    if same := _find_exactly(name, maker):
        return same.id

    ranks = {}
    for listed in maker.models:
        its_words, its_version = _split_name(listed.id)
        rate = to_price(listed.get_prices(datetime.now(UTC))).output
        if rate and its_words[:1] == words[:1]:
            is_family = its_words == words or (len(its_words) > 1 and set(its_words) <= set(words))
            # In order: the closest family, the same version, the newest, the cheapest, and the shortest name.
            ranks[listed.id] = (len(its_words) * is_family, its_version == version, its_version, -rate, -len(its_words))
    return max(ranks, key=lambda id: ranks[id], default=None)


def _split_name(name: str) -> tuple[list[str], list[int]]:
    """Returns (["claude", "opus"], [5, 6]) for claude-opus-5-6."""
    parts = re.findall(r"[a-z\d]+", _RELEASE_OR_REGION.sub("", name))
    return [part for part in parts if not part.isdecimal()], [int(part) for part in parts if part.isdecimal()]


@cache
def highest_rates() -> tuple[float, float]:
    """Returns the most that any listed model charges for a million tokens of prompt, and of output."""
    from genai_prices.data_snapshot import get_snapshot

    now, models = datetime.now(UTC), (model for provider in get_snapshot().providers for model in provider.models)
    prices = [to_price(model.get_prices(now), size_limits.NUMBER) for model in models]
    return max(max(each.input, each.cache_write_1h or 0) for each in prices), max(each.output for each in prices)


def maker_name(model: str) -> str:
    """Returns the maker's name for a model, without what a gateway, Bedrock or Vertex adds to it."""
    name = model.lower().rpartition("/")[2].partition("[")[0].partition("@")[0]
    name = re.sub(r"^(anthropic|openai|google|bedrock|azure)[a-z_-]*:", "", name)
    on_bedrock = _BEDROCK_ID.fullmatch(name)
    return on_bedrock[1] if on_bedrock else name
