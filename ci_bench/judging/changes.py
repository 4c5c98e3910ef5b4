"""A job's lasting changes in cost: when each began, how large it is, and what changed in the set-up."""

import math
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Literal

from ci_bench.judging.cost_trail import CostTrail
from ci_bench.judging.new_setups import new_setups, pricing_of
from ci_bench.judging.setup.differences import differences
from ci_bench.judging.setup.splits import USUAL_RUNS
from ci_bench.judging.setup.step import FEWEST_RUNS, LEAST_STEP
from ci_bench.judging.terms import Terms
from ci_bench.model.period import Period
from ci_bench.model.run import Run
from ci_bench.model.setup import SetupChange, Split
from ci_bench.model.spend import CostChange

_SEARCHED, _LEAD = timedelta(days=180), timedelta(days=30)


def search_from(days: Period) -> datetime:
    """The date from which runs are needed to find the changes of those days.

    For up to 150 days it depends only on the last one, so that `spend` and the page search the same runs.
    """
    return min(days.end - _SEARCHED, days.start - _LEAD)


def changes_in(runs: list[Run], terms: Terms) -> list[CostChange]:
    """`runs` are one job's, oldest first.

    The set-up is steady, so it dates a change best. Steps in the cost are looked for between those dates.
    """
    trail = CostTrail(runs, terms.rules.baseline.min_runs)
    setups, count = _setups(trail, terms), len(trail.runs)
    steps = [step for start, end in pairwise([0, *setups, count]) for step in trail.steps_between(start, end)]
    starts = sorted([*setups, *steps])
    changes = [
        _change(trail, previous, start, end, setups.get(start, []))
        for previous, start, end in zip([0, *starts], starts, [*starts[1:], count], strict=False)
    ]
    changes = [change for change in changes if _is_large(change.ratio)]
    for change, following in pairwise(changes):
        if not change.is_a_return and not _is_large(change.ratio * following.ratio):
            change.ended_at, following.is_a_return = following.date, True
    return changes


def _is_large(ratio: float) -> bool:
    return max(ratio, 1 / ratio) >= LEAST_STEP


def _setups(trail: CostTrail, terms: Terms) -> dict[int, list[SetupChange]]:
    """The set-up check's findings for each new set-up, by the index of its first run."""
    runs, independent, found = trail.runs, trail.independent, {}
    for position, findings in new_setups([runs[index] for index in independent], terms).items():
        old, start = independent[position - 1], independent[position]
        while start - 1 > old and pricing_of(runs[start - 1]) == pricing_of(runs[start]) != pricing_of(runs[old]):
            start -= 1  # an earlier push already had the new model
        found[start] = findings
    return found


def _change(trail: CostTrail, previous: int, start: int, end: int, findings: list[SetupChange]) -> CostChange:
    usual_usd, usd = trail.usual_usd(previous, start), trail.usual_usd(start, end)
    costs_show_it = not findings or trail.shows_a_step(previous, start, end)
    return CostChange(
        date=trail.dates[start],
        ratio=usd / usual_usd if costs_show_it else math.prod(each.ratio or 1 for each in findings),
        usual_usd=usual_usd if costs_show_it else None,
        usd=usd,
        findings=findings,
        differences=differences(trail.runs[min(start + FEWEST_RUNS, end) - 1], _around(start, trail.runs, previous)),
        failures=_failures(trail.runs[previous:start], trail.runs[start:end]),
    )


def _failures(before: list[Run], since: list[Run]) -> Literal["began", "ended"] | None:
    failed, fails = (2 * sum(run.broke_off for run in runs) > len(runs) for runs in (before, since))
    if failed == fails:
        return None
    return "began" if fails else "ended"


def _around(start: int, runs: list[Run], previous: int) -> Split:
    """Noise can put a step a run or two away from its cause, so the nearest runs are left out."""
    end_of_before = max(start - FEWEST_RUNS + 1, previous + 1)
    return Split(runs[max(previous, end_of_before - USUAL_RUNS) : end_of_before], [])
