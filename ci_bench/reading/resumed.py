"""Reduces the run of a resumed session to its new spend."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Any

from msgspec import structs

from ci_bench.config.thresholds import Price
from ci_bench.core.run import CONTINUED, TOKEN_KINDS, ModelUse, Run
from ci_bench.history.store import History, Query
from ci_bench.parsing.totals import subtract
from ci_bench.reading.pricing import USD_DECIMALS, price_run

_COST_FIELDS = ("cost_usd", "known_cost_usd")
_COUNT_FIELDS = ("model_calls", "tool_calls", "subagents", "duration_ms")
_WASTE_FIELDS = ("repeated_call", "same_result", "failing_tool", "largest_output")


def subtract_earlier_run(whole: Run, earlier: Run, resumed_at: datetime) -> Run | None:
    """Returns what a resumed session has spent since `earlier`, or None if it has spent nothing.

    Both runs are measured from the same files: `earlier` from the part that existed before the resume.
    """
    metric = "total_tokens" if whole.total_tokens else "cost_usd"
    if (whole.value(metric) or 0) <= (earlier.value(metric) or 0):
        return None
    counts = {name: _growth(whole.value(name), earlier.value(name)) for name in _COUNT_FIELDS}
    tools = {name: calls - (earlier.tools or {}).get(name, 0) for name, calls in (whole.tools or {}).items()}
    tools = {name: calls for name, calls in tools.items() if calls > 0}
    fields: dict[str, Any] = counts | {
        "started_at": resumed_at,
        "earlier_tokens": int(earlier.total_tokens or 0) or None,
        "cost_by_day": _days_since(whole, earlier, resumed_at),
        "tools": tools,
        "distinct_tools": len(tools),
        "depth": whole.depth if counts["subagents"] else 0,
        **dict.fromkeys(("complexity", "first_prompt_tokens", "replay_overhead")),
        **{name: None for name in _WASTE_FIELDS if getattr(whole, name) == getattr(earlier, name)},
    }
    return structs.replace(add_spend(whole, earlier, -1), **fields).with_note(CONTINUED)


def subtract_stored_runs(run: Run, history: History, prices: Mapping[str, Price]) -> Run:
    """Reduces a running total, as `codex exec` reports, to what is new since the session's stored runs."""
    if run.earlier_tokens != 0 or not run.is_agent_session or not run.total_tokens or not history.has_places:
        return run
    rest = run
    for stored in sorted(history.read(Query(id=run.id)), key=lambda stored: stored.earlier_tokens or 0):
        has_same_start = run.started_at is not None and stored.started_at == run.started_at
        follows_a_gap = (stored.earlier_tokens or 0) > run.total_tokens - (rest.total_tokens or 0)
        if has_same_start or follows_a_gap or not holds_spend_of(rest, stored):
            break
        rest = add_spend(rest, stored, -1)
    if rest is run:
        return run
    if run.cost_source != "agent":  # the stored runs may have had other prices, or none
        priced = price_run(structs.replace(rest, cost_usd=None, models=None, recorded_at=None), prices)
        rest = structs.replace(priced, recorded_at=run.recorded_at) if priced.cost_usd else rest
    earlier_tokens = int(run.total_tokens - (rest.total_tokens or 0))
    return structs.replace(rest, earlier_tokens=earlier_tokens).with_note(CONTINUED)


def holds_spend_of(total: Run, part: Run) -> bool:
    """Whether `part` can be an earlier state of the running total."""
    if total.total_tokens and part.total_tokens:
        has_each_kind = all((part.value(kind) or 0) <= (total.value(kind) or 0) for kind in TOKEN_KINDS)
        return has_each_kind and part.total_tokens < total.total_tokens
    return (part.known_part("cost_usd") or 0) < (total.cost_usd or 0)


def add_spend(run: Run, other: Run, sign: int) -> Run:
    """Adds or subtracts the other run's tokens and cost. What is unknown of `run` stays unknown."""

    def add(ours: Any, theirs: Any) -> Any:
        return None if ours is None else max(0, round(ours + sign * (theirs or 0), USD_DECIMALS))

    tokens = {name: add(getattr(run, name), getattr(other, name)) for name in (*TOKEN_KINDS, "total_tokens")}
    costs = {name: add(getattr(run, name), other.known_part("cost_usd")) or None for name in _COST_FIELDS}
    costs["subagent_cost_usd"] = add(run.subagent_cost_usd, other.subagent_cost_usd) or None
    models = {}
    for name, use in (run.models or {}).items():
        theirs = (other.models or {}).get(name, ModelUse())
        use = ModelUse(add(use.total_tokens, theirs.total_tokens) or None, add(use.cost_usd, theirs.cost_usd) or None)
        if use != ModelUse():
            models[name] = use
    return structs.replace(run, models=models or None, **tokens, **costs)


def _days_since(whole: Run, earlier: Run, resumed_at: datetime) -> dict[date, float] | None:
    before = earlier.cost_by_day or {(earlier.date or resumed_at).date(): earlier.known_part("cost_usd") or 0}
    growth = {day: _growth(usd, before.get(day, 0)) for day, usd in (whole.cost_by_day or {}).items()}
    days = {day: usd for day, usd in growth.items() if usd and day >= resumed_at.date()}
    return days if days.keys() - {resumed_at.date()} else None


def _growth(whole: Any, earlier: Any) -> Any:
    difference = subtract(whole, earlier)
    return None if difference is None else round(difference, USD_DECIMALS)
