"""What a session has spent since an earlier point, so that a resumed one is not paid for twice."""

from datetime import datetime
from typing import Any

from msgspec import structs

from ci_bench.measuring.bill import USD_DECIMALS
from ci_bench.model.run import CONTINUED, TOKEN_KINDS, ModelUse, Run

_COUNTS = (*TOKEN_KINDS, "total_tokens", "model_calls", "tool_calls", "subagents", "duration_ms")
_SIGNALS = ("repeated_call", "same_result", "failing_tool", "largest_output")


def run_since(whole: Run, earlier: Run, resumed_at: datetime) -> Run | None:
    """Both are measured from the same files, `earlier` from their beginnings. None if nothing has been spent since."""
    if (whole.total_tokens or 0) <= (earlier.total_tokens or 0):
        return None
    counts = {name: _less(whole.value(name), earlier.value(name)) for name in _COUNTS}
    cost = _less(whole.known_part("cost_usd"), earlier.known_part("cost_usd")) or None
    tools = {name: calls - (earlier.tools or {}).get(name, 0) for name, calls in (whole.tools or {}).items()}
    tools = {name: calls for name, calls in tools.items() if calls > 0}
    fields: dict[str, Any] = counts | {
        "started_at": resumed_at,
        "cost_usd": cost if whole.cost_usd else None,
        "known_cost_usd": None if whole.cost_usd else cost,
        "subagent_cost_usd": _less(whole.subagent_cost_usd, earlier.subagent_cost_usd) or None,
        "models": _models_since(whole, earlier),
        "tools": tools,
        "distinct_tools": len(tools),
        "depth": whole.depth if counts["subagents"] else 0,
        **dict.fromkeys(("complexity", "first_prompt_tokens", "replay_overhead")),
        **{name: None for name in _SIGNALS if getattr(whole, name) == getattr(earlier, name)},
    }
    return structs.replace(whole, **fields).with_note(CONTINUED)


def _less(whole: Any, earlier: Any) -> Any:
    return None if whole is None else round(max(0, whole - (earlier or 0)), USD_DECIMALS)


def _models_since(whole: Run, earlier: Run) -> dict[str, ModelUse] | None:
    models = {}
    for name, use in (whole.models or {}).items():
        before = (earlier.models or {}).get(name, ModelUse())
        tokens = _less(use.total_tokens, before.total_tokens)
        if tokens:
            models[name] = ModelUse(tokens, _less(use.cost_usd, before.cost_usd) or None)
    return models or None
