"""Claude Code's totals by model."""

import sys

from ci_bench.model.session import Note, Spend, Usage
from ci_bench.readers import values
from ci_bench.readers.reconciling import is_clearly_more, tokens_of
from ci_bench.readers.values import count

SYNTHETIC = "<synthetic>"  # the model of a message that Claude Code wrote itself


def model_name(model: object) -> str | None:
    """Without the `[1m]` that only totals carry."""
    if not isinstance(model, str) or model in ("", SYNTHETIC):
        return None
    return sys.intern(model.partition("[")[0])  # every request keeps it


def model_totals(model_usage: object) -> list[Spend]:
    totals = []
    for model, entry in values.record(model_usage).items():
        used = values.required_record(entry)
        usage = Usage(
            input=count(used.get("inputTokens")),
            output=count(used.get("outputTokens")),
            cache_read=count(used.get("cacheReadInputTokens")),
            cache_write=count(used.get("cacheCreationInputTokens")),
            cache_write_1h=count(used.get("cacheCreationEphemeral1hInputTokens")),
            web_searches=count(used.get("webSearchRequests")),
        )
        totals.append(Spend(model_name(model), usage, requests=None, cost=values.amount(used.get("costUSD"))))
    return totals


def has_a_guessed_price(model_usage: object) -> bool:
    entries = values.record(model_usage).values()
    return any(values.required_record(entry).get("costBasis") == "unknown" for entry in entries)


def is_zeroed(totals: list[Spend]) -> bool:
    """A crash can write totals of nothing. The earlier ones then stand."""
    return not any(item.usage.total or item.cost for item in totals)


def gap_in(totals: list[Spend], requests: list[Spend]) -> set[Note]:
    """Totals also cover side requests, so only totals below the requests are a gap."""
    return {"totals_too_low"} if is_clearly_more(tokens_of(requests), tokens_of(totals)) else set()
