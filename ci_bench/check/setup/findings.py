"""Turns setup changes and diffs into findings: what caused each, whether it warns or fails, and what to say.

A finding warns from `warn_ratio`. From `fail_ratio`, the first case that fits decides:

| Case                                                                    | Status                     |
|-------------------------------------------------------------------------|----------------------------|
| An earlier run with this setup, or the diff that made it, was accepted  | pass                       |
| `price` with no new model or tier                                       | warn                       |
| The pull request caused it                                              | fail, until it is accepted |
| `price` or `cache` outside a pull request, until three runs share it    | fail, until it is accepted |
| Anything else                                                           | warn                       |

On a pull request, a job-wide finding that another run has warned of is known, and does not count towards the status.
"""

import math
from collections.abc import Callable, Sequence
from statistics import median

from msgspec import structs

from ci_bench.check.baseline import EarlierRuns, JudgingContext
from ci_bench.check.diff import SetupDiff, matches_model
from ci_bench.check.label import ACCEPTED_SETUP_MARGIN
from ci_bench.check.pace import RecentMonth, month_before, recent_month
from ci_bench.check.prices import cache_hit_rate
from ci_bench.check.report import Blame, SetupFinding, SetupKind, SetupStatus
from ci_bench.check.setup.accepted import AcceptedSetup, find_covering_diff, rescale, setups_of
from ci_bench.check.setup.checks import MIN_STEP_RATIO, find_setup_changes, find_step
from ci_bench.check.setup.comparison import USUAL_RUNS, SetupChange
from ci_bench.check.setup.descriptions import describe_change, describe_diff
from ci_bench.check.setup.repricing import price_diff
from ci_bench.config.thresholds import Rules
from ci_bench.core.run import DiffEffect, Run, metric_values

JudgedChanges = list[tuple[SetupChange, SetupFinding]]

RUNS_UNTIL_SETTLED = 3  # once this many share a new setup, it is the job's usual one
_RUNS_UNTIL_STALE = 10
_MIN_DIFF_TOKENS, _MIN_DIFF_EFFECT = 100, 0.01


def check_setup(run: Run, earlier: EarlierRuns, context: JudgingContext) -> JudgedChanges:
    """Returns each setup change that the run shows, with its finding."""
    if not context.rules.setup.is_on:
        return []
    changes = find_setup_changes(run, earlier.with_rejected, context, context.rules.baseline.min_runs)
    setups = setups_of(run, earlier)
    for change in changes:
        change.accepted_by = _find_acceptance(change, setups)
        is_in_files = run.changes_setup or _is_in_base_branch(change, context.diff)
        change.is_confirmed = bool(change.split.since or is_in_files or change.accepted_by)
    if step := _find_unexplained_step(run, earlier, changes, setups, context):
        changes.append(step)
    if not changes:
        return []
    month = recent_month(run, earlier.stored, context.now)
    judged = [(change, _judge_change(change, run, month, context)) for change in changes]
    for change, finding in judged:
        if finding.needs_alert and change.split.since:
            finding.is_known = earlier.have_warned(run, change.kind, change.ratio, change.split.since[0].date)
    return judged


def check_diff(
    stored: Sequence[Run], baseline: list[Run], context: JudgingContext, run: Run | None = None
) -> list[SetupFinding]:
    """Returns the finding for the pull request's diff, if it has one. `run` is None if no agent ran."""
    diff, rules = context.diff, context.rules
    if not rules.setup.is_on or diff is None or not diff.has_changes:
        return []
    month = recent_month(run, stored, context.now) if run else month_before(context.now, stored)
    priced = price_diff(diff, month.runs or baseline[-USUAL_RUNS:], context.prices)
    is_small = abs(diff.added_tokens) < _MIN_DIFF_TOKENS and abs((priced.ratio or 1) - 1) < _MIN_DIFF_EFFECT
    if is_small and not structs.replace(diff, added_tokens=0).has_changes:  # such as a corrected typo
        return []

    can_fail = len(baseline) >= rules.baseline.min_runs and (diff.agent_is_known or not diff.added_tokens)
    run_ratio = 1 if priced.run_ratio is None else priced.run_ratio
    status, accepted = _judge_ratio(run_ratio, can_fail, context, diff.runs_ratio)
    may_hide_rise = priced.has_unpriced_model or diff.new_servers or diff.unreadable
    if status == "pass" and rules.setup.warn_ratio and may_hide_rise:
        status = "warn"
    return [describe_diff(priced, context.series, month, status=status, accepted=accepted)]


def unchecked_kinds(run: Run, earlier: EarlierRuns, rules: Rules) -> list[SetupKind]:
    """Returns the checks for which the run, or too many of the earlier runs, lack the figures."""
    min_runs = rules.baseline.min_runs
    if not rules.setup.is_on or len(earlier.baseline) < min_runs:
        return []
    tests: dict[SetupKind, Callable[[Run], bool]] = {
        "price": lambda each: bool(each.model),
        "cache": lambda each: cache_hit_rate(each) is not None,
        "opening": lambda each: bool(each.first_prompt_tokens),
    }
    return [kind for kind, has in tests.items() if not has(run) or sum(map(has, earlier.with_rejected)) < min_runs]


def is_stale(change: SetupChange, finding: SetupFinding) -> bool:
    """Whether a finding needs no attention and has been reported for long enough."""
    return finding.status == "pass" and len(change.split.since) >= _RUNS_UNTIL_STALE


def _find_acceptance(change: SetupChange, setups: list[AcceptedSetup]) -> Run | DiffEffect | None:
    """Returns the accepted diff that predicted the change, or an earlier run that was accepted with it at this size."""
    if effect := find_covering_diff(change, setups):
        return effect
    for other in change.split.since:
        accepted_ratio = (other.setup_ratios or {}).get(change.kind, 0)
        if other.accepted and 1 < change.ratio <= accepted_ratio * ACCEPTED_SETUP_MARGIN:
            return other
    return None


def _find_unexplained_step(
    run: Run, earlier: EarlierRuns, changes: list[SetupChange], setups: list[AcceptedSetup], context: JudgingContext
) -> SetupChange | None:
    """Finds a step in the cost, unless accepted changes and savings account for it."""
    if run.ended_early or context.in_suite:  # a suite has a test of its own
        return None
    step = find_step(run, earlier.with_rejected, context)
    if step is None:
        return None
    if setups and step.ratio > 1:
        accepted = rescale(step.split.before[-USUAL_RUNS:], setups, earlier.baseline, context.rules, "high")
        cheapest = min(metric_values([*step.split.since, run], "cost_usd"), default=0)
        if cheapest < median(metric_values(accepted, "cost_usd") or [0]) * MIN_STEP_RATIO:
            return None

    def is_explained_by(causes: list[SetupChange]) -> bool:
        rest = step.ratio / math.prod(cause.ratio for cause in causes)
        return bool(causes) and (rest < MIN_STEP_RATIO if step.ratio > 1 else rest > 1 / MIN_STEP_RATIO)

    unscaled = [change for change in changes if not find_covering_diff(change, setups)]
    if is_explained_by([change for change in unscaled if change.ratio < 1 or change.accepted_by]):
        return None
    step.overlaps = is_explained_by(changes)
    return step


def _judge_change(change: SetupChange, run: Run, month: RecentMonth, context: JudgingContext) -> SetupFinding:
    blame = _find_blame(change, run, context.diff)
    status: SetupStatus = "pass"
    accepted = False
    if change.accepted_by is None and change.kind != "step":
        status, accepted = _judge_ratio(change.ratio, _can_fail(change, run, blame, context), context)
    elif change.accepted_by is None and context.rules.setup.warn_ratio and change.ratio >= MIN_STEP_RATIO:
        status = "warn"

    own_diff = context.diff if blame == "this change" else None
    files = own_diff.setup_paths if own_diff else []
    overlaps = change.overlaps or (own_diff is not None and _is_priced_by(own_diff, change))
    return describe_change(change, month, status=status, blame=blame, accepted=accepted, files=files, overlaps=overlaps)


def _is_priced_by(diff: SetupDiff, change: SetupChange) -> bool:
    if change.kind == "opening":
        return diff.added_tokens / (change.after - change.before) >= 0.5
    return change.kind == "price" and bool(change.differences.model and diff.model)


def _find_blame(change: SetupChange, run: Run, diff: SetupDiff | None) -> Blame:
    if change.kind == "step" or any(not other.was_rejected for other in change.split.since):
        return "job"  # other pull requests have had it too, whatever this one touches
    if _is_in_base_branch(change, diff):
        return "job"
    if run.changes_setup:
        return "this change"
    if not change.is_lasting or (run.pull_request and run.changes_setup is None):
        return "unknown"
    return "job"


def _is_in_base_branch(change: SetupChange, diff: SetupDiff | None) -> bool:
    """Whether the base branch's files have the change. For the first run after a merge, no other run shows it."""
    if diff and change.kind == "price" and change.differences.model:
        _, new_model = change.differences.model
        return diff.model is None and any(matches_model(name, new_model) for name in diff.models_in_base)
    if diff and change.kind == "opening":
        half_the_growth = (change.after - change.before) / 2
        may_add_more = diff.new_servers or diff.unreadable or diff.unpriced_paths
        return not may_add_more and diff.added_tokens < half_the_growth <= diff.tokens_in_base
    return False


def _can_fail(change: SetupChange, run: Run, blame: Blame, context: JudgingContext) -> bool:
    if change.kind == "price" and not change.has_new_model_or_tier:
        return False
    if context.in_suite and change.kind != "price":  # as with outliers, one of many runs only warns
        return False
    if blame == "this change":
        return True
    return not run.pull_request and change.kind in ("price", "cache") and len(change.split.since) < RUNS_UNTIL_SETTLED


def _judge_ratio(
    run_ratio: float, can_fail: bool, context: JudgingContext, runs_ratio: float = 1
) -> tuple[SetupStatus, bool]:
    """Returns the status, and whether the label has turned a failure into a warning."""
    rule, ratio = context.rules.setup, run_ratio * runs_ratio
    if rule.fail_ratio and ratio >= rule.fail_ratio:
        if not (can_fail and context.rules.setup_can_fail):
            return "warn", False
        if context.acceptance and context.acceptance.covers_setup(run_ratio, runs_ratio):
            return "warn", True
        return "fail", False
    if rule.warn_ratio and ratio >= rule.warn_ratio:
        return "warn", False
    return "pass", False
