"""Decides, before an agent starts, whether the budgets allow it and what its stop limits are."""

import logging
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from ci_bench.check.baseline import build_pool, select_job_runs
from ci_bench.check.budgets import make_finding, read_budget_uses
from ci_bench.check.label import NO_LABEL, CommentState, Label, find_acceptance
from ci_bench.check.report import BudgetFinding
from ci_bench.check.stored_runs import BaselineLoader
from ci_bench.config.files import ThresholdsSource
from ci_bench.config.lookup import FoundThresholds, resolve_thresholds
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.errors import HistoryError, ThresholdsError, ThresholdsUnreachable
from ci_bench.core.place import Place, placeholder_run
from ci_bench.core.processes import can_signal
from ci_bench.core.run import GuardGap
from ci_bench.guard.limits import GuardBriefing, learned_limits, limits_from_caps, tightest_limits
from ci_bench.guard.tracking import GuardPlan, StopLimits
from ci_bench.history.store import History
from ci_bench.reading.guard_records import StopLimit

if TYPE_CHECKING:  # it loads httpx
    from ci_bench.check.comment import PullRequest

log = logging.getLogger(__name__)


class GuardRequest(Struct, frozen=True, kw_only=True):
    place: Place
    thresholds: ThresholdsSource
    label: Label = NO_LABEL  # applies where there is no pull request to ask
    limit_usd: float | None = None  # replaces the learned stop limit
    model: str | None = None
    refuses_wrong_thresholds: bool = False  # raise the error; on the command line, no check may follow to report it


def prepare_guard(
    request: GuardRequest, history: History, pull_request: "PullRequest | None" = None
) -> tuple[GuardPlan, GuardBriefing]:
    """An unreadable history or thresholds file is noted in `gaps`, and does not keep the agent from starting."""
    began_at, place = datetime.now(UTC), request.place
    series = placeholder_run(place).series
    found = _read_thresholds(request)
    thresholds, rules = found.thresholds, found.thresholds.rules(series)
    history.register_series(place.series)
    label, state = pull_request.read_label() if pull_request else (request.label, CommentState())
    acceptance = find_acceptance(label, state, [], place)
    is_lifted = acceptance is not None and acceptance.lifts_limits

    gaps: set[GuardGap] = set() if can_signal() else {"guard_unsupported"}
    learned, baseline_runs = StopLimits(), 0
    findings: list[BudgetFinding] = []
    if found.is_incomplete or found.is_fallback:  # the team's thresholds may allow more than the built-in ones
        gaps.add("guard_no_thresholds")
    else:
        try:
            learned, baseline_runs = _learn_limits(history, thresholds, place)
            if found.is_from_pull_request:
                learned = tightest_limits(learned, _learn_limits(history, Thresholds(), place)[0])
            findings = _judge_budgets(history, thresholds, place, is_lifted)
        except HistoryError as error:
            log.warning("%s", error)
            learned = StopLimits()
            gaps.add("guard_no_history")

    if request.limit_usd is not None:
        learned = structs.replace(learned, usd=StopLimit(request.limit_usd, "given"))
    elif is_lifted:
        learned = StopLimits(loop=learned.loop)
    limits = tightest_limits(limits_from_caps(rules), learned)
    plan = GuardPlan(
        began_at=began_at,
        limits=limits,
        prices={} if found.is_untrusted else thresholds.prices,
        model=request.model,
        series=series,
        gaps=frozenset(gaps),
    )
    briefing = GuardBriefing(
        limits=limits,
        gaps=plan.gaps,
        budgets=findings,
        is_lifted=is_lifted,
        baseline_runs=baseline_runs,
        runs_needed=rules.baseline.min_runs,
    )
    return plan, briefing


def _read_thresholds(request: GuardRequest) -> FoundThresholds:
    try:
        found = resolve_thresholds(request.thresholds, "judge, tolerating errors")
    except ThresholdsError as error:
        found = FoundThresholds(Thresholds(), error=error, is_incomplete=True)
    if found.error and found.is_incomplete:
        if request.refuses_wrong_thresholds and not isinstance(found.error, ThresholdsUnreachable):
            raise found.error
        log.warning("%s", found.error)
    return found


def _learn_limits(history: History, thresholds: Thresholds, place: Place) -> tuple[StopLimits, int]:
    """Returns the stop limits, and the size of the baseline that they were learned from."""
    run, now = placeholder_run(place), datetime.now(UTC)
    rules = thresholds.rules(run.series)
    stored = BaselineLoader(history, [run], thresholds, place).load_for_verdict()
    earlier = build_pool(select_job_runs(stored, [run], run, rules.baseline), rules).earlier_runs(run, now)
    return learned_limits(run, earlier, rules), len(earlier.baseline)


def _judge_budgets(history: History, thresholds: Thresholds, place: Place, is_lifted: bool) -> list[BudgetFinding]:
    if not history.has_places:  # the check reports that budgets need another history
        return []
    findings = []
    for use in read_budget_uses(history, [], thresholds, place):
        if use.is_spent and use.kind == "pull_request" and is_lifted:
            findings.append(make_finding(use, "warn", accepted=True))
        else:
            findings.append(make_finding(use, "fail" if use.is_spent else "pass"))
    return findings
