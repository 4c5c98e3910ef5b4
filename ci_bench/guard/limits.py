"""The limits at which the guard stops a run. They lie well above the gate's, since a stop destroys work.

What the guard is to do, and the record that it leaves for the check.

All that a watch needs to know. It holds no token, since a watch asks nobody.
"""

from statistics import median

from msgspec import Struct, structs

from ci_bench.check.baseline import Past
from ci_bench.check.loops import usual_repeats
from ci_bench.check.raised_limits import with_room
from ci_bench.check.report import BudgetFinding
from ci_bench.check.scores import judge_metric
from ci_bench.config.thresholds import Rules, Thresholds
from ci_bench.core.run import GuardGap, Run, Status, recorded
from ci_bench.guard.plan import Limits, LoopLimit
from ci_bench.reading.guard_records import Limit


class Briefing(Struct, frozen=True, kw_only=True):
    """What the guard tells before the agent starts."""

    limits: Limits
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


# While a series is learning, a loop is stopped from here.
_LOOP_USD, _LOOP_TOKENS = 1, 1_000_000
_HEAVY_RUNS_TO_TRY = 20


def caps_of(rules: Rules) -> Limits:
    """They need no history, and no label lifts them."""
    caps = {name: rule.max for name, rule in rules.metrics.items()}
    usd = caps.get("cost_usd") if rules.guard.max_usd is None else rules.guard.max_usd
    tokens = caps.get("total_tokens")
    return Limits(
        usd=None if usd is None else Limit(usd, "cap"), tokens=None if tokens is None else Limit(tokens, "cap")
    )


def learned_limits(run: Run, past: Past, rules: Rules) -> Limits:
    """`run` is the one to come, which has only its place."""
    return Limits(
        usd=_learned("cost_usd", run, past, rules),
        tokens=_learned("total_tokens", run, past, rules),
        loop=_loop_limit(past.baseline, rules),
    )


def tightest(*choices: Limits) -> Limits:
    usd = min(filter(None, (each.usd for each in choices)), key=lambda limit: limit.value, default=None)
    tokens = min(filter(None, (each.tokens for each in choices)), key=lambda limit: limit.value, default=None)
    loop = min(filter(None, (each.loop for each in choices)), key=lambda limit: limit.repeats, default=None)
    return Limits(usd, tokens, loop)


def _learned(metric: str, run: Run, past: Past, rules: Rules) -> Limit | None:
    guard, usual = rules.guard, _usual(metric, past.baseline, rules)
    if usual is None:
        return None
    allowed = []
    if guard.times_median is not None:
        allowed.append(guard.times_median * usual)
    if guard.times_limit is not None:
        # The median alone is no safe guide where tasks differ. If the gate sets no limit, the built-in one stands in.
        limit = _gates_limit(metric, run, past, rules) or _gates_limit(metric, run, past, _built_in(rules))
        allowed += [guard.times_limit * limit] if limit else []
    return Limit(max(allowed), "limit") if allowed else None


def _usual(metric: str, baseline: list[Run], rules: Rules) -> float | None:
    values = recorded(baseline, metric)
    return median(values) if len(values) >= rules.baseline.min_runs else None


def _built_in(rules: Rules) -> Rules:
    return structs.replace(Thresholds().rules(), baseline=rules.baseline)


def _gates_limit(metric: str, run: Run, past: Past, rules: Rules) -> float | None:
    """The gate gives room to a large pull request and to a recurring heavy task, so it is asked about those too."""
    if metric not in rules.metrics:
        return None
    baseline = recorded(past.baseline, metric)

    def limit_at(value: float) -> float:
        plain = {metric: judge_metric(metric, value, baseline, rules, is_lower_bound=False)}
        return with_room(structs.replace(run, **{metric: value}), plain, past, [], rules).metrics[metric].limit or 0

    ordinary = limit_at(median(baseline))
    heavy = [value for value in recorded(past.others, metric) if value > ordinary][-_HEAVY_RUNS_TO_TRY:]
    return max([ordinary, *map(limit_at, heavy)]) or None


def _loop_limit(baseline: list[Run], rules: Rules) -> LoopLimit | None:
    if rules.guard.repeats is None:
        return None
    return LoopLimit(
        repeats=max(rules.guard.repeats, round(2 * usual_repeats(baseline, rules.baseline.min_runs))),
        from_usd=_usual("cost_usd", baseline, rules) or _LOOP_USD,
        from_tokens=_usual("total_tokens", baseline, rules) or _LOOP_TOKENS,
    )
