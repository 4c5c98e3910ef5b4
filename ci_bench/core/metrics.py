"""The table of metrics, which the thresholds, judging, CSV columns and every output are built from."""

from typing import Literal, NamedTuple

Unit = Literal["usd", "tokens", "calls", "count", "ms", "points", "percent"]

# How the method `log` transforms a metric's values before it compares them:
#   amount  ln(x). A zero means that the figure was not recorded.
#   count   ln(1 + x), since zero is a real count.
#   share   the logarithm of the odds, since a share cannot pass 100%.
Scale = Literal["amount", "count", "share"]

# Which moves from the baseline are reported. A rise always is. A fall can mean that the agent did nothing.
# `classic` is two-sided by its definition, so a metric can have its falls reported by that method only.
Direction = Literal["rise", "rise, or a classic fall", "rise or fall"]


class Metric(NamedTuple):
    title: str
    unit: Unit
    scale: Scale
    direction: Direction = "rise or fall"
    gated: bool = False  # it is judged even if the thresholds do not name it
    min_increase: float | None = None  # the default under `log`

    @property
    def grows_with_work(self) -> bool:
        """Whether twice the work takes about twice as much of it."""
        return self.unit in ("usd", "tokens", "calls", "ms")

    @property
    def is_whole(self) -> bool:
        return self.unit in ("tokens", "calls", "count", "ms")


# By the name of the Run's field, in the order of a report's rows.
METRICS = {
    "cost_usd": Metric("Cost", "usd", "amount", gated=True, min_increase=0.01),
    "total_tokens": Metric("Total tokens", "tokens", "amount", gated=True, min_increase=10_000),
    "tool_calls": Metric("Tool count", "calls", "count", gated=True, min_increase=5),
    "complexity": Metric("Complexity", "points", "count", "rise, or a classic fall", gated=True, min_increase=10),
    "input_tokens": Metric("Input tokens", "tokens", "amount"),
    "output_tokens": Metric("Output tokens", "tokens", "amount"),
    "cache_read_tokens": Metric("Cache read tokens", "tokens", "amount"),
    "cache_write_tokens": Metric("Cache write tokens", "tokens", "amount"),
    "model_calls": Metric("Model calls", "calls", "count"),
    "duration_ms": Metric("Duration", "ms", "count"),
    "distinct_tools": Metric("Distinct tools", "count", "count"),
    "subagents": Metric("Subagents", "count", "count"),
    "depth": Metric("Depth", "count", "count"),
    "replay_overhead": Metric("Replay overhead", "percent", "share"),
    "subagent_cost_usd": Metric("Subagent cost", "usd", "amount"),
}
