"""What a session cost, in all and by model."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from ci_bench import size_limits
from ci_bench.config.thresholds import Price
from ci_bench.measuring.prices import Cost, cost_of
from ci_bench.model.run import ModelUse
from ci_bench.model.session import Note, Session, Spend
from ci_bench.text.escape import clean_name

USD_DECIMALS = 10


class Bill(Struct, kw_only=True):
    """The dollars are unknown unless every model has a price."""

    main_model: str | None
    by_model: dict[str, ModelUse] | None
    notes: set[Note]
    usd: float | None = None
    known_usd: float | None = None  # the part that has a price, where the whole has none
    source: str | None = None
    subagents_usd: float | None = None


class _Line(NamedTuple):
    """One model's line of the bill."""

    model: str | None
    spend: list[Spend]
    tokens: int
    cost: Cost | None

    @property
    def usd(self) -> float:
        return self.cost.usd if self.cost else 0


def bill_of(session: Session, prices: Mapping[str, Price], default_model: str | None, date: datetime) -> Bill:
    if session.has_only_output:  # prices would replace the agent's whole cost with a part of it
        prices = {}
    by_model: dict[str | None, list[Spend]] = defaultdict(list)
    for item in session.spend or ():
        by_model[item.model or default_model].append(item)
    lines = [
        _Line(model, spend, sum(item.usage.total for item in spend), cost_of(model, spend, prices, date))
        for model, spend in by_model.items()
    ]
    costs = [line.cost for line in lines if line.cost]
    is_all_priced = len(costs) == len(lines)

    # Dearest first. Unpriced models come before those, so that they are never cut from the breakdown.
    ranked = sorted(lines, key=lambda line: (line.cost is not None, -line.usd, -line.tokens))
    named = [line for line in ranked if line.model]
    bill = Bill(
        main_model=_main_model(named, is_all_priced) or default_model,
        by_model=_breakdown(named) or None,
        notes={doubt for cost in costs for doubt in cost.doubts},
    )
    total_usd = sum(cost.usd for cost in costs)
    if not is_all_priced:
        bill.notes.add("no_price")
        reported_usd = sum(item.cost or 0 for line in lines if line.cost is None for item in line.spend)
        bill.known_usd = round(total_usd + reported_usd, USD_DECIMALS) or None
    elif session.has_only_output and any("list" in cost.sources for cost in costs):
        bill.known_usd = round(total_usd, USD_DECIMALS)
    elif total_usd or (session.zero_is_real and not any(line.tokens for line in lines)):
        bill.usd = round(total_usd, USD_DECIMALS)
        bill.source = "+".join(sorted({source for cost in costs for source in cost.sources})) or None
        if session.subagents:
            by_subagents = sum(line.usd * _subagent_share(line.spend) for line in lines)
            bill.subagents_usd = round(by_subagents, USD_DECIMALS) or None
    return bill


def _main_model(ranked: list[_Line], is_all_priced: bool) -> str | None:
    """The dearest model; or the one with most tokens, if not all costs are known."""
    if not ranked:
        return None
    if is_all_priced:
        return ranked[0].model
    return max(ranked, key=lambda line: line.tokens).model


def _breakdown(ranked: list[_Line]) -> dict[str, ModelUse]:
    return {
        clean_name(line.model or ""): ModelUse(line.tokens or None, round(line.usd, USD_DECIMALS) or None)
        for line in ranked[: size_limits.BREAKDOWN_ENTRIES]
    }


def _subagent_share(spend: list[Spend]) -> float:
    """The requests weigh by the agent's own costs if all have one, else by their tokens."""
    weights = [item.cost or 0 for item in spend]
    if not all(weights):
        weights = [item.usage.total for item in spend]
    by_subagents = sum(weight * item.subagent_share for weight, item in zip(weights, spend, strict=True))
    return by_subagents / (sum(weights) or 1)
