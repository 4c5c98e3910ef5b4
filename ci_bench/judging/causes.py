"""The likely causes of a dear run. Each needs its data in the run, and a difference from the baseline's habit."""

import math
from collections import Counter
from collections.abc import Callable
from statistics import median

from ci_bench.model.causes import (
    CacheHitsFell,
    Cause,
    CostlySubagents,
    FailingTool,
    LargeOutput,
    ModelChanged,
    RepeatedCall,
    VersionChanged,
)
from ci_bench.model.rates import TYPICAL_RATES
from ci_bench.model.run import CallStreak, Run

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
