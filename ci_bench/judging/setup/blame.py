"""Whose doing a change in the set-up is, and so whether it warns or fails."""

from ci_bench.judging.acceptance import ROOM_FOR_A_SETUP
from ci_bench.judging.loops import loop_in
from ci_bench.judging.setup.step import LEAST_STEP
from ci_bench.judging.terms import Terms
from ci_bench.model.diff import SetupDiff, may_name
from ci_bench.model.run import Run
from ci_bench.model.setup import (
    Blame,
    CostStepped,
    DiffPriced,
    OpeningChanged,
    SetupChange,
    SetupJudgement,
    SetupStatus,
)

_RUNS_UNTIL_SETTLED = 3
_A_RUNAWAY = 8  # times the usual cost


def judge_change(change: SetupChange, run: Run | None, terms: Terms) -> SetupJudgement:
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


def _status_by_size(change: SetupChange, terms: Terms) -> SetupStatus:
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


def _is_held_to_account(change: SetupChange, run: Run | None, blame: Blame, terms: Terms) -> bool:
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
