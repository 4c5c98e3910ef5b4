"""Drift: whether a series' recent runs have moved against its earlier ones."""

from statistics import median

from ci_bench.config.thresholds import Rules
from ci_bench.judging import ranks
from ci_bench.judging.scales import positions
from ci_bench.model.metrics import METRICS
from ci_bench.model.result import Drift
from ci_bench.model.run import Run


def find_drift(baseline: list[Run], values_by_metric: dict[str, list[float]], rules: Rules) -> list[Drift]:
    """Only the baseline counts, so the judged run is never the cause."""
    found = []
    for name, rule in rules.metrics.items():
        metric, values = METRICS[name], values_by_metric[name]
        shift = ranks.shift(positions(values, metric.scale)) if rule.is_scored else None
        if shift is None or (shift.ratio < 1 and metric.direction == "rise"):
            continue
        earlier, recent = values[: -shift.length], values[-shift.length :]
        if abs(median(recent) - median(earlier)) <= (rule.min_increase or 0):
            continue
        first_shifted = [run for run in baseline if run.value(name) is not None][-shift.length]
        found.append(Drift(name, shift.ratio, shift.z, shift.length, first_shifted.date))
    return found
