"""How figures are named and written."""

import math

_TITLES = {
    "cost_usd": "Cost",
    "tool_calls": "Tool count",
    "duration_ms": "Duration",
    "subagent_cost_usd": "Subagent cost",
}


def title(metric: str) -> str:
    return _TITLES.get(metric) or metric.replace("_", " ").capitalize()


def noun(metric: str) -> str:
    return title(metric).lower()


def dollars(value: float) -> str:
    return f"{'−' if round(value, 4) < 0 else ''}${abs(value):,.4f}"


def figure(metric: str, value: float | None, unknown: str = "—") -> str:
    if value is None:
        return unknown
    if metric.endswith("_usd"):
        return dollars(value) if value >= 0.00005 or not value else "<$0.0001"
    if metric == "complexity":
        return f"{value:.2f}"
    if metric == "replay_overhead":
        return f"{value:.1f}%"
    return f"{value / 1000:,.1f} s" if metric == "duration_ms" else f"{value:,.0f}"


def percentile(share: float | None) -> str:
    """p100 is kept for a value that no baseline run exceeds."""
    if share is None:
        return "—"
    return f"p{100 if share == 100 else min(99, math.floor(share + 0.5))}"


def change(ratio: float) -> str:
    return f"{ratio - 1:+,.0%}"


def counted(number: float, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
