"""Turns tokens into dollars: at the user's prices, else at the agent's own figure, else at the list price."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Set
from datetime import UTC, datetime
from datetime import date as Day
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple, cast

from msgspec import Struct, structs

from ci_bench.config.thresholds import Price
from ci_bench.core import size_limits
from ci_bench.core.errors import InputError
from ci_bench.core.run import TOKEN_KINDS, ModelUse, Run
from ci_bench.core.session import Note, Session, Spend, Usage, count_tokens, sum_usage
from ci_bench.core.text import clean_name, model_name
from ci_bench.reading.price_list import (
    cost_at_list_price,
    cost_of_tokens,
    find_listed_model,
    find_similar_model,
    highest_rates,
    maker_name,
    split_by_rate,
)

USD_DECIMALS = 10

_DATE_SUFFIX = re.compile(r"-\d{4}-?\d\d-?\d\d$")

# For an estimate where the user's price lacks a rate: what vendors usually charge, as a multiple of the input rate.
_USUAL_RATIOS = {"cache_read": 0.1, "cache_write": 1.25, "input_audio": 1, "output_audio": 5, "cache_read_audio": 0.1}

_CostSource = Literal["prices", "agent", "list"]


class Bill(Struct, kw_only=True):
    """What a session cost. `usd` is unknown unless every request has a price."""

    main_model: str | None
    by_model: dict[str, ModelUse] | None
    notes: set[Note]
    usd: float | None = None
    known_usd: float | None = None  # the part that has a price, if `usd` is unknown
    source: str | None = None
    subagents_usd: float | None = None
    by_day: dict[Day, float] | None = None  # unless all of it falls on the session's first day


class ModelCost(NamedTuple):
    usd: float  # only the part that has a price, unless `is_known`
    sources: frozenset[_CostSource]
    notes: Set[Note]
    is_known: bool


class Estimate(NamedTuple):
    usd: float
    is_exact: bool
    rates_of: str | None = None  # the model whose rates stood in, if any did


_PriceModel = Callable[[str | None, list[Spend]], ModelCost]


def price_session(session: Session, prices: Mapping[str, Price], default_model: str | None, start: datetime) -> Bill:
    """A request without a time of its own is priced at `start`."""
    if session.has_only_output:  # prices would replace the agent's whole cost with a part of it
        prices = {}

    def price(model: str | None, items: list[Spend]) -> ModelCost:
        if "estimated_cost" in session.notes and model and find_listed_model(model):  # the list knows better
            items = [structs.replace(item, cost=None) for item in items]
        return _stated_cost(items) if "unread_tokens" in session.notes else _price_model(model, items, prices, start)

    spend: dict[str | None, list[Spend]] = defaultdict(list)
    for item in session.spend or ():
        spend[item.model or default_model].append(item)
    tokens = {model: sum(item.usage.total for item in items) for model, items in spend.items()}
    costs = {model: price(model, items) for model, items in spend.items()}
    usd = {model: cost.usd if cost.is_known else 0 for model, cost in costs.items()}

    # Most expensive first. Unpriced models come before those, so that they are never cut from the breakdown.
    ranked = sorted(filter(None, spend), key=lambda model: (costs[model].is_known, -usd[model], -tokens[model]))
    by_name: dict[str, list[str]] = defaultdict(list)
    for model in ranked[: size_limits.BREAKDOWN_ENTRIES]:
        by_name[model_name(model)].append(model)
    breakdown = {
        name: ModelUse(
            sum(tokens[each] for each in models) or None, round(sum(usd[each] for each in models), USD_DECIMALS) or None
        )
        for name, models in by_name.items()
    }
    notes = {note for cost in costs.values() for note in cost.notes}
    bill = Bill(main_model=ranked[0] if ranked else default_model, by_model=breakdown or None, notes=notes)

    total_usd = round(sum(cost.usd for cost in costs.values()), USD_DECIMALS)
    if total_usd > size_limits.NUMBER:
        problem = "its cost is above the limit of 1e15; check its token counts, and `prices` in thresholds.yaml"
        raise InputError(f"session {clean_name(session.id)}: {problem}")
    sources = {source for cost in costs.values() for source in cost.sources}
    if not all(cost.is_known for cost in costs.values()):
        bill.main_model = max(ranked, key=lambda model: tokens[model], default=default_model)
        bill.known_usd = total_usd or None
    elif session.has_only_output and "list" in sources:
        bill.known_usd = total_usd
    elif total_usd or (session.zero_is_real and not any(tokens.values())):
        bill.usd = total_usd
        bill.source = "+".join(sorted(sources)) or None
        if session.subagents:
            subagents_usd = sum(usd[model] * _subagent_share(items) for model, items in spend.items())
            bill.subagents_usd = round(subagents_usd, USD_DECIMALS) or None
    bill.by_day = _split_by_day(total_usd, spend, price, start)
    return bill


def price_run(run: Run, prices: Mapping[str, Price]) -> Run:
    """Prices a run that has a model and tokens but no cost, from its totals. Returns any other run unchanged.

    A stored run stays as it is. One with `models` or `counted_by` was priced before, from more than its totals show.
    """
    if run.cost_usd is not None or run.known_cost_usd or run.recorded_at or run.models or run.counted_by:
        return run
    if "unread_tokens" in (run.notes or ()) or not run.model or run.input_tokens is None or run.output_tokens is None:
        return run
    usage = Usage(*(round(getattr(run, kind) or 0) for kind in TOKEN_KINDS))
    tiers = (run.price_tier,) if run.price_tier else ()
    total = Spend(run.model, usage, requests=round(run.model_calls or 0) or None, tiers=tiers)
    session = Session(id=run.id, agent=run.agent, spend=[total])
    bill = price_session(session, prices, None, run.date or datetime.now(UTC))
    notes = sorted({*(run.notes or ()), *bill.notes}) or None
    return structs.replace(
        run,
        cost_usd=bill.usd,
        known_cost_usd=bill.known_usd,
        cost_source=bill.source,
        models=bill.by_model,
        notes=notes,
    )


def _split_by_day(
    total_usd: float, spend: Mapping[str | None, list[Spend]], price: _PriceModel, start: datetime
) -> dict[Day, float] | None:
    """Splits the total among the days of the requests. Spend without a time follows the spend that has one."""
    first_day = start.date()
    timed: dict[tuple[Day, str | None], list[Spend]] = defaultdict(list)
    for model, items in spend.items():
        for item in items:
            if item.time:
                timed[max(item.time.date(), first_day), model].append(item)
    if all(day == first_day for day, _ in timed):
        return None

    usd, tokens = defaultdict[Day, float](float), defaultdict[Day, float](float)
    for (day, model), items in timed.items():
        usd[day] += price(model, items).usd
        tokens[day] += count_tokens(items)
    weights = usd if any(usd.values()) else tokens
    whole = sum(weights.values())
    by_day = {day: round(total_usd * weights[day] / whole, USD_DECIMALS) for day in sorted(weights) if weights[day]}
    return by_day if total_usd and by_day.keys() - {first_day} else None


def _subagent_share(spend: list[Spend]) -> float:
    """Weights the requests by the agent's own costs if all have one, else by their tokens."""
    weights = [item.cost or 0 for item in spend]
    if not all(weights):
        weights = [item.usage.total for item in spend]
    by_subagents = sum(weight * item.subagent_share for weight, item in zip(weights, spend, strict=True))
    return by_subagents / (sum(weights) or 1)


def price_or_estimate(model: str | None, spend: list[Spend], prices: Mapping[str, Price], date: datetime) -> Estimate:
    """An estimate can stop a runaway, but is no run's cost."""
    cost = _price_model(model, spend, prices, date)
    if cost.is_known and "zero_cost" not in cost.notes:
        return Estimate(cost.usd, is_exact=True)
    if model and (price := find_own_price(model, prices)):
        usual = {kind: ratio * price.input for kind, ratio in _USUAL_RATIOS.items() if getattr(price, kind) is None}
        return Estimate(_cost_at_own_price(spend, structs.replace(price, **usual)).usd, False, model)
    similar = find_similar_model(model) if model and not cost.is_known else None
    if similar is None:
        return Estimate(cost.usd, is_exact=False)
    standard = [structs.replace(item, host=None, tiers=()) for item in spend]
    return Estimate(_price_model(similar, standard, {}, date).usd, False, similar)


def highest_cost(run: Run, prices: Mapping[str, Price]) -> float:
    """Returns the run's cost, with any tokens that have no price at the highest listed rates. It may be infinite."""
    known = run.known_part("cost_usd") or 0
    if run.may_hide_spend:
        return math.inf
    if not run.is_unpriced and "zero_cost" not in (run.notes or ()):
        return known
    if not run.total_tokens or "unread_tokens" in (run.notes or ()):
        return math.inf

    tokens = run.total_tokens
    for model, use in (run.models or {run.model or "": ModelUse(round(tokens))}).items():
        own = find_own_price(model, prices)
        if use.cost_usd or (own and own.is_free):
            tokens -= use.total_tokens or 0
    output = tokens if run.output_tokens is None else min(tokens, run.output_tokens)
    prompt_rate, output_rate = highest_rates()
    return known + max(0, (tokens - output) * prompt_rate + output * output_rate) / 1e6


def _price_model(model: str | None, spend: list[Spend], prices: Mapping[str, Price], date: datetime) -> ModelCost:
    price = find_own_price(model, prices) if model else None
    if price and any(item.usage.total or item.usage.web_searches for item in spend):
        return _cost_at_own_price(spend, price)

    stated = _stated_cost(spend)
    if stated.is_known:
        return stated
    if not model:
        return stated._replace(notes={*stated.notes, "no_price"})
    usd, notes = cost_at_list_price(model, _lacking_cost(spend), date)
    return ModelCost(stated.usd + usd, stated.sources | {"list"}, stated.notes | notes, "no_price" not in notes)


def _stated_cost(spend: list[Spend]) -> ModelCost:
    stated = [item.cost for item in spend if item.cost is not None]
    sources: set[_CostSource] = {"agent"} if stated else set()
    # An agent logs 0 for what it cannot price, and a gateway's or a subscription's price is not the list price.
    notes: set[Note] = {"zero_cost"} if any(item.cost == 0 and item.usage.total for item in spend) else set()
    return ModelCost(sum(stated), frozenset(sources), notes, not _lacking_cost(spend))


def _lacking_cost(spend: list[Spend]) -> list[Spend]:
    no_usage = Usage()
    return [item for item in spend if item.cost is None and item.usage != no_usage]


def find_own_price(model: str, prices: Mapping[str, Price]) -> Price | None:
    """Returns the user's price under any spelling of the model's name. An exact name wins over a glob."""
    by_name = {name.lower(): price for name, price in prices.items()}
    canonical = maker_name(model)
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
    if price.cache_write_1h is None:
        price = structs.replace(price, cache_write_1h=2 * price.input)
    usd = cost_of_tokens(usage, price) + usage.web_searches * price.web_search
    notes: set[Note] = set()
    for kind, tokens in split_by_rate(usage).items():
        if tokens and getattr(price, kind) is None and not price.is_free:
            notes.update(("no_price", cast(Note, f"no_{kind}_rate")))
    if any(item.tiers for item in spend):
        notes.add("tier_at_own_price")
    return ModelCost(usd, frozenset({"prices"}), notes, "no_price" not in notes)
