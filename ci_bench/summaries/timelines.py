"""Each series over the report's window, with the limit that applied to each of its runs."""

from collections.abc import Callable

import numpy as np
from msgspec import Struct

from ci_bench.judging import ranks
from ci_bench.judging.replay import Step, replay
from ci_bench.judging.terms import Terms
from ci_bench.model.run import Run, by_series, recorded
from ci_bench.model.series import DEFAULT_SERIES
from ci_bench.progress import Progress, silent
from ci_bench.summaries.snapshot import Window, median, total_cost


class Timeline(Struct, kw_only=True):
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


def timelines(
    runs: list[Run], terms_of: Callable[[str | None], Terms], window: Window, progress: Progress = silent
) -> list[Timeline]:
    """Costliest first. Runs before the window count only as the baseline of those in it."""
    found = []
    for (series, repository), group in by_series(runs, DEFAULT_SERIES).items():
        shown = list(filter(window.includes, group))
        if not shown:
            continue
        terms = terms_of(series)
        rules = terms.rules
        replayed = group[-(len(shown) + 2 * rules.baseline.last) :]
        steps = progress(replay(replayed, terms, only_limits=True), len(replayed), "Replaying")
        costs = recorded((run for run in shown if not run.broke_off), "cost_usd")
        timeline = Timeline(
            series=series or DEFAULT_SERIES,
            repository=repository,
            method=rules.method,
            steps=[step for step in steps if window.includes(step.run)],
            total_cost_usd=total_cost(shown),
            median_cost_usd=median(costs),
            trend=_trend(costs),
            drifted=ranks.shift(np.log(costs)) is not None,
        )
        found.append(timeline)
    return sorted(found, key=lambda timeline: (-(timeline.total_cost_usd or 0), timeline.series, timeline.repository))


def _trend(costs: list[float]) -> float | None:
    recent, earlier = median(costs[-ranks.RECENT :]), median(costs[: -ranks.RECENT])
    if recent and earlier and len(costs) >= 1.5 * ranks.RECENT:
        return recent / earlier
    return None
