"""Turns tokens into dollars: at the user's prices, else at the agent's own figure, else at the list price.

The list is genai-prices. It is imported only when a request needs it.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping, Set
from datetime import UTC, datetime, time
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec import Struct, structs

from ci_bench.config.thresholds import Price
from ci_bench.core import size_limits
from ci_bench.core.run import TOKEN_KINDS, ModelUse, Run
from ci_bench.core.session import Note, Session, Spend, Usage, add_usages, sum_usage
from ci_bench.core.text import clean_name

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

USD_DECIMALS = 10

# The price tiers that genai-prices lacks: the tier, its models, and the factor on the price of every kind of token.
_TIER_FACTORS = (
    ("fast", "claude-opus-4-[67]", 6.0),  # https://platform.claude.com/docs/en/build-with-claude/fast-mode
    ("us", "claude-*", 1.1),  # https://platform.claude.com/docs/en/manage-claude/data-residency
    ("batch", "claude-*", 0.5),  # https://platform.claude.com/docs/en/about-claude/pricing
    ("flex", "gemini-*", 0.5),  # https://ai.google.dev/gemini-api/docs/optimization
    ("batch", "gemini-*", 0.5),  # the same
)
_TIER_SUFFIX = re.compile(r"[-:](fast|priority|flex|batch)$")
_DATE_SUFFIX = re.compile(r"-\d{4}-?\d\d-?\d\d$")
_PROVIDER_PREFIX = re.compile(r"^(anthropic|openai|google|bedrock|azure)[a-z_-]*:")  # as frameworks write it
_BEDROCK_ID = re.compile(r"(?:[a-z-]+\.)?(?:anthropic|openai)\.(.+?)(?:-v\d+)?(?::\d+)?")
_REGIONAL_ID = re.compile(r"(?:^|/)(?:us|us-gov|eu|apac|jp|au|ca)\.anthropic\.")
# These parts of a name do not make it another model.
_RELEASE_OR_REGION = re.compile(
    r"-(\d{4}-?\d\d-?\d\d|\d\d-\d{4}|0\d-\d\d|\d{3,4}|latest|preview|exp|customtools|v\d)\b|:\d$|^[a-z-]+\.(?=[a-z]+\.)"
)

_CostSource = Literal["prices", "agent", "list"]


class Bill(Struct, kw_only=True):
    """What a session cost. `usd` is unknown unless every model has a price."""

    main_model: str | None
    by_model: dict[str, ModelUse] | None
    notes: set[Note]
    usd: float | None = None
    known_usd: float | None = None  # the part that has a price, if `usd` is unknown
    source: str | None = None
    subagents_usd: float | None = None


class ModelCost(NamedTuple):
    usd: float
    sources: frozenset[_CostSource]
    notes: Set[Note]


class ListedModel(NamedTuple):
    model: "ModelInfo"
    tiers: tuple[str, ...] = ()  # those that the name asks for
    is_only_similar: bool = False


def price_session(session: Session, prices: Mapping[str, Price], default_model: str | None, date: datetime) -> Bill:
    if session.has_only_output:  # prices would replace the agent's whole cost with a part of it
        prices = {}
    spend: dict[str | None, list[Spend]] = defaultdict(list)
    for item in session.spend or ():
        spend[item.model or default_model].append(item)
    tokens = {model: sum(item.usage.total for item in items) for model, items in spend.items()}
    costs = {model: cost for model, items in spend.items() if (cost := price_requests(model, items, prices, date))}
    usd = {model: costs[model].usd if model in costs else 0 for model in spend}
    unpriced = [model for model in spend if model not in costs]

    # Most expensive first. Unpriced models come before those, so that they are never cut from the breakdown.
    ranked = sorted(filter(None, spend), key=lambda model: (model in costs, -usd[model], -tokens[model]))
    breakdown = {
        clean_name(model): ModelUse(tokens[model] or None, round(usd[model], USD_DECIMALS) or None)
        for model in ranked[: size_limits.BREAKDOWN_ENTRIES]
    }
    notes = {note for cost in costs.values() for note in cost.notes}
    bill = Bill(main_model=ranked[0] if ranked else default_model, by_model=breakdown or None, notes=notes)

    total_usd, sources = sum(usd.values()), {source for cost in costs.values() for source in cost.sources}
    if unpriced:
        bill.notes.add("no_price")
        bill.main_model = max(ranked, key=lambda model: tokens[model], default=default_model)
        reported_usd = sum(item.cost or 0 for model in unpriced for item in spend[model])
        bill.known_usd = round(total_usd + reported_usd, USD_DECIMALS) or None
    elif session.has_only_output and "list" in sources:
        bill.known_usd = round(total_usd, USD_DECIMALS)
    elif total_usd or (session.zero_is_real and not any(tokens.values())):
        bill.usd = round(total_usd, USD_DECIMALS)
        bill.source = "+".join(sorted(sources)) or None
        if session.subagents:
            subagents_usd = sum(usd[model] * _subagent_share(items) for model, items in spend.items())
            bill.subagents_usd = round(subagents_usd, USD_DECIMALS) or None
    return bill


def price_run(run: Run, prices: Mapping[str, Price]) -> Run:
    """Prices a run that has a model and tokens but no cost, from its totals. Returns any other run unchanged."""
    has_cost = run.cost_usd is not None or run.known_part("cost_usd") is not None
    if has_cost or not run.model or run.input_tokens is None or run.output_tokens is None:
        return run
    usage = Usage(*(round(getattr(run, kind) or 0) for kind in TOKEN_KINDS))
    total = Spend(run.model, usage, requests=round(run.model_calls or 0) or None)
    bill = price_session(
        Session(id=run.id, agent=run.agent, spend=[total]), prices, None, run.date or datetime.now(UTC)
    )
    notes = sorted({*(run.notes or ()), *bill.notes}) or None
    return structs.replace(run, cost_usd=bill.usd, cost_source=bill.source, models=bill.by_model, notes=notes)


def _subagent_share(spend: list[Spend]) -> float:
    """Weights the requests by the agent's own costs if all have one, else by their tokens."""
    weights = [item.cost or 0 for item in spend]
    if not all(weights):
        weights = [item.usage.total for item in spend]
    by_subagents = sum(weight * item.subagent_share for weight, item in zip(weights, spend, strict=True))
    return by_subagents / (sum(weights) or 1)


def price_requests(
    model: str | None, spend: list[Spend], prices: Mapping[str, Price], date: datetime
) -> ModelCost | None:
    """Returns what one model's requests cost, or None if any of them has no price."""
    price = find_own_price(model, prices) if model else None
    if price and any(item.usage.total for item in spend):
        return _cost_at_own_price(spend, price)

    reported = [item.cost for item in spend if item.cost is not None]
    sources: set[_CostSource] = {"agent"} if reported else set()
    # An agent logs 0 for what it cannot price, and a gateway's or a subscription's price is not the list price.
    notes: set[Note] = {"zero_cost"} if any(item.cost == 0 and item.usage.total for item in spend) else set()
    no_usage = Usage()
    unreported = [item for item in spend if item.cost is None and item.usage != no_usage]
    if not unreported:
        return ModelCost(sum(reported), frozenset(sources), notes)

    list_usd, list_notes = _cost_at_list_price(model, unreported, date) if model else (0, set())
    if not list_usd:
        return None
    return ModelCost(sum(reported) + list_usd, frozenset({*sources, "list"}), notes | list_notes)


def find_own_price(model: str, prices: Mapping[str, Price]) -> Price | None:
    """Returns the user's price under any spelling of the model's name. An exact name wins over a glob."""
    by_name = {name.lower(): price for name, price in prices.items()}
    canonical = _canonical_name(model)
    spellings = (model.lower(), f"{model.lower()}[1m]", canonical, _DATE_SUFFIX.sub("", canonical))
    for spelling in spellings:
        if spelling in by_name:
            return by_name[spelling]
    for glob, price in by_name.items():
        if any(fnmatchcase(spelling, glob) for spelling in spellings):
            return price
    return None


def _cost_at_own_price(spend: list[Spend], price: Price) -> ModelCost:
    usage = sum_usage(spend)
    short_writes = usage.cache_write - usage.cache_write_1h
    per_million = (
        usage.input * price.input
        + usage.output * price.output
        + usage.cache_read * rate_or_default(price.cache_read, price.input)
        + short_writes * rate_or_default(price.cache_write, price.input)
        + usage.cache_write_1h * rate_or_default(price.cache_write_1h, 2 * price.input)
    )
    usd = per_million / 1e6 + usage.web_searches * price.web_search
    notes: set[Note] = set()
    if (usage.cache_read and price.cache_read is None) or (short_writes and price.cache_write is None):
        notes.add("no_cache_price")
    if any(item.tiers for item in spend):
        notes.add("tier_at_own_price")
    return ModelCost(usd, frozenset({"prices"}), notes)


def rate_or_default(rate: float | None, default: float) -> float:
    return default if rate is None else rate


def _cost_at_list_price(model: str, spend: list[Spend], date: datetime) -> tuple[float, set[Note]]:
    """Returns the cost and the notes on it. The cost is 0 if the model has no price."""
    found = find_listed_model(model)
    if found is None:
        return 0, set()
    notes: set[Note] = set()
    if found.is_only_similar:
        notes.add("similar_price")
    if _REGIONAL_ID.search(model):
        notes.add("regional_price")

    by_tiers: dict[tuple[str, ...], list[Spend]] = defaultdict(list)
    for item in spend:
        by_tiers[item.tiers].append(item)
    standard, usd = found.model.get_prices(date), 0.0
    for tiers, requests in by_tiers.items():
        tokens_usd = _price_tokens(requests, standard)
        for tier in {*tiers, *found.tiers}:
            factor = _tier_factor(tier, found.model, requests, date)
            if factor is None:
                notes.add("unknown_tier")
            else:
                tokens_usd *= factor
        usd += tokens_usd
    if searches := sum(item.usage.web_searches for item in spend):
        usd += _calculate_price(Usage(), standard, searches)
    return usd, notes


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


def _price_tokens(spend: list[Spend], price: "ModelPrice") -> float:
    """A long prompt can cost more, request by request. Requests are pooled by rate, to save calls to the library."""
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
        usd += _calculate_price(add_usages(usages), ModelPrice(**flat_rates))
    return usd


def _calculate_price(tokens: Usage, price: "ModelPrice", searches: int = 0) -> float:
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=tokens.prompt,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        cache_write_1h_tokens=min(tokens.cache_write_1h, tokens.cache_write),
        input_audio_tokens=tokens.input_audio + tokens.cache_read_audio,
        output_audio_tokens=tokens.output_audio,
        cache_audio_read_tokens=tokens.cache_read_audio,
        web_searches=searches,
    )
    return float(price.calc_price(counts)["total_price"])


@lru_cache(maxsize=256)
def find_listed_model(model: str) -> ListedModel | None:
    """Finds a model in the price list, under any of its names."""
    if model.lower().endswith(":free"):  # the list would match the paid model
        return None
    found, tier = _search_list(model), _TIER_SUFFIX.search(model)
    if tier and (found is None or found.is_only_similar):
        without_tier = _search_list(model[: tier.start()])
        return without_tier and without_tier._replace(tiers=(tier[1],))
    return found


def _search_list(model: str) -> ListedModel | None:
    from genai_prices.data_snapshot import get_snapshot

    canonical = _canonical_name(model)
    for name, provider in ((canonical, None), (model, "aws"), (model, "openrouter"), (canonical, "openai")):
        try:
            _, found = get_snapshot().find_provider_model(name, None, provider, None)
        except LookupError:
            continue
        # Many entries match any name that starts with theirs.
        matches_any_ending = found.is_match(f"{name}-any-ending")
        has_extra_words = bool(_name_words(canonical) - _name_words(found.id))
        return ListedModel(found, is_only_similar=matches_any_ending and has_extra_words)
    return None


def _canonical_name(model: str) -> str:
    """Returns the maker's name for a model, without what a gateway, Bedrock or Vertex adds to it."""
    name = model.lower().rpartition("/")[2].partition("[")[0].partition("@")[0]
    name = _PROVIDER_PREFIX.sub("", name)
    on_bedrock = _BEDROCK_ID.fullmatch(name)
    return on_bedrock[1] if on_bedrock else name


def _name_words(name: str) -> Counter[str]:
    return Counter(re.findall(r"[a-z]+|\d+", _RELEASE_OR_REGION.sub("", name.lower())))
