"""Each job over the report's window: its runs, its outliers, and the lasting changes in its cost."""

import math
from collections.abc import Callable
from itertools import dropwhile

import numpy as np
from msgspec import Struct

from ci_bench.judging.changes import changes_in, search_from
from ci_bench.judging.outliers import Judged, columns_of, judge_doubtful
from ci_bench.judging.scales import Values
from ci_bench.judging.scores import Sample
from ci_bench.judging.terms import Terms
from ci_bench.model.period import Period
from ci_bench.model.run import Run, by_series
from ci_bench.model.series import DEFAULT_SERIES
from ci_bench.model.spend import CostChange
from ci_bench.model.sums import Job
from ci_bench.progress import Progress, silent
from ci_bench.summaries.snapshot import Window

# For its line on a chart, the limit is worked out at some ordinary runs too: so many in all, and for one job.
_LIMITS_IN_ALL, _FEWEST_LIMITS, _MOST_LIMITS = 1000, 6, 150


class Timeline(Struct, kw_only=True):
    job: Job
    runs: list[Run]  # those in the window, oldest first
    values: dict[str, Values]  # the cost and each judged metric, for each run. NaN where it is unknown
    judged: list[Judged]  # by position in `runs`. Every outlier is among them
    changes: list[CostChange]
    unpriced_runs: int
    total_usd: float | None  # with what is known of the unpriced runs, as in `spend`
    median_usd: float | None
    p90_usd: float | None

    @property
    def outliers(self) -> list[Judged]:
        return [each for each in self.judged if each.over_limit]


def timelines(
    runs: list[Run], terms_of: Callable[[str | None], Terms], window: Window, progress: Progress = silent
) -> list[Timeline]:
    """Costliest first. Runs before the window count only as the baseline of those in it."""
    jobs = by_series(runs, DEFAULT_SERIES)
    limits = min(max(_LIMITS_IN_ALL // (len(jobs) or 1), _FEWEST_LIMITS), _MOST_LIMITS)
    found = []
    for (series, repository), own_runs in progress(jobs.items(), len(jobs), "Judging jobs"):
        timeline = _timeline(Job(repository, series or DEFAULT_SERIES), own_runs, terms_of(series), window, limits)
        if timeline:
            found.append(timeline)
    return sorted(found, key=lambda timeline: (-(timeline.total_usd or 0), timeline.job))


def _timeline(job: Job, runs: list[Run], terms: Terms, window: Window, limits: int) -> Timeline | None:
    is_shown = list(map(window.includes, runs))
    if True not in is_shown:
        return None
    first = max(0, is_shown.index(True) - 2 * terms.rules.baseline.last)
    replayed, positions = runs[first:], np.flatnonzero(is_shown[first:]).tolist()
    shown = [replayed[position] for position in positions]
    shown_at = dict(zip(positions, range(len(shown)), strict=True))
    evenly_spaced = [*positions[:: math.ceil(len(positions) / limits)], positions[-1]]
    columns = columns_of(replayed, dict.fromkeys(("cost_usd", *terms.rules.metrics)))
    judged = judge_doubtful(replayed, columns, terms, also=evenly_spaced)

    values = {name: column[positions] for name, column in columns.items()}
    is_unpriced = np.isnan(values["cost_usd"])
    costs = values["cost_usd"][~is_unpriced].tolist()
    known_parts = [shown[position].known_part("cost_usd") or 0 for position in np.flatnonzero(is_unpriced)]
    sample = Sample(costs) if costs else None
    return Timeline(
        job=job,
        runs=shown,
        values=values,
        judged=[Judged(shown_at[each.position], each.metrics) for each in judged if each.position in shown_at],
        changes=_changes(runs, terms, window.period),
        unpriced_runs=sum(shown[position].is_unpriced for position in np.flatnonzero(is_unpriced)),
        total_usd=math.fsum(costs + known_parts) or None,
        median_usd=sample.median if sample else None,
        p90_usd=sample.p90 if sample else None,
    )


def _changes(runs: list[Run], terms: Terms, days: Period) -> list[CostChange]:
    since = search_from(days)
    searched = list(dropwhile(lambda run: run.date is None or run.date < since, runs))
    return [change for change in changes_in(searched, terms) if change.date.date() in days]
