"""Works out the guard's stop limits. They lie well above the check's limits, since stopping a run destroys work."""

from statistics import median

from msgspec import Struct, structs

from ci_bench.check.baseline import EarlierRuns
from ci_bench.check.explanation import usual_loop_length
from ci_bench.check.raised_limits import raise_limits
from ci_bench.check.report import BudgetFinding
from ci_bench.check.scores import judge_value
from ci_bench.config.thresholds import Rules, Thresholds
from ci_bench.core.run import GuardGap, Run, Status, metric_values
from ci_bench.guard.tracking import LoopLimit, StopLimits
from ci_bench.reading.guard_records import StopLimit

# While a job is learning, a loop is stopped once it has spent this much.
_DEFAULT_LOOP_USD, _DEFAULT_LOOP_TOKENS = 1, 1_000_000
_MAX_HEAVY_RUNS = 20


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


def limits_from_caps(rules: Rules) -> StopLimits:
    """Return the stop limits that come from caps. They need no history, and no label lifts them."""
    caps = {name: rule.max for name, rule in rules.metrics.items()}
    usd = caps.get("cost_usd") if rules.guard.max_usd is None else rules.guard.max_usd
    tokens = caps.get("total_tokens")
    return StopLimits(
        usd=None if usd is None else StopLimit(usd, "cap"), tokens=None if tokens is None else StopLimit(tokens, "cap")
    )


def learned_limits(run: Run, earlier: EarlierRuns, rules: Rules) -> StopLimits:
    """Return the stop limits that come from the history. `run` is the upcoming run, which has no figures yet."""
    return StopLimits(
        usd=_learn_stop_limit("cost_usd", run, earlier, rules),
        tokens=_learn_stop_limit("total_tokens", run, earlier, rules),
        loop=_learn_loop_limit(earlier.baseline, rules),
    )


def tightest_limits(*choices: StopLimits) -> StopLimits:
    usd = min(filter(None, (each.usd for each in choices)), key=lambda limit: limit.value, default=None)
    tokens = min(filter(None, (each.tokens for each in choices)), key=lambda limit: limit.value, default=None)
    loop = min(filter(None, (each.loop for each in choices)), key=lambda limit: limit.repeats, default=None)
    return StopLimits(usd, tokens, loop)


def _learn_stop_limit(metric: str, run: Run, earlier: EarlierRuns, rules: Rules) -> StopLimit | None:
    guard, usual = rules.guard, _usual_value(metric, earlier.baseline, rules)
    if usual is None:
        return None
    candidates = []
    if guard.times_median is not None:
        candidates.append(guard.times_median * usual)
    if guard.times_limit is not None:
        # The median alone is unsafe where tasks differ. So if the thresholds set no limit, use the built-in rules.
        built_in = structs.replace(Thresholds().rules(), baseline=rules.baseline)
        if limit := _highest_limit(metric, run, earlier, rules) or _highest_limit(metric, run, earlier, built_in):
            candidates.append(guard.times_limit * limit)
    return StopLimit(max(candidates), "limit") if candidates else None


def _highest_limit(metric: str, run: Run, earlier: EarlierRuns, rules: Rules) -> float | None:
    """Return the highest limit that the check could apply, raised for a large pull request or a recurring task."""
    if metric not in rules.metrics:
        return None
    baseline = metric_values(earlier.baseline, metric)

    def limit_at(value: float) -> float:
        results = {metric: judge_value(metric, value, baseline, rules, is_lower_bound=False)}
        raise_limits(structs.replace(run, **{metric: value}), results, earlier, [], rules)
        return results[metric].limit or 0

    ordinary = limit_at(median(baseline))
    heavy = [value for value in metric_values(earlier.with_rejected, metric) if value > ordinary][-_MAX_HEAVY_RUNS:]
    return max([ordinary, *map(limit_at, heavy)]) or None


def _learn_loop_limit(baseline: list[Run], rules: Rules) -> LoopLimit | None:
    if rules.guard.repeats is None:
        return None
    return LoopLimit(
        repeats=max(rules.guard.repeats, round(2 * usual_loop_length(baseline, rules.baseline.min_runs))),
        min_usd=_usual_value("cost_usd", baseline, rules) or _DEFAULT_LOOP_USD,
        min_tokens=_usual_value("total_tokens", baseline, rules) or _DEFAULT_LOOP_TOKENS,
    )


def _usual_value(metric: str, baseline: list[Run], rules: Rules) -> float | None:
    values = metric_values(baseline, metric)
    return median(values) if len(values) >= rules.baseline.min_runs else None
