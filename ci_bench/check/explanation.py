"""Explains why a run cost more than usual: how the extra cost splits up, its likely causes, and loops.

A cause is reported only if the run records the data for it and differs from the baseline in that respect.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import product
from statistics import median

from ci_bench.check.prices import TYPICAL_RATES, cache_hit_rate, read_tokens
from ci_bench.check.report import CostCause, Explanation
from ci_bench.check.setup.comparison import SetupChange, describe_cache_change, describe_switch
from ci_bench.core.figures import format_usd
from ci_bench.core.run import CallStreak, Run
from ci_bench.core.text import code, counted

END_THE_LOOP = "Find that call in the agent's log and fix it, or say in the prompt when to give up."

_MAX_CAUSES = 3
_MIN_CACHE_FALL = 0.15
_MIN_SUBAGENT_SHARE, _MIN_SUBAGENT_RISE = 0.3, 0.2
_MIN_OUTPUT_SHARE, _MIN_OUTPUT_RISE = 0.2, 0.25
# In 273 real sessions the same call gave the same result at most 4 times, and was made at most 7 times.
_MIN_LOOP_RESULTS, _MIN_LOOP_CALLS = 5, 8


def explain_run(run: Run, baseline: list[Run], setup: Sequence[SetupChange] = ()) -> Explanation | None:
    """Explains a cost that is higher than usual. Without a usual cost, only the causes are given."""
    cost, usual_cost = run.value("cost_usd"), _usual_value(baseline, "cost_usd")
    if cost is None:
        return None
    if usual_cost is None:  # as when a new job fails its cap
        return Explanation(None, {}, _find_causes(run, baseline, cost, price_rise_usd=cost))
    if cost <= usual_cost:
        return None
    explanation = _explain_difference(run, baseline, cost, usual_cost)
    for cause, change in product(explanation.findings, setup):
        # The setup finding's usual cache rate allows for the run's length, so only that rate is shown.
        if cause.kind == change.kind == "cache":
            cause.text = describe_cache_change(change.before, change.after)
    return explanation


def explain_suite(runs: list[Run], baseline: list[Run]) -> Explanation | None:
    """Compares each run with its own task where the baseline has that task, and adds up the differences."""
    explanations = []
    for run in runs:
        same_task = [other for other in baseline if other.task == run.task and other.value("cost_usd")] or baseline
        cost, usual_cost = run.value("cost_usd"), _usual_value(same_task, "cost_usd")
        if cost and usual_cost:
            explanations.append(_explain_difference(run, same_task, cost, usual_cost))
    extra_usd = sum(each.extra_usd or 0 for each in explanations)
    if extra_usd <= 0:
        return None

    factors, parts = explanations[0].parts.keys(), {}
    if all(each.parts.keys() == factors for each in explanations):
        parts = {factor: sum(each.parts[factor] for each in explanations) for factor in factors}
    return Explanation(extra_usd, parts, _merge_by_kind([cause for each in explanations for cause in each.findings]))


def _explain_difference(run: Run, baseline: list[Run], cost: float, usual_cost: float) -> Explanation:
    extra_usd, parts = cost - usual_cost, _split_by_factor(run, baseline, cost, usual_cost)
    causes = []
    if extra_usd > 0:
        causes = _find_causes(run, baseline, cost, price_rise_usd=parts.get("price_per_token", extra_usd))
    return Explanation(extra_usd, parts, causes)


def _split_by_factor(run: Run, baseline: list[Run], cost: float, usual_cost: float) -> dict[str, float]:
    """Splits the extra cost over calls, tokens per call and price per token, by the log-mean Divisia index (LMDI).

    The parts add up to the extra cost, in any order. The usual factors are ratios of medians, so that their product
    is the median cost.
    """
    tokens, usual_tokens = run.value("total_tokens"), _usual_value(baseline, "total_tokens")
    if not tokens or not usual_tokens:
        return {}
    calls, usual_calls = run.value("model_calls"), _usual_value(baseline, "model_calls")
    if calls and usual_calls and min(calls, usual_calls) >= 1:
        now = {"model_calls": calls, "tokens_per_call": tokens / calls}
        usual = {"model_calls": usual_calls, "tokens_per_call": usual_tokens / usual_calls}
    else:
        now, usual = {"tokens": tokens}, {"tokens": usual_tokens}
    now["price_per_token"], usual["price_per_token"] = cost / tokens, usual_cost / usual_tokens

    after, before = math.prod(now.values()), math.prod(usual.values())
    logs = {factor: math.log(now[factor] / usual[factor]) for factor in now}
    growth = sum(logs.values())
    log_mean = (after - before) / growth if abs(growth) > 1e-9 else before
    return {factor: log_mean * log for factor, log in logs.items()}


def _usual(baseline: list[Run], figure: Callable[[Run], float | None]) -> float | None:
    """Returns the median of a figure, over the runs that have it."""
    values = [value for value in map(figure, baseline) if value is not None]
    return median(values) if values else None


def _usual_value(baseline: list[Run], metric: str) -> float | None:
    return _usual(baseline, lambda run: run.value(metric) or None)


# Causes


def _find_causes(run: Run, baseline: list[Run], cost: float, price_rise_usd: float) -> list[CostCause]:
    """`price_rise_usd` is the part of the extra cost that comes from a higher price per token."""
    cache, repeat = _cache_cause(run, baseline, cost), _repeat_cause(run, baseline, cost)
    if cache:
        price_rise_usd -= cache.estimate_usd
    causes = (
        cache,
        _model_cause(run, baseline, max(0, price_rise_usd)),
        _version_cause(run, baseline),
        _subagent_cause(run, baseline, cost),
        repeat,
        None if repeat and _repeat_explains_failures(run) else _failure_cause(run, baseline, cost),
        _output_cause(run, baseline, cost),
    )
    return _keep_largest([cause for cause in causes if cause])


def _merge_by_kind(causes: list[CostCause]) -> list[CostCause]:
    by_kind = defaultdict(list)
    for cause in causes:
        by_kind[cause.kind].append(cause)
    merged = []
    for kind, alike in by_kind.items():
        example = max(alike, key=lambda cause: cause.estimate_usd)
        text = f"{example.text} (the most expensive of {counted(len(alike), 'such run')})"
        merged.append(CostCause(kind, text, example.advice, sum(cause.estimate_usd for cause in alike)))
    return _keep_largest(merged)


def _keep_largest(causes: list[CostCause]) -> list[CostCause]:
    return sorted(causes, key=lambda cause: -cause.estimate_usd)[:_MAX_CAUSES]


def _cache_cause(run: Run, baseline: list[Run], cost: float) -> CostCause | None:
    tokens, rate, usual_rate = read_tokens(run), cache_hit_rate(run), _usual(baseline, cache_hit_rate)
    if tokens is None or rate is None or usual_rate is None or usual_rate - rate < _MIN_CACHE_FALL:
        return None

    def relative_cost(hit_rate: float) -> float:
        """Typical rates are good enough, since the estimate only ranks the causes."""
        prompt = tokens.prompt * (1 - hit_rate + TYPICAL_RATES.cache_read * hit_rate)
        return prompt + TYPICAL_RATES.output * (run.value("output_tokens") or 0)

    usd = cost * (1 - relative_cost(usual_rate) / relative_cost(rate))
    advice = "Keep the start of the prompt the same in every call, so that it is cached."
    return CostCause("cache", describe_cache_change(usual_rate, rate), advice, usd)


def _model_cause(run: Run, baseline: list[Run], usd: float) -> CostCause | None:
    uses = Counter(other.model for other in baseline if other.model)
    if not run.model or not uses:
        return None
    [(usual_model, usual_uses)] = uses.most_common(1)
    if uses[run.model] >= min(uses.total() / 4, usual_uses):
        return None
    text = describe_switch("model", usual_model, run.model)
    return CostCause("model", text, "Name the model that you want in the workflow.", usd)


def _version_cause(run: Run, baseline: list[Run]) -> CostCause | None:
    versions = [other.agent_version for other in baseline if other.agent_version]
    if not run.agent_version or not versions or run.agent_version in versions:
        return None
    text = describe_switch("agent version", versions[-1], run.agent_version)
    return CostCause("version", text, "Pin the earlier version, and see whether the cost goes back.", 0)


def _subagent_cause(run: Run, baseline: list[Run], cost: float) -> CostCause | None:
    share, usual_share = _subagent_share(run), _usual(baseline, _subagent_share)
    if not share or share < max(_MIN_SUBAGENT_SHARE, (usual_share or 0) + _MIN_SUBAGENT_RISE):
        return None
    text = f"subagents took {share:.0%} of the cost ({format_usd(share * cost)})"
    if usual_share is not None:
        text += f", usually {usual_share:.0%}"
    usd = (share - (usual_share or 0)) * cost
    return CostCause("subagents", text, "Have the agent start fewer subagents, or give them smaller tasks.", usd)


def _subagent_share(run: Run) -> float | None:
    if run.subagents == 0:
        return 0
    cost, subagent_cost = run.value("cost_usd"), run.value("subagent_cost_usd")
    return min(1, subagent_cost / cost) if cost and subagent_cost else None


def _repeat_cause(run: Run, baseline: list[Run], cost: float) -> CostCause | None:
    streak = run.repeated_call
    # Running the same tests three times is ordinary work, unless they fail each time.
    if streak is None or (streak.calls <= 3 and streak.failures != streak.calls):
        return None
    usual_calls = _usual(baseline, lambda other: other.repeated_call.calls if other.repeated_call else 0)
    if streak.calls < 2 * (usual_calls or 0):
        return None
    text, advice = (
        f"one {code(streak.tool)} call was repeated {streak.calls:,} times",
        "Say in the prompt when to stop.",
    )
    if streak.failures:
        how_often = "each time" if streak.failures == streak.calls else counted(streak.failures, "time")
        text += f" and failed {how_often}"
        advice = END_THE_LOOP
    return CostCause("repeat", text, advice, _cost_of_calls(streak.calls - 1, streak, run, cost))


def _repeat_explains_failures(run: Run) -> bool:
    repeat, failing = run.repeated_call, run.failing_tool
    return bool(repeat and failing and failing.tool == repeat.tool and failing.failures < 2 * repeat.failures)


def _failure_cause(run: Run, baseline: list[Run], cost: float) -> CostCause | None:
    streak = run.failing_tool
    if streak is None or 3 * streak.failures < streak.calls:
        return None
    usual_failures = _usual(baseline, lambda other: other.failing_tool.failures if other.failing_tool else 0)
    if streak.failures < 2 * (usual_failures or 0):
        return None
    text = f"{streak.failures:,} of {streak.calls:,} {code(streak.tool)} calls failed"
    usd = _cost_of_calls(streak.failures, streak, run, cost)
    return CostCause("failures", text, "Check that tool's setup and permissions.", usd)


def _cost_of_calls(wasted_calls: int, streak: CallStreak, run: Run, cost: float) -> float:
    all_calls = max(run.value("model_calls") or 0, run.value("tool_calls") or 0, streak.calls, 1)
    return cost * wasted_calls / all_calls


def _output_cause(run: Run, baseline: list[Run], cost: float) -> CostCause | None:
    output, share, usual_share = run.largest_output, _output_share(run), _usual(baseline, _output_share) or 0
    min_unusual_share = min(2 * usual_share, usual_share + _MIN_OUTPUT_RISE)
    if not output or not share or share < max(_MIN_OUTPUT_SHARE, min_unusual_share):
        return None
    text = (
        f"{code(output.tool)} returned about {output.tokens:,} tokens of output. "
        f"Every later call sent it again, so it made up {share:.0%} of all tokens"
    )
    return CostCause("output", text, "Make that tool print less.", (share - usual_share) * cost)


def _output_share(run: Run) -> float | None:
    tokens = run.value("total_tokens")
    return min(1, run.largest_output.replayed_tokens / tokens) if run.largest_output and tokens else None


# Loops


def find_loop(run: Run) -> CallStreak | None:
    """Returns the longest loop that `LoopFinder` found in the run, if it is long enough to report."""
    if run.same_result:
        return run.same_result if run.same_result.calls >= _MIN_LOOP_RESULTS else None
    repeat = run.repeated_call  # step logs and some other files do not record the results
    if repeat and (repeat.calls >= _MIN_LOOP_CALLS or repeat.calls == repeat.failures >= _MIN_LOOP_RESULTS):
        return repeat
    return None


def find_unusual_loop(run: Run, baseline: list[Run], min_runs: int) -> CallStreak | None:
    """Returns the run's loop. Some jobs poll with no pause, so one without failures must be twice the usual length."""
    loop = find_loop(run)
    if loop is None or loop.failures:
        return loop
    return loop if loop.calls >= 2 * usual_loop_length(baseline, min_runs) else None


def usual_loop_length(baseline: list[Run], min_runs: int) -> float:
    if len(baseline) < min_runs:
        return 0
    return median(loop.calls if loop else 0 for loop in map(find_loop, baseline))
