"""Runs the set-up checks on one run, or on a diff alone.

Whose doing a change in the set-up is, and so whether it warns or fails.
"""

import math
from collections.abc import Sequence

from msgspec import structs

from ci_bench.check.baseline import Past
from ci_bench.check.context import JudgingContext
from ci_bench.check.diff import SetupDiff, may_name
from ci_bench.check.label import ROOM_FOR_A_SETUP
from ci_bench.check.loops import loop_in
from ci_bench.check.pace import Month, month_before, month_of
from ci_bench.check.report import (
    Blame,
    CostStepped,
    DiffPriced,
    OpeningChanged,
    SetupChange,
    SetupJudgement,
    SetupKind,
    SetupStatus,
)
from ci_bench.check.setup.checks import (
    LEAST_STEP,
    find_cache_change,
    find_model_change,
    find_opening_change,
    find_rate_change,
    find_step,
    has_cache_figures,
)
from ci_bench.check.setup.repricing import price_diff
from ci_bench.check.setup.splits import USUAL_RUNS
from ci_bench.config.thresholds import Rules
from ci_bench.core.run import Run

_RUNS_UNTIL_SETTLED = 3
_A_RUNAWAY = 8  # times the usual cost


def judge_change(change: SetupChange, run: Run | None, terms: JudgingContext) -> SetupJudgement:
    """From `fail_ratio` on, the first case that fits decides. Below it, a finding warns from `warn_ratio`.

    | Case                                                               | Status                       |
    |--------------------------------------------------------------------|------------------------------|
    | An earlier run with this set-up was accepted                       | pass                         |
    | It is the pull request's own doing                                 | fail, until it is accepted   |
    | `price` or `cache` on no pull request, until three runs share it   | fail, until it is accepted   |
    | Anything else                                                      | warn                         |
    """
    blame = "this change" if run is None else _blame(change, run, terms.diff)
    judged = SetupJudgement(change=change, status=_status_by_size(change, terms), blame=blame)
    if blame == "this change" and terms.diff:
        judged.files = terms.diff.setup_paths
    judged.accepted_in = next((other for other in change.split.since if _has_accepted(other, change)), None)

    if judged.accepted_in:
        judged.status = "pass"
    elif judged.status == "fail" and not _is_held_to_account(change, run, blame, terms):
        judged.status = "warn"
    elif judged.status == "fail" and terms.acceptance and terms.acceptance.covers_setup(change.ratio or 0):
        judged.status, judged.accepted = "warn", True
    judged.gives_room = run is not None and _gives_room(judged, run)
    return judged


def _has_accepted(other: Run, change: SetupChange) -> bool:
    """Whether the other run's label accepted this kind of change, at this size, or a diff that predicted it."""
    kinds = (change.kind, "diff") if change.kind in ("price", "opening") else (change.kind,)
    accepted = max((other.setup_ratios or {}).get(kind, 0) for kind in kinds)
    return bool(other.accepted) and 1 < (change.ratio or 0) <= accepted * ROOM_FOR_A_SETUP


def _blame(change: SetupChange, run: Run, diff: SetupDiff | None) -> Blame:
    if change.kind == "diff":
        return "this change"
    if change.kind == "step" or any(not other.was_rejected for other in change.split.since):
        return "job"  # other changes have had it, whatever this one touches
    if diff and _is_in_the_base(change, diff):
        return "job"
    if run.changes_setup:
        return "this change"
    if not change.is_confirmed or (run.pull_request and run.changes_setup is None):
        return "unknown"
    return "job"


def _is_in_the_base(change: SetupChange, diff: SetupDiff) -> bool:
    """The first run after a merge has no other to share the change with, but the base's files show it."""
    new_model = change.differences.model
    if change.kind == "price" and new_model:
        return diff.model is None and any(may_name(name, new_model[1]) for name in diff.models_in_base)
    if isinstance(change.evidence, OpeningChanged):
        half_the_growth = (change.evidence.tokens - change.evidence.usual_tokens) / 2
        may_add_more = diff.new_servers or diff.unreadable or diff.unpriced_paths
        return not may_add_more and diff.added_tokens < half_the_growth <= diff.tokens_in_base
    return False


def _status_by_size(change: SetupChange, terms: JudgingContext) -> SetupStatus:
    rule, ratio = terms.rules.setup, change.ratio or 1
    if change.kind == "step":
        return "warn" if rule.warn_ratio and ratio >= LEAST_STEP else "pass"
    if rule.fail_ratio and ratio >= rule.fail_ratio:
        return "fail"
    if rule.warn_ratio and (ratio >= rule.warn_ratio or _may_hide_a_rise(change)):
        return "warn"
    return "pass"


def _may_hide_a_rise(change: SetupChange) -> bool:
    evidence = change.evidence
    if not isinstance(evidence, DiffPriced):
        return False
    has_unpriced_model = evidence.diff.model is not None and evidence.model_priced_as is None
    return has_unpriced_model or bool(evidence.diff.new_servers or evidence.diff.unreadable)


def _is_held_to_account(change: SetupChange, run: Run | None, blame: Blame, terms: JudgingContext) -> bool:
    if not (change.may_fail and terms.rules.setup_can_fail):
        return False
    if terms.in_suite and change.kind in ("cache", "opening"):  # as with outliers, one of many runs only warns
        return False
    if run is None or blame == "this change":
        return True
    is_unsettled = len(change.split.since) < _RUNS_UNTIL_SETTLED
    return not run.pull_request and change.kind in ("price", "cache") and is_unsettled


def _gives_room(judged: SetupJudgement, run: Run) -> bool:
    """Whether the z-scores allow for the change. If they did not, they would fail the run for the same thing."""
    change = judged.change
    if change.kind == "diff" or (change.ratio or 0) <= 1:
        return False
    if change.kind == "step":  # a failed run on no pull request joins the baseline, so it needs no room
        return bool(run.pull_request) and _is_no_row_of_runaways(change, run)
    if judged.accepted or judged.accepted_in:
        return True
    if not run.pull_request:
        return len(change.split.since) >= _RUNS_UNTIL_SETTLED
    if judged.blame == "unknown":  # neither an API error nor one odd run may loosen the gate
        return bool(change.split.since)
    return judged.blame == "job"


def _is_no_row_of_runaways(step: SetupChange, run: Run) -> bool:
    usual_usd = step.evidence.usual_usd if isinstance(step.evidence, CostStepped) else 0
    return (run.cost_usd or 0) < _A_RUNAWAY * usual_usd and not any(map(loop_in, (run, *step.split.since)))


_WORTH_SAYING = 1.05
_FEWEST_TOKENS = 100


def check_setup(run: Run, past: Past, terms: JudgingContext) -> list[SetupJudgement]:
    if not terms.rules.setup.is_on:
        return []
    changes = setup_changes(run, past.others, terms, terms.rules.baseline.min_runs)
    findings = [judge_change(change, run, terms) for change in changes]
    findings += _step(run, past.others, findings, terms)
    if not findings and terms.diff is None:
        return []
    month = month_of(run, past.stored, terms.now)
    for each in findings:
        each.monthly_usd = month.extra_usd(each.change.ratio or 1, each.change.split.since)
        if each.change.kind == "price" and each.change.differences.model and each.blame == "this change":
            each.change.overlaps = terms.diff is not None and terms.diff.model is not None
    return _diff(run, month, past.baseline, terms) + findings


def check_diff(stored: Sequence[Run], baseline: list[Run], terms: JudgingContext) -> list[SetupJudgement]:
    """For a job in which no agent ran."""
    if not terms.rules.setup.is_on:
        return []
    return _diff(None, month_before(terms.now, stored), baseline, terms)


def unchecked_kinds(run: Run, past: Past, rules: Rules) -> list[SetupKind]:
    """The checks for which the run, or most of its past, lacks the figures."""
    if not rules.setup.is_on or len(past.baseline) < rules.baseline.min_runs:
        return []
    needs: dict[SetupKind, list[bool]] = {
        "price": [bool(each.model) for each in (run, *past.others)],
        "cache": list(map(has_cache_figures, (run, *past.others))),
        "opening": [bool(each.first_prompt_tokens) for each in (run, *past.others)],
    }
    return [kind for kind, (ours, *theirs) in needs.items() if not ours or sum(theirs) < rules.baseline.min_runs]


def setup_changes(run: Run, others: list[Run], terms: JudgingContext, min_runs: int) -> list[SetupChange]:
    """In the price, the cache and the opening."""
    arguments = (run, others, terms.prices, min_runs)
    price = _if_worth_saying(find_model_change(*arguments), terms)
    opening = _if_worth_saying(find_opening_change(*arguments), terms)
    cache = None
    if not run.ended_early:  # its figures are partial
        cache = _if_worth_saying(find_cache_change(*arguments), terms)
        if price is None and cache is None:  # cache writes have two rates, and a Run does not tell them apart
            price = _if_worth_saying(find_rate_change(*arguments), terms)
    return [change for change in (price, cache, opening) if change]


def _if_worth_saying(change: SetupChange | None, terms: JudgingContext) -> SetupChange | None:
    rule = terms.rules.setup
    least = min(_WORTH_SAYING, rule.warn_ratio or math.inf, rule.fail_ratio or math.inf)
    if change and change.ratio and max(change.ratio, 1 / change.ratio) >= least:
        return change
    return None


def _step(run: Run, others: list[Run], findings: list[SetupJudgement], terms: JudgingContext) -> list[SetupJudgement]:
    if run.ended_early or terms.in_suite:  # a suite has a test of its own
        return []
    step = find_step(run, others, terms.prices, terms.rules.metrics, terms.rules.baseline.min_runs)
    if step is None:
        return []

    def is_left_unexplained(by: list[SetupJudgement]) -> bool:
        rest = (step.ratio or 1) / math.prod(each.change.ratio or 1 for each in by)
        return rest >= LEAST_STEP if (step.ratio or 1) > 1 else rest <= 1 / LEAST_STEP

    settled = [each for each in findings if each.accepted_in or (each.change.ratio or 1) < 1]
    if settled and not is_left_unexplained(settled):
        return []
    step.overlaps = bool(findings) and not is_left_unexplained(findings)
    return [judge_change(step, run, terms)]


def _diff(run: Run | None, month: Month, baseline: list[Run], terms: JudgingContext) -> list[SetupJudgement]:
    if terms.diff is None or not terms.diff.has_news:
        return []
    work = month.runs or baseline[-USUAL_RUNS:]
    is_learning = len(baseline) < terms.rules.baseline.min_runs
    judged = judge_change(price_diff(terms.diff, work, terms.prices, is_learning=is_learning), run, terms)
    if _is_trivial(terms.diff, judged.change.ratio):
        return []
    judged.monthly_usd = month.extra_usd(judged.change.ratio)
    return [judged]


def _is_trivial(diff: SetupDiff, ratio: float | None) -> bool:
    """A typing mistake was mended, or little more."""
    is_small = abs(diff.added_tokens) < _FEWEST_TOKENS and abs((ratio or 1) - 1) < 0.01
    return is_small and not structs.replace(diff, added_tokens=0).has_news
