"""Each series over the report's window, with the limit that applied to each of its runs."""

import numpy as np
from msgspec import Struct

from ci_bench.analysis import ranks
from ci_bench.judging.replay import Step, replay
from ci_bench.progress import Progress, silent
from ci_bench.run import DEFAULT_SERIES, Run, by_series, recorded
from ci_bench.snapshot import Rule, median, total_cost
from ci_bench.thresholds import Thresholds


class Timeline(Struct):
    series: str
    repository: str
    method: str
    steps: list[Step]
    total_cost_usd: float | None
    median_cost_usd: float | None
    trend: float | None  # the median cost of the latest runs over that of the runs before
    drifted: bool  # the trend is more than chance

    @property
    def outliers(self) -> list[Step]:
        return [step for step in self.steps if step.over_limit]


def timelines(runs: list[Run], thresholds: Thresholds, rule: Rule, progress: Progress = silent) -> list[Timeline]:
    """Costliest first. Runs before the window count only as the baseline of those in it."""
    found = []
    for (series, scope), group in by_series(runs, DEFAULT_SERIES).items():
        if not (shown := list(filter(rule.in_window, group))):
            continue
        rules = thresholds.rules(series)
        replayed = group[-(len(shown) + 2 * rules.baseline.last) :]
        steps = [
            step for step in progress(replay(replayed, rules), len(replayed), "Replaying") if rule.in_window(step.run)
        ]
        costs = recorded((run for run in shown if not run.broke_off), "cost_usd")
        drifted = ranks.shift(np.log(costs)) is not None
        found.append(
            Timeline(
                series or DEFAULT_SERIES,
                scope,
                rules.method,
                steps,
                total_cost(shown),
                median(costs),
                _trend(costs),
                drifted,
            )
        )
    return sorted(found, key=lambda timeline: (-(timeline.total_cost_usd or 0), timeline.series, timeline.repository))


def _trend(costs: list[float]) -> float | None:
    recent, earlier = median(costs[-ranks.RECENT :]), median(costs[: -ranks.RECENT])
    return recent / earlier if recent and earlier and len(costs) >= 1.5 * ranks.RECENT else None
