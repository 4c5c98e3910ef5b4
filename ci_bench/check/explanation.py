"""Where the extra money went: its split over three factors, and its likeliest causes.

The likely causes of a dear run. Each needs its data in the run, and a difference from the baseline's habit.

Splits the change in a product over its factors.

The causes of a rise, each as a sentence with its advice.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from statistics import median

from ci_bench.check import causes
from ci_bench.check.causes import (
    CacheHitsFell,
    Cause,
    CostlySubagents,
    Evidence,
    FailingTool,
    LargeOutput,
    ModelChanged,
    RepeatedCall,
    Rise,
    VersionChanged,
)
from ci_bench.check.report import Explanation, Finding, FindingKind
from ci_bench.core import figures
from ci_bench.core.rates import TYPICAL_RATES
from ci_bench.core.run import CallStreak, Run
from ci_bench.core.text import code, counted

_CACHE_FALL = 0.15
_SUBAGENT_SHARE, _SUBAGENT_RISE = 0.3, 0.2
_OUTPUT_SHARE, _OUTPUT_RISE = 0.2, 0.25


def find_causes(run: Run, baseline: list[Run], cost: float, dearer_tokens_usd: float) -> list[Cause]:
    """`dearer_tokens_usd` is the part of the rise that a higher price for each token explains."""
    cache, repeat = _cache(run, baseline, cost), _repeated_call(run, baseline, cost)
    if cache:
        dearer_tokens_usd -= cache.estimate_usd
    failures = None if repeat and _failures_are_the_repeat(run) else _failing_tool(run, baseline, cost)
    causes = (
        cache,
        _model(run, baseline, max(0, dearer_tokens_usd)),
        _version(run, baseline),
        _subagents(run, baseline, cost),
        repeat,
        failures,
        _large_output(run, baseline, cost),
    )
    return [cause for cause in causes if cause]


def usual(baseline: list[Run], figure: Callable[[Run], float | None]) -> float | None:
    """The median of a figure, over the runs that have it."""
    values = [value for value in map(figure, baseline) if value is not None]
    return median(values) if values else None


def _prompt_tokens(run: Run) -> float:
    return (run.input_tokens or 0) + (run.cache_read_tokens or 0) + (run.cache_write_tokens or 0)


def _hit_share(run: Run) -> float | None:
    if run.input_tokens is None or run.cache_read_tokens is None or not 1 <= _prompt_tokens(run) < math.inf:
        return None
    return run.cache_read_tokens / _prompt_tokens(run)


def _cache(run: Run, baseline: list[Run], cost: float) -> Cause | None:
    share, usual_share = _hit_share(run), usual(baseline, _hit_share)
    if share is None or usual_share is None or usual_share - share < _CACHE_FALL:
        return None

    def weighted_tokens(hit_share: float) -> float:
        """In uncached input tokens. Typical rates will do, since this only orders the causes."""
        prompt = _prompt_tokens(run) * (1 - hit_share + TYPICAL_RATES.cache_read * hit_share)
        return prompt + TYPICAL_RATES.output * (run.value("output_tokens") or 0)

    return Cause(CacheHitsFell(usual_share, share), cost * (1 - weighted_tokens(usual_share) / weighted_tokens(share)))


def _model(run: Run, baseline: list[Run], estimate_usd: float) -> Cause | None:
    uses = Counter(other.model for other in baseline if other.model)
    if not run.model or not uses:
        return None
    [(commonest, most_uses)] = uses.most_common(1)
    if uses[run.model] >= min(uses.total() / 4, most_uses):
        return None
    return Cause(ModelChanged(commonest, run.model), estimate_usd)


def _version(run: Run, baseline: list[Run]) -> Cause | None:
    versions = [other.agent_version for other in baseline if other.agent_version]
    if not run.agent_version or not versions or run.agent_version in versions:
        return None
    return Cause(VersionChanged(versions[-1], run.agent_version), 0)


def _subagent_share(run: Run) -> float | None:
    if run.subagents == 0:
        return 0
    cost, by_subagents = run.value("cost_usd"), run.value("subagent_cost_usd")
    return min(1, by_subagents / cost) if cost and by_subagents else None


def _subagents(run: Run, baseline: list[Run], cost: float) -> Cause | None:
    share, usual_share = _subagent_share(run), usual(baseline, _subagent_share)
    if not share or share < max(_SUBAGENT_SHARE, (usual_share or 0) + _SUBAGENT_RISE):
        return None
    return Cause(CostlySubagents(share, share * cost, usual_share), (share - (usual_share or 0)) * cost)


def _repeated_call(run: Run, baseline: list[Run], cost: float) -> Cause | None:
    streak = run.repeated_call
    if streak is None:
        return None
    # Running the same tests three times is ordinary work, unless they fail each time.
    is_a_loop = streak.calls > 3 or streak.failures == streak.calls
    usual_calls = usual(baseline, lambda other: other.repeated_call.calls if other.repeated_call else 0)
    if not is_a_loop or streak.calls < 2 * (usual_calls or 0):
        return None
    return Cause(RepeatedCall(streak), _cost_of_calls(streak.calls - 1, streak, run, cost))


def _failures_are_the_repeat(run: Run) -> bool:
    repeat, failing = run.repeated_call, run.failing_tool
    return bool(repeat and failing and failing.tool == repeat.tool and failing.failures < 2 * repeat.failures)


def _failing_tool(run: Run, baseline: list[Run], cost: float) -> Cause | None:
    streak = run.failing_tool
    if streak is None or 3 * streak.failures < streak.calls:
        return None
    usual_failures = usual(baseline, lambda other: other.failing_tool.failures if other.failing_tool else 0)
    if streak.failures < 2 * (usual_failures or 0):
        return None
    return Cause(FailingTool(streak), _cost_of_calls(streak.failures, streak, run, cost))


def _cost_of_calls(wasted_calls: int, streak: CallStreak, run: Run, cost: float) -> float:
    all_calls = max(run.value("model_calls") or 0, run.value("tool_calls") or 0, streak.calls, 1)
    return cost * wasted_calls / all_calls


def _output_share(run: Run) -> float | None:
    tokens = run.value("total_tokens")
    return min(1, run.largest_output.replayed_tokens / tokens) if run.largest_output and tokens else None


def _large_output(run: Run, baseline: list[Run], cost: float) -> Cause | None:
    share, usual_share = _output_share(run), usual(baseline, _output_share) or 0
    least_unusual = min(2 * usual_share, usual_share + _OUTPUT_RISE)
    if not run.largest_output or not share or share < max(_OUTPUT_SHARE, least_unusual):
        return None
    return Cause(LargeOutput(run.largest_output, share), (share - usual_share) * cost)


def log_mean_split(now: dict[str, float], usual: dict[str, float]) -> dict[str, float]:
    """Each factor's part of the difference between two products (LMDI). The parts add up to it, in any order."""
    after, before = math.prod(now.values()), math.prod(usual.values())
    logs = {factor: math.log(now[factor] / usual[factor]) for factor in now}
    growth = sum(logs.values())
    log_mean = (after - before) / growth if abs(growth) > 1e-9 else before
    return {factor: log_mean * log for factor, log in logs.items()}


_MOST_CAUSES = 3


def explain(run: Run, baseline: list[Run]) -> Rise | None:
    """None unless the run cost more than usual. Without a usual cost, as when a cap fails, there are only causes."""
    cost, usual_cost = run.value("cost_usd"), _usual_value(baseline, "cost_usd")
    if cost is None:
        return None
    if usual_cost is None:
        return Rise(None, {}, _costliest(find_causes(run, baseline, cost, dearer_tokens_usd=cost)))
    if cost <= usual_cost:
        return None
    return _difference(run, baseline, cost, usual_cost)


def explain_suite(runs: list[Run], baseline: list[Run]) -> Rise | None:
    """Each run is set against its own task where the baseline has that task, and the differences are added up."""
    differences = []
    for run in runs:
        same_task = [other for other in baseline if other.task == run.task and other.value("cost_usd")] or baseline
        cost, usual_cost = run.value("cost_usd"), _usual_value(same_task, "cost_usd")
        if cost and usual_cost:
            differences.append(_difference(run, same_task, cost, usual_cost))
    extra_usd = sum(each.extra_usd or 0 for each in differences)
    if extra_usd <= 0:
        return None

    factors, parts = differences[0].parts.keys(), {}
    if all(each.parts.keys() == factors for each in differences):
        parts = {factor: sum(each.parts[factor] for each in differences) for factor in factors}
    return Rise(
        extra_usd, parts, _costliest(_one_of_each_kind([cause for each in differences for cause in each.causes]))
    )


def _difference(run: Run, baseline: list[Run], cost: float, usual_cost: float) -> Rise:
    extra_usd, parts = cost - usual_cost, _split(run, baseline, cost, usual_cost)
    causes = []
    if extra_usd > 0:
        causes = find_causes(run, baseline, cost, dearer_tokens_usd=parts.get("price_per_token", extra_usd))
    return Rise(extra_usd, parts, _costliest(causes))


def _one_of_each_kind(causes: list[Cause]) -> list[Cause]:
    by_kind: dict[type, list[Cause]] = defaultdict(list)
    for cause in causes:
        by_kind[type(cause.evidence)].append(cause)
    merged = []
    for alike in by_kind.values():
        dearest = max(alike, key=lambda cause: cause.estimate_usd)
        merged.append(Cause(dearest.evidence, sum(cause.estimate_usd for cause in alike), runs_in_suite=len(alike)))
    return merged


def _costliest(causes: list[Cause]) -> list[Cause]:
    return sorted(causes, key=lambda cause: -cause.estimate_usd)[:_MOST_CAUSES]


def _usual_value(baseline: list[Run], metric: str) -> float | None:
    return usual(baseline, lambda run: run.value(metric) or None)


def _split(run: Run, baseline: list[Run], cost: float, usual_cost: float) -> dict[str, float]:
    """The usual factors are ratios of medians, so that their product is the median cost."""
    tokens, usual_tokens = run.value("total_tokens"), _usual_value(baseline, "total_tokens")
    if not tokens or not usual_tokens:
        return {}
    calls, usual_calls = run.value("model_calls"), _usual_value(baseline, "model_calls")
    if calls and usual_calls and min(calls, usual_calls) >= 1:
        factors = {"model_calls": calls, "tokens_per_call": tokens / calls}
        usual_factors = {"model_calls": usual_calls, "tokens_per_call": usual_tokens / usual_calls}
    else:
        factors, usual_factors = {"tokens": tokens}, {"tokens": usual_tokens}
    factors["price_per_token"], usual_factors["price_per_token"] = cost / tokens, usual_cost / usual_tokens
    return log_mean_split(factors, usual_factors)


Words = tuple[FindingKind, str, str]  # the kind, the text and the advice


def explanation_of(rise: Rise | None) -> Explanation | None:
    if rise is None:
        return None
    return Explanation(rise.extra_usd, rise.parts, list(map(_finding, rise.causes)))


def _finding(cause: Cause) -> Finding:
    kind, text, advice = _words(cause.evidence)
    if cause.runs_in_suite:
        text += f" (the dearest of {counted(cause.runs_in_suite, 'such run')})"
    return Finding(kind, text, advice, cause.estimate_usd)


def _words(evidence: Evidence) -> Words:
    match evidence:
        case causes.CacheHitsFell(usual_share, share):
            text = f"cache hits fell from {usual_share:.0%} to {share:.0%}"
            return "cache", text, "Keep the start of the prompt the same from call to call."
        case causes.ModelChanged(usual, now):
            text = f"the model changed from {code(usual)} to {code(now)}"
            return "model", text, "Name the model in the workflow if that was not meant."
        case causes.VersionChanged(before, now):
            text = f"the agent version changed from {code(before)} to {code(now)}"
            return "version", text, "Pin the earlier one to compare."
        case causes.CostlySubagents(share, usd, usual_share):
            text = f"subagents took {share:.0%} of the cost ({figures.dollars(usd)})"
            if usual_share is not None:
                text += f", usually {usual_share:.0%}"
            return "subagents", text, "Start fewer, or give them a cheaper model."
        case causes.RepeatedCall(streak):
            return _repeated_call_text(streak)
        case causes.FailingTool(streak):
            text = f"{streak.failures:,} of {streak.calls:,} {code(streak.tool)} calls failed"
            return "failures", text, "Check that tool's set-up and permissions."
        case causes.LargeOutput(output, share):
            text = (
                f"{code(output.tool)} output filled the context: about {output.tokens:,} tokens, "
                f"{share:.0%} of the run once resent with each later call"
            )
            return "output", text, "Make it print less."


def _repeated_call_text(streak: CallStreak) -> Words:
    text = f"one {code(streak.tool)} call was repeated {streak.calls:,} times"
    if not streak.failures:
        return "repeat", text, "Tell the agent when to stop."
    how_often = "each time" if streak.failures == streak.calls else counted(streak.failures, "time")
    return "repeat", f"{text} and failed {how_often}", "Fix what it trips on, or tell the agent when to stop."
