"""Claude Code's totals by model, and the cases in which they cannot be taken as they stand."""

import re
from collections.abc import Mapping

from msgspec import structs

from ci_bench.agents.claude.messages import ClaudeMessages, model_name
from ci_bench.core.session import Note, Spend, Usage, count_tokens, sum_cost, sum_usage
from ci_bench.parsing import values
from ci_bench.parsing.totals import (
    clearly_differ,
    distribute_cost,
    find_unlisted_spend,
    group_by_model,
    is_clearly_more,
    itemize_totals,
    reconcile_cost,
)
from ci_bench.parsing.values import Record, count

# Bedrock's ARN of an inference profile hides the model's name, but Claude Code looks it up.
_CLAUDE_MODEL = re.compile(r"(?i)claude|opus|sonnet|haiku|fable|^arn:")

KnownPrices = Mapping[str | None, bool]  # by model: whether Claude Code says that it knew the price


def parse_model_totals(model_usage: object) -> list[Spend]:
    totals = []
    for model, value in values.record(model_usage).items():
        entry = values.required_record(value)
        usage = Usage(
            input=count(entry.get("inputTokens")),
            output=count(entry.get("outputTokens")),
            cache_read=count(entry.get("cacheReadInputTokens")),
            cache_write=count(entry.get("cacheCreationInputTokens")),
            cache_write_1h=count(entry.get("cacheCreationEphemeral1hInputTokens")),
            web_searches=count(entry.get("webSearchRequests")),
        )
        totals.append(Spend(model_name(model), usage, requests=None, cost=values.amount(entry.get("costUSD"))))
    return totals


def apply_total_cost(spend: list[Spend], total: float | None) -> list[Spend]:
    """The models' costs include side requests, so a total that differs from their sum is a second figure."""
    if spend and total and clearly_differ(sum_cost(spend), total):
        return reconcile_cost(spend, total, may_lack_requests=False)[0]
    return distribute_cost(spend, total)


def parse_known_prices(model_usage: object, *, has_unknown_price: bool = False) -> dict[str | None, bool]:
    """Older versions give no `costBasis`. A transcript may still say that some price was unknown."""
    entries: dict[str | None, Record] = {
        model_name(model): values.required_record(entry) for model, entry in values.record(model_usage).items()
    }
    known = {model: entry["costBasis"] != "unknown" for model, entry in entries.items() if "costBasis" in entry}
    if has_unknown_price and not known and not any(map(_is_other_makers, entries)):
        return dict.fromkeys(entries, False)
    return known


def is_zeroed(totals: list[Spend]) -> bool:
    """A crash can write totals of zero. The earlier totals then still apply."""
    return not any(item.usage.total or item.cost for item in totals)


def combine_totals(
    totals: list[Spend], requests: list[Spend], messages: ClaudeMessages, known_prices: KnownPrices, at_least: Usage
) -> tuple[list[Spend], set[Note]]:
    """Returns the spend of totals that should cover the requests. They also cover side requests, so may be higher."""
    totals = drop_guessed_costs(_rename_rerouted(totals, requests), known_prices)
    omitted = _find_omitted(totals, requests, at_least)
    models = {item.model for item in omitted}
    # Claude Code derives a cost from the same totals, so that is too low as well.
    totals = [structs.replace(item, cost=None) if item.model in models else item for item in totals + omitted]
    notes: set[Note] = {"totals_differ"} if omitted else set()
    if any(item.cost and known_prices.get(item.model) is False for item in totals):
        notes.add("estimated_cost")
    return itemize_totals(messages.add_subagent_shares(totals), requests), notes


def drop_guessed_costs(spend: list[Spend], known_prices: KnownPrices) -> list[Spend]:
    """Claude Code prices any model that it does not know at the rates of one of its own. That fits only a Claude."""
    result = []
    for item in spend:
        if item.cost and _is_other_makers(item.model) and not known_prices.get(item.model):
            # Without tokens to price instead, the guess stays as a figure that nothing confirms.
            item = structs.replace(item, cost=None, other_cost=None if item.usage.total else item.cost)
        result.append(item)
    return result


def _is_other_makers(model: str | None) -> bool:
    return model is not None and not _CLAUDE_MODEL.search(model)


def _rename_rerouted(totals: list[Spend], requests: list[Spend]) -> list[Spend]:
    """A gateway can send requests for Claude to another maker's model. Only the replies then name it."""
    answered = {request.model for request in requests}
    if not answered or not all(map(_is_other_makers, answered)) or answered & {item.model for item in totals}:
        return totals
    model = answered.pop() if len(answered) == 1 else "unknown"
    return [item if _is_other_makers(item.model) else structs.replace(item, model=model) for item in totals]


def _find_omitted(totals: list[Spend], requests: list[Spend], at_least: Usage) -> list[Spend]:
    """Returns the tokens that the totals lack. Some versions leave out the cache, or a background subagent."""
    stated = sum_usage(totals)
    if not stated.total:
        return []
    main, names = find_main_model(totals, at_least), {item.model for item in totals}
    omitted = []
    if is_clearly_more(count_tokens(requests), stated.total):
        has_same_names = any(request.model in names for request in requests)  # on Bedrock, they differ
        by_model = group_by_model(requests) if has_same_names else {main: requests}
        for model, seen in by_model.items():
            omitted += find_unlisted_spend(group_by_model(totals)[model], Spend(model, sum_usage(seen), requests=None))
    rest = at_least - (stated + sum_usage(omitted))
    if is_clearly_more(stated.total + rest.total, stated.total):
        omitted.append(Spend(main, rest, requests=None))
    return omitted


def find_main_model(totals: list[Spend], own: Usage) -> str | None:
    """Returns the most expensive of the models that have the main agent's output. `own` is that agent's usage."""
    return max(totals, key=lambda item: (item.usage.output >= own.output, item.cost or 0, item.usage.total)).model
