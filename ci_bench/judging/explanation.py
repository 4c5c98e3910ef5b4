"""Where the extra money went: its split over three factors, and its likeliest causes."""

from collections import defaultdict

from ci_bench.judging.causes import find_causes, usual
from ci_bench.judging.decomposition import log_mean_split
from ci_bench.model.causes import Cause, Rise
from ci_bench.model.run import Run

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
