"""Judges two sets of runs against each other, by the rule in docs/compare.md. This reads no clock and no files."""

import math
from collections.abc import Callable, Sequence
from datetime import date
from statistics import fmean
from typing import Generic, Literal, TypeVar

from msgspec import Struct, structs

from ci_bench.check.estimator import (
    RatioEstimate,
    SuccessEstimate,
    estimate_ratio,
    estimate_success,
    group_by,
    known_value,
    shared_tasks,
)
from ci_bench.check.pace import RecentMonth
from ci_bench.check.setup.comparison import list_names
from ci_bench.check.setup.repricing import used_models
from ci_bench.config.thresholds import SetupRule
from ci_bench.core.figures import format_change_range, format_more_or_less
from ci_bench.core.run import Run
from ci_bench.core.text import counted

T = TypeVar("T")
Status = Literal["pass", "warn", "fail"]
CostResult = Literal["unknown", "over the limit", "rose", "inconclusive", "rose slightly", "fell", "no clear change"]
SuccessResult = Literal["unknown", "fell", "inconclusive", "no clear fall"]

TRIAL_INCOMPLETE = "trial_incomplete"  # a code in the notes of its runs, so that a later comparison knows
INCOMPLETE_CLAUSE = "; the trial is incomplete"  # at the end of its verdict

_MAX_UNCERTAIN_SHARE = 0.25  # of a side's runs may have an unknown or partial cost, in a comparison that passes
_MAX_MORE_TASKS = 1000


class Sides(Struct, Generic[T], frozen=True):
    before: T
    after: T


class CostComparison(Struct, kw_only=True):
    result: CostResult
    before: float | None = None  # the mean of a run
    after: float | None = None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    reaches_limit: bool = False  # the interval's top is at least `setup.fail_ratio`


class SuccessComparison(SuccessEstimate, frozen=True, kw_only=True):
    result: SuccessResult


class TaskSide(Struct):
    runs: int
    passed: int
    cost_usd: float | None  # the mean of the runs that have a cost


class TaskResult(Struct):
    task: str
    before: TaskSide
    after: TaskSide


class Comparison(Struct, kw_only=True):
    """The JSON output, field for field."""

    schema: int = 1
    status: Status
    verdict: str
    accepted: bool  # it would fail without the label
    paired: bool
    runs: Sides[int]
    models: Sides[list[str]]
    cost: CostComparison
    success: SuccessComparison
    cost_per_success: Sides[float | None]
    monthly_usd: float | None = None  # what the change adds to a month
    monthly_usd_low: float | None = None
    monthly_usd_high: float | None = None
    pace_until: date | None = None  # the last of the 30 days that give the pace
    more_tasks: int | None = None  # that would settle an inconclusive cost; None if no likely number would
    tasks: list[TaskResult]
    notes: list[str]


def compare(
    before: Sequence[Run],
    after: Sequence[Run],
    rule: SetupRule,
    *,
    month: RecentMonth | None = None,
    is_accepted: bool = False,
    notes: Sequence[str] = (),
    is_in_month: bool = False,
) -> Comparison:
    """`month` gives the job's pace. `is_in_month` means that the runs in `after` are part of that month already."""
    tasks, runs = shared_tasks(before, after), Sides(len(before), len(after))
    notes = [*notes, *_notes_on_pairing(before, after, tasks)]
    if tasks:
        before, after = ([run for run in side if run.task in tasks] for side in (before, after))
    estimate = estimate_ratio(before, after)
    if estimate:
        cost = _judge_cost(estimate, rule, is_uncertain=_has_uncertain_cost(before) or _has_uncertain_cost(after))
    else:
        cost = CostComparison(result="unknown", before=_mean_cost(before), after=_mean_cost(after))
    success = _judge_success(estimate_success(before, after))

    has_failed = cost.result == "over the limit" or success.result == "fell"
    needs_attention = cost.result in ("unknown", "rose", "inconclusive") or success.result == "inconclusive"
    is_incomplete = any(TRIAL_INCOMPLETE in (run.notes or ()) for run in (*before, *after))
    accepted = has_failed and is_accepted
    status: Status = "pass"
    if has_failed and not accepted:
        status = "fail"
    elif accepted or needs_attention or is_incomplete:
        status = "warn"
    verdict = _verdict(cost, success, accepted=accepted)
    comparison = Comparison(
        status=status,
        verdict=f"{verdict}{INCOMPLETE_CLAUSE}" if is_incomplete else verdict,
        accepted=accepted,
        paired=bool(tasks),
        runs=runs,
        models=Sides(used_models(before), used_models(after)),
        cost=cost,
        success=success,
        cost_per_success=Sides(_per_success(cost.before, success.before), _per_success(cost.after, success.after)),
        more_tasks=_count_more_tasks(estimate, cost, rule) if estimate else None,
        tasks=_task_results(before, after) if tasks else [],
        notes=notes + _notes_on_runs(before, after) + _notes_on_success(before, after, success),
    )
    if month is None or month.usd is None or cost.ratio is None:
        return comparison
    already_changed = after if is_in_month else ()
    usd, low, high = (month.extra_usd(ratio, already_changed) for ratio in (cost.ratio, cost.low, cost.high))
    return structs.replace(
        comparison, monthly_usd=usd, monthly_usd_low=low, monthly_usd_high=high, pace_until=month.days.last_day
    )


def _has_uncertain_cost(side: Sequence[Run]) -> bool:
    uncertain = sum(run.is_unpriced or run.may_hide_spend or run.stopped_by is not None for run in side)
    return uncertain > _MAX_UNCERTAIN_SHARE * len(side)


def _mean_cost(runs: Sequence[Run]) -> float | None:
    costs = [usd for usd in map(known_value, runs) if usd is not None]
    return fmean(costs) if costs else None


def _judge_cost(estimate: RatioEstimate, rule: SetupRule, *, is_uncertain: bool) -> CostComparison:
    ratio, low, high = estimate.ratio, estimate.low, estimate.high
    warn_ratio, fail_ratio = rule.warn_ratio or math.inf, rule.fail_ratio or math.inf
    reaches_limit = high is not None and high >= fail_ratio
    result: CostResult
    if low is None or high is None:
        result = "inconclusive"
    elif low > 1 and round(ratio, 9) >= fail_ratio:
        result = "over the limit"
    elif low > 1 and round(ratio, 9) >= warn_ratio:
        result = "rose"
    elif reaches_limit or is_uncertain:
        result = "inconclusive"
    elif round(low, 9) > 1:
        result = "rose slightly"
    elif round(high, 9) < 1:
        result = "fell"
    else:
        result = "no clear change"
    return CostComparison(
        result=result,
        before=estimate.before,
        after=estimate.after,
        ratio=ratio,
        low=low,
        high=high,
        reaches_limit=reaches_limit,
    )


def _judge_success(estimate: SuccessEstimate) -> SuccessComparison:
    before, after = estimate.before, estimate.after
    result: SuccessResult
    if before is None or after is None:
        result = "unknown"
    elif estimate.fell:
        result = "fell"
    elif before and after <= before / 2:  # too few runs to be sure, but too large a fall to pass
        result = "inconclusive"
    else:
        result = "no clear fall"
    return SuccessComparison(**structs.asdict(estimate), result=result)


def _per_success(usd: float | None, rate: float | None) -> float | None:
    return usd / rate if usd is not None and rate else None


def _count_more_tasks(estimate: RatioEstimate, cost: CostComparison, rule: SetupRule) -> int | None:
    """Returns how many more would bring the interval below `fail_ratio`, or above 1, if the ratio stayed the same."""
    if rule.fail_ratio is None or not cost.reaches_limit or cost.result == "over the limit":
        return None
    ratio, count = estimate.ratio, estimate.samples
    margin = ratio if ratio >= rule.fail_ratio else rule.fail_ratio / ratio
    return next((more for more in range(1, _MAX_MORE_TASKS) if estimate.margin(1 + more / count) < margin), None)


def _task_results(before: Sequence[Run], after: Sequence[Run]) -> list[TaskResult]:
    def summarize(runs: list[Run]) -> TaskSide:
        return TaskSide(len(runs), sum(run.succeeded for run in runs), _mean_cost(runs))

    old, new = group_by("task", before), group_by("task", after)
    return [TaskResult(str(task), summarize(old[task]), summarize(new[task])) for task in old]


# Wording


def _verdict(cost: CostComparison, success: SuccessComparison, *, accepted: bool) -> str:
    """The verdict holds no text from a session, so it is safe to show anywhere."""
    if accepted:
        opening = "Change accepted"
    elif success.result == "fell":
        opening = "Success fell"
    elif cost.result in ("over the limit", "rose"):
        opening = "Cost rose"
    elif cost.result in ("unknown", "inconclusive") or success.result == "inconclusive":
        opening = "Inconclusive"
    else:
        opening = {"rose slightly": "Cost rose slightly", "fell": "Cost fell"}.get(cost.result, "No clear change")
    clauses = [describe_cost(cost)]
    if success.result != "unknown":
        clauses.insert(0 if success.result in ("fell", "inconclusive") else 1, describe_success(success))
    return f"{opening} — {'; '.join(clauses)}"


def describe_cost(cost: CostComparison) -> str:
    if cost.ratio is None:
        return "the change in cost is unknown"
    size = f"a run costs {format_more_or_less(cost.ratio)}"
    if cost.low is None or cost.high is None:
        return f"{size} (too few paid runs for an interval)"
    return f"{size} (90% interval {format_change_range(cost.low, cost.high)})"


def describe_success(success: SuccessComparison) -> str:
    if success.before is None or success.after is None:
        return "the change in success is unknown"
    return f"{success.before:.0%} passed before, {success.after:.0%} after"


def _count_on_sides(before: Sequence[Run], after: Sequence[Run], applies: Callable[[Run], bool]) -> str:
    """Returns, for example, `2 runs before and 1 run after`, or nothing."""
    counts = {"before": sum(map(applies, before)), "after": sum(map(applies, after))}
    return " and ".join(f"{counted(count, 'run')} {side}" for side, count in counts.items() if count)


def _notes_on_pairing(before: Sequence[Run], after: Sequence[Run], tasks: set[str]) -> list[str]:
    if not tasks:
        return ["The runs are not paired by `task` or file name, so different tasks may explain part of the change."]
    notes = []
    if unmatched := _count_on_sides(before, after, lambda run: run.task not in tasks):
        names = sorted({run.task for run in (*before, *after) if run.task} - tasks)
        which = f" ({list_names(names)})" if names else ""
        notes.append(f"Left out as unmatched, since the other side has no run of their task: {unmatched}{which}.")
    if len(tasks) == 1:
        notes.append("The runs share only one task, so the result holds for that task alone.")
    return notes


def _notes_on_runs(before: Sequence[Run], after: Sequence[Run]) -> list[str]:
    notes = []
    if unpriced := _count_on_sides(before, after, lambda run: run.is_unpriced):
        models = used_models([run for run in (*before, *after) if run.is_unpriced and run.total_tokens])
        advice = f" Check that `prices` in `thresholds.yaml` covers {list_names(models)}." if models else ""
        notes.append(f"Left out of the cost as unpriced, since their cost is unknown: {unpriced}.{advice}")
    if stopped := _count_on_sides(before, after, lambda run: run.stopped_by is not None):
        notes.append(f"Stopped before the end, and counted with what they had cost by then: {stopped}.")

    def is_partial(run: Run) -> bool:
        return (run.is_lower_bound or run.may_hide_spend) and not run.is_unpriced and run.stopped_by is None

    if partial := _count_on_sides(before, after, is_partial):
        notes.append(f"Counted, although they may have cost more than their files show: {partial}.")
    return notes


def _notes_on_success(before: Sequence[Run], after: Sequence[Run], success: SuccessComparison) -> list[str]:
    if success.result == "unknown":
        return ["Success was not compared, since runs do not say how they ended. Record it with `passed`."]
    if unchecked := _count_on_sides(before, after, lambda run: run.passed is None and run.succeeded):
        return [f"These count as passed, since they finished and do not record `passed`: {unchecked}."]
    return []
