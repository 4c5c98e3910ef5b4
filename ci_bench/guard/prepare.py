"""Decides, before an agent starts, whether the budgets allow it and what its stop limits are."""

import logging
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from ci_bench.check.baseline import EarlierRuns, build_pool, select_job_runs
from ci_bench.check.budgets import make_finding, read_budget_uses
from ci_bench.check.explanation import usual_loop_length
from ci_bench.check.label import NO_LABEL, CommentState, Label, find_acceptance
from ci_bench.check.report import BudgetFinding
from ci_bench.check.stop_limits import learn_stop_limit, stop_cap, usual_value
from ci_bench.check.stored_runs import BaselineLoader
from ci_bench.config.files import ThresholdsSource
from ci_bench.config.lookup import FoundThresholds, find_thresholds
from ci_bench.config.thresholds import Rules, Thresholds
from ci_bench.core.errors import HistoryError, ThresholdsError, ThresholdsUnreachable
from ci_bench.core.place import Place, placeholder_run
from ci_bench.core.processes import can_signal
from ci_bench.core.retry import waiting_at_most
from ci_bench.core.run import GuardGap, Run, Status
from ci_bench.guard.tracking import GuardPlan, LoopLimit, StopLimits
from ci_bench.history.store import History
from ci_bench.reading.guard_records import StopLimit

if TYPE_CHECKING:  # it loads httpx
    from ci_bench.check.comment import PullRequest

log = logging.getLogger(__name__)

# While a job is learning, a loop is stopped once it has spent this much.
_DEFAULT_LOOP_USD, _DEFAULT_LOOP_TOKENS = 1, 1_000_000
_MAX_WAIT_SECONDS = 8  # for a history that does not answer, since the agent is waiting


class GuardBriefing(Struct, frozen=True, kw_only=True):
    """What the guard reports before the agent starts."""

    limits: StopLimits
    gaps: frozenset[GuardGap]
    budgets: list[BudgetFinding]
    is_lifted: bool  # by the label
    baseline_runs: int
    runs_needed: int

    @property
    def spent_budgets(self) -> list[BudgetFinding]:
        return [each for each in self.budgets if each.status == "fail"]

    @property
    def is_learning(self) -> bool:
        return self.baseline_runs < self.runs_needed and not self.gaps

    @property
    def status(self) -> Status:
        if self.spent_budgets:
            return "fail"
        if self.gaps:
            return "warn"
        return "learning" if self.is_learning else "pass"


def prepare_guard(
    place: Place,
    source: ThresholdsSource,
    history: History,
    pull_request: "PullRequest | None" = None,
    *,
    label: Label = NO_LABEL,
    limit_usd: float | None = None,
    model: str | None = None,
    refuses_wrong_thresholds: bool = False,
) -> tuple[GuardPlan, GuardBriefing]:
    """An unreadable history or thresholds file is noted in `gaps`, and does not keep the agent from starting.

    `label` applies where there is no pull request to ask. `limit_usd` replaces the learned stop limit.
    """
    began_at, series = datetime.now(UTC), placeholder_run(place).series
    found = _read_thresholds(source, refuses_wrong_thresholds)
    thresholds, rules = found.thresholds, found.thresholds.rules(series)
    history.register_series(place.series)
    label, state = pull_request.read_label() if pull_request else (label, CommentState())
    acceptance = find_acceptance(label, state, [], place)
    is_lifted = acceptance is not None and acceptance.lifts_limits

    gaps: set[GuardGap] = set() if can_signal() else {"guard_unsupported"}
    learned, baseline_runs = StopLimits(), 0
    findings: list[BudgetFinding] = []
    if found.is_incomplete:  # the team's thresholds may allow more than the built-in ones
        gaps.add("guard_no_thresholds")
    else:
        try:
            with waiting_at_most(_MAX_WAIT_SECONDS):
                learned, baseline_runs = _read_learned_limits(history, thresholds, place)
                if found.is_untrusted:
                    learned = _tightest_limits(learned, _read_learned_limits(history, Thresholds(), place)[0])
                findings = _judge_budgets(history, thresholds, place, is_lifted)
        except HistoryError as error:
            log.warning("%s", error)
            learned = StopLimits()
            gaps.add("guard_no_history")

    if limit_usd is not None:
        learned = structs.replace(learned, usd=StopLimit(limit_usd, "given"))
    elif is_lifted:
        learned = StopLimits(loop=learned.loop)
    limits = _tightest_limits(_limits_from_caps(rules), learned)
    plan = GuardPlan(
        began_at=began_at,
        limits=limits,
        prices={} if found.is_untrusted else thresholds.prices,
        model=model,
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


def _read_thresholds(source: ThresholdsSource, refuses_wrong_thresholds: bool) -> FoundThresholds:
    try:
        found = find_thresholds(source)
    except ThresholdsError as error:
        found = FoundThresholds(Thresholds(), error=ThresholdsError(str(error)))  # so that it counts as incomplete
    if found.error and found.is_incomplete:
        if refuses_wrong_thresholds and not isinstance(found.error, ThresholdsUnreachable):
            raise found.error
        log.warning("%s", found.error)
    return found


def _read_learned_limits(history: History, thresholds: Thresholds, place: Place) -> tuple[StopLimits, int]:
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


def limits_without_history(rules: Rules) -> StopLimits:
    return structs.replace(_limits_from_caps(rules), loop=_learn_loop_limit([], rules))


def _limits_from_caps(rules: Rules) -> StopLimits:
    """Returns the stop limits that come from caps. They need no history, and no label lifts them."""
    usd, tokens = stop_cap("cost_usd", rules), stop_cap("total_tokens", rules)
    return StopLimits(
        usd=None if usd is None else StopLimit(usd, "cap"), tokens=None if tokens is None else StopLimit(tokens, "cap")
    )


def learned_limits(run: Run, earlier: EarlierRuns, rules: Rules) -> StopLimits:
    """Returns the stop limits that come from the history. `run` is the upcoming run, which has no figures yet."""
    usd, tokens = (learn_stop_limit(metric, run, earlier, rules) for metric in ("cost_usd", "total_tokens"))
    return StopLimits(
        usd=None if usd is None else StopLimit(usd, "limit"),
        tokens=None if tokens is None else StopLimit(tokens, "limit"),
        loop=_learn_loop_limit(earlier.baseline, rules),
    )


def _tightest_limits(*choices: StopLimits) -> StopLimits:
    usd = min(filter(None, (each.usd for each in choices)), key=lambda limit: limit.value, default=None)
    tokens = min(filter(None, (each.tokens for each in choices)), key=lambda limit: limit.value, default=None)
    loop = min(filter(None, (each.loop for each in choices)), key=lambda limit: limit.repeats, default=None)
    return StopLimits(usd, tokens, loop)


def _learn_loop_limit(baseline: list[Run], rules: Rules) -> LoopLimit | None:
    if rules.guard.repeats is None:
        return None
    return LoopLimit(
        repeats=max(rules.guard.repeats, round(2 * usual_loop_length(baseline, rules.baseline.min_runs))),
        min_usd=usual_value("cost_usd", baseline, rules) or _DEFAULT_LOOP_USD,
        min_tokens=usual_value("total_tokens", baseline, rules) or _DEFAULT_LOOP_TOKENS,
    )
