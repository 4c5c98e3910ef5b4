"""Reduces the run of a resumed session to its new spend."""

from datetime import datetime
from typing import Any

from msgspec import structs

from ci_bench.core.run import CONTINUED, TOKEN_KINDS, ModelUse, Run
from ci_bench.parsing.totals import subtract
from ci_bench.reading.pricing import USD_DECIMALS

_COUNT_FIELDS = (*TOKEN_KINDS, "total_tokens", "model_calls", "tool_calls", "subagents", "duration_ms")
_WASTE_FIELDS = ("repeated_call", "same_result", "failing_tool", "largest_output")


def subtract_earlier_run(whole: Run, earlier: Run, resumed_at: datetime) -> Run | None:
    """Returns what a resumed session has spent since `earlier`, or None if it has spent nothing.

    Both runs are measured from the same files: `earlier` from the part that existed before the resume.
    """
    if (whole.total_tokens or 0) <= (earlier.total_tokens or 0):
        return None
    counts = {name: _growth(whole.value(name), earlier.value(name)) for name in _COUNT_FIELDS}
    cost = _growth(whole.known_part("cost_usd"), earlier.known_part("cost_usd")) or None
    tools = {name: calls - (earlier.tools or {}).get(name, 0) for name, calls in (whole.tools or {}).items()}
    tools = {name: calls for name, calls in tools.items() if calls > 0}
    fields: dict[str, Any] = counts | {
        "started_at": resumed_at,
        "cost_usd": cost if whole.cost_usd else None,
        "known_cost_usd": None if whole.cost_usd else cost,
        "subagent_cost_usd": _growth(whole.subagent_cost_usd, earlier.subagent_cost_usd) or None,
        "models": _models_since(whole, earlier),
        "tools": tools,
        "distinct_tools": len(tools),
        "depth": whole.depth if counts["subagents"] else 0,
        **dict.fromkeys(("complexity", "first_prompt_tokens", "replay_overhead")),
        **{name: None for name in _WASTE_FIELDS if getattr(whole, name) == getattr(earlier, name)},
    }
    return structs.replace(whole, **fields).with_note(CONTINUED)


def _growth(whole: Any, earlier: Any) -> Any:
    difference = subtract(whole, earlier)
    return None if difference is None else round(difference, USD_DECIMALS)


def _models_since(whole: Run, earlier: Run) -> dict[str, ModelUse] | None:
    models = {}
    for name, use in (whole.models or {}).items():
        before = (earlier.models or {}).get(name, ModelUse())
        tokens = _growth(use.total_tokens, before.total_tokens)
        if tokens:
            models[name] = ModelUse(tokens, _growth(use.cost_usd, before.cost_usd) or None)
    return models or None
