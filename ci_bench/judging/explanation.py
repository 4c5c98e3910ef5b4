"""Where the extra money went. Each finding needs its data, and a difference from the baseline's habit."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from statistics import median

from ci_bench import units
from ci_bench.analysis.decomposition import log_mean_split
from ci_bench.escape import code
from ci_bench.phrases import counted
from ci_bench.report import Explanation, Finding
from ci_bench.run import CallStreak, Run

_MOST_FINDINGS = 3
_CACHE_FALL = 0.15
_SUBAGENT_SHARE, _OUTPUT_SHARE = 0.3, 0.2
# What a cached and an output token cost beside an uncached input token, at most vendors. Only orders findings.
_CACHED_WEIGHT, _OUTPUT_WEIGHT = 0.1, 5


def explain(run: Run, baseline: list[Run]) -> Explanation | None:
    cost, usual = run.value("cost_usd"), _usual(baseline, lambda other: other.value("cost_usd"))
    if cost is None or (usual is not None and cost <= usual):
        return None
    parts = _parts(run, baseline, cost, usual) if usual else {}
    extra = cost - (usual or 0)
    return Explanation(extra if usual else None, parts, _findings(run, baseline, cost, extra, parts))


def explain_suite(runs: list[Run], baseline: list[Run]) -> Explanation | None:
    """Each run against its own task where the baseline has that, added up."""
    extra, splits, findings = 0.0, [], defaultdict(list)
    for run in runs:
        alike = [other for other in baseline if other.task == run.task and other.value("cost_usd")] or baseline
        cost, usual = run.value("cost_usd"), _usual(alike, lambda other: other.value("cost_usd"))
        if not (cost and usual):
            continue
        extra += cost - usual
        splits.append(split := _parts(run, alike, cost, usual))
        if cost > usual:
            for finding in _findings(run, alike, cost, cost - usual, split):
                findings[finding.kind].append(finding)
    if extra <= 0:
        return None
    comparable = all(split.keys() == splits[0].keys() for split in splits)
    parts = {factor: sum(split[factor] for split in splits) for factor in splits[0]} if comparable else {}
    shared = []
    for found in findings.values():
        dearest = max(found, key=lambda finding: finding.estimate_usd)
        text = f"{dearest.text} (the dearest of {counted(len(found), 'such run')})"
        shared.append(Finding(dearest.kind, text, dearest.advice, sum(finding.estimate_usd for finding in found)))
    return Explanation(extra, parts, _costliest(shared))


def _findings(run: Run, baseline: list[Run], cost: float, extra: float, parts: dict[str, float]) -> list[Finding]:
    cache = list(_cache(run, baseline, cost))
    dearer_tokens = parts.get("price_per_token", extra) - sum(finding.estimate_usd for finding in cache)
    findings = [
        *cache,
        *_changes(run, baseline, max(0, dearer_tokens)),
        *_subagents(run, baseline, cost),
        *_streaks(run, baseline, cost),
        *_output(run, baseline, cost),
    ]
    return _costliest(findings)


def _costliest(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: -finding.estimate_usd)[:_MOST_FINDINGS]


def _usual(baseline: list[Run], figure: Callable[[Run], float | None]) -> float | None:
    values = [value for value in map(figure, baseline) if value is not None]
    return median(values) if values else None


def _parts(run: Run, baseline: list[Run], cost: float, usual_cost: float) -> dict[str, float]:
    """The usual factors are ratios of medians, so that their product is the median cost."""
    tokens, usual_tokens = run.value("total_tokens"), _usual(baseline, lambda other: other.value("total_tokens"))
    if not tokens or not usual_tokens:
        return {}
    calls, usual_calls = run.value("model_calls"), _usual(baseline, lambda other: other.value("model_calls") or None)
    if calls and usual_calls and min(calls, usual_calls) >= 1:
        now = {"model_calls": calls, "tokens_per_call": tokens / calls}
        usual = {"model_calls": usual_calls, "tokens_per_call": usual_tokens / usual_calls}
    else:
        now, usual = {"tokens": tokens}, {"tokens": usual_tokens}
    return log_mean_split(
        now | {"price_per_token": cost / tokens}, usual | {"price_per_token": usual_cost / usual_tokens}
    )


def _prompt_tokens(run: Run) -> float:
    return (run.input_tokens or 0) + (run.cache_read_tokens or 0) + (run.cache_write_tokens or 0)


def _hit_share(run: Run) -> float | None:
    known = run.input_tokens is not None and run.cache_read_tokens is not None and 1 <= _prompt_tokens(run) < math.inf
    return (run.cache_read_tokens or 0) / _prompt_tokens(run) if known else None


def _cache(run: Run, baseline: list[Run], cost: float) -> Iterator[Finding]:
    hits, usual = _hit_share(run), _usual(baseline, _hit_share)
    if hits is None or usual is None or usual - hits < _CACHE_FALL:
        return

    def weight(share: float) -> float:
        return _prompt_tokens(run) * (1 - share + _CACHED_WEIGHT * share) + _OUTPUT_WEIGHT * (
            run.value("output_tokens") or 0
        )

    text = f"cache hits fell from {usual:.0%} to {hits:.0%}"
    advice = "Keep the start of the prompt the same from call to call."
    yield Finding("cache", text, advice, cost * (1 - weight(usual) / weight(hits)))


def _changes(run: Run, baseline: list[Run], dearer_tokens: float) -> Iterator[Finding]:
    models = Counter(other.model for other in baseline if other.model)
    if run.model and models and models[run.model] < min(models.total() / 4, max(models.values())):
        text = f"the model changed from {code(models.most_common(1)[0][0])} to {code(run.model)}"
        yield Finding("model", text, "Name the model in the workflow if that was not meant.", dearer_tokens)
    versions = [other.agent_version for other in baseline if other.agent_version]
    if run.agent_version and versions and run.agent_version not in versions:
        text = f"the agent version changed from {code(versions[-1])} to {code(run.agent_version)}"
        yield Finding("version", text, "Pin the earlier one to compare.", 0)


def _subagent_share(run: Run) -> float | None:
    if run.subagents == 0:
        return 0
    cost, by_subagents = run.value("cost_usd"), run.value("subagent_cost_usd")
    return min(1, by_subagents / cost) if cost and by_subagents else None


def _subagents(run: Run, baseline: list[Run], cost: float) -> Iterator[Finding]:
    share, usual = _subagent_share(run), _usual(baseline, _subagent_share)
    if share and share >= max(_SUBAGENT_SHARE, (usual or 0) + 0.2):
        text = f"subagents took {share:.0%} of the cost ({units.dollars(share * cost)})"
        text += "" if usual is None else f", usually {usual:.0%}"
        yield Finding("subagents", text, "Start fewer, or give them a cheaper model.", (share - (usual or 0)) * cost)


def _streaks(run: Run, baseline: list[Run], cost: float) -> Iterator[Finding]:
    def unusual(size: Callable[[Run], int]) -> bool:
        return size(run) >= 2 * (_usual(baseline, size) or 0)

    def estimate(streak: CallStreak, wasted: int) -> float:
        return cost * wasted / max(run.value("model_calls") or 0, run.value("tool_calls") or 0, streak.calls, 1)

    repeat, failing = run.repeated_call, run.failing_tool
    # Running the same tests three times is ordinary work, unless they fail each time.
    is_loop = repeat is not None and (repeat.calls > 3 or repeat.failures == repeat.calls)
    if repeat and is_loop and unusual(lambda other: other.repeated_call.calls if other.repeated_call else 0):
        text = f"one {code(repeat.tool)} call was repeated {repeat.calls:,} times"
        if repeat.failures:
            text += " and failed " + (
                "each time" if repeat.failures == repeat.calls else counted(repeat.failures, "time")
            )
        advice = f"{'Fix what it trips on, or tell' if repeat.failures else 'Tell'} the agent when to stop."
        yield Finding("repeat", text, advice, estimate(repeat, repeat.calls - 1))
        if failing and failing.tool == repeat.tool and failing.failures < 2 * repeat.failures:
            return  # the same story
    keeps_failing = failing is not None and 3 * failing.failures >= failing.calls
    if failing and keeps_failing and unusual(lambda other: other.failing_tool.failures if other.failing_tool else 0):
        text = f"{failing.failures:,} of {failing.calls:,} {code(failing.tool)} calls failed"
        yield Finding(
            "failures", text, "Check that tool's set-up and permissions.", estimate(failing, failing.failures)
        )


def _output_share(run: Run) -> float | None:
    tokens = run.value("total_tokens")
    return min(1, run.largest_output.replayed_tokens / tokens) if run.largest_output and tokens else None


def _output(run: Run, baseline: list[Run], cost: float) -> Iterator[Finding]:
    share, usual, output = _output_share(run), _usual(baseline, _output_share) or 0, run.largest_output
    if output and share and share >= max(_OUTPUT_SHARE, min(2 * usual, usual + 0.25)):
        text = (
            f"{code(output.tool)} output filled the context: about {output.tokens:,} tokens, "
            f"{share:.0%} of the run once resent with each later call"
        )
        yield Finding("output", text, "Make it print less.", (share - usual) * cost)
