"""Room: a higher limit for a run that is dearer for a known reason, which is not its author's fault."""

import math
from collections.abc import Callable

from msgspec import Struct, structs

from ci_bench.config.thresholds import Rules
from ci_bench.judging.metric import judge_metric
from ci_bench.judging.past import Past
from ci_bench.judging.recurring import heavy_peers, limit_among
from ci_bench.judging.scores import Sample
from ci_bench.judging.size import size_trend
from ci_bench.model.metrics import METRICS
from ci_bench.model.result import MetricResult, Room, RoomReason
from ci_bench.model.run import Run, recorded
from ci_bench.model.setup import SetupChange, SetupJudgement

Metrics = dict[str, MetricResult]
_WORTH_SAYING = 1.05  # times the plain limit


class Roomy(Struct):
    metrics: Metrics
    rooms: list[Room]


def with_room(run: Run, metrics: Metrics, past: Past, setup: list[SetupJudgement], rules: Rules) -> Roomy:
    """The z-scores and the statistics stay those of the real baseline. Only limits and statuses change."""
    result = Roomy(metrics, [])
    if rules.method != "log":
        return result

    baseline = under_new_setup(setup, rules)
    if baseline:
        _judge_again(run, result, baseline, rules, Room("setup"))
    trend = size_trend(run, past.baseline)
    if trend:
        resized = [
            _scaled(other, dict.fromkeys(rules.metrics, trend.factor_from(other)))
            for other in baseline or past.baseline
        ]
        _judge_again(run, result, resized, rules, Room("size", usual_lines=trend.usual_lines))
    _allow_a_heavy_task(run, result, past, rules)
    _allow_a_fall(run, result, setup, rules)
    return result


def under_new_setup(setup: list[SetupJudgement], rules: Rules) -> list[Run]:
    """The runs from before a change in the set-up, as they would be after it. Empty if no change gives room."""
    return _repriced([each.change for each in setup if each.gives_room], rules, farther=max)


def _repriced(changes: list[SetupChange], rules: Rules, farther: Callable[[float, float], float]) -> list[Run]:
    if not changes:
        return []
    factors = {}
    for metric in rules.metrics:
        # A step is what the other changes add up to, with any that we cannot see. So the two do not multiply.
        explained = math.prod(each.factors.get(metric, 1) for each in changes if each.kind != "step")
        stepped = math.prod(each.factors.get(metric, 1) for each in changes if each.kind == "step")
        factors[metric] = farther(explained, stepped)
    before = min((each.split.before for each in changes), key=len)
    return [_scaled(run, factors) for run in before]


def _scaled(run: Run, factors: dict[str, float]) -> Run:
    figures = {}
    for metric, factor in factors.items():
        value = run.value(metric)
        if value is not None and METRICS[metric].grows_with_work:
            figures[metric] = value * factor
    return structs.replace(run, **figures)


def _judge_again(run: Run, result: Roomy, baseline: list[Run], rules: Rules, room: Room) -> None:
    """Takes the second verdict for each metric to which it gives a higher limit."""
    for name, first in result.metrics.items():
        second = judge_metric(name, first.value, recorded(baseline, name), rules, run.broke_off)
        if first.limit is None or second.limit is None or second.label is None:
            continue
        if second.limit > first.limit * _WORTH_SAYING:
            result.metrics[name] = _with_limit(first, second, room.reason)
            if room not in result.rooms:
                result.rooms.append(room)


def _with_limit(first: MetricResult, second: MetricResult, reason: RoomReason) -> MetricResult:
    result = structs.replace(first, limit=second.limit, room=reason)
    if first.reason not in ("outlier", "high") or second.reason == "outlier":
        return result
    if second.reason == "high":
        return structs.replace(result, status="warn", reason="high", label="above average")
    return structs.replace(result, status="pass", reason=None, label="above average")


def _allow_a_heavy_task(run: Run, result: Roomy, past: Past, rules: Rules) -> None:
    """The first metric that failed finds the peers. Each failed metric then only warns, if it is like theirs."""
    outliers = {name: each for name, each in result.metrics.items() if each.reason == "outlier"}
    if not outliers:
        return
    leading = next(iter(outliers))
    heavy_from = Sample(recorded(past.baseline, leading)).set_aside_above(METRICS[leading].scale)
    peers = heavy_peers(run, leading, heavy_from, past.others)
    for name, each in outliers.items():
        limit = limit_among(peers, name)
        if limit is None or (each.value or 0) > limit:
            continue
        limit = min(limit, rules.metrics[name].max or math.inf)
        allowed = {"status": "warn", "reason": "high", "label": "above average"}
        result.metrics[name] = structs.replace(each, limit=limit, room="recurring", **allowed)
    if any(each.room == "recurring" for each in result.metrics.values()):
        result.rooms.append(Room("recurring", peers=len(peers)))


def _allow_a_fall(run: Run, result: Roomy, setup: list[SetupJudgement], rules: Rules) -> None:
    """A low figure warns that the agent may have done nothing. It need not, if a cheaper set-up accounts for it."""
    low = [name for name, each in result.metrics.items() if each.reason == "low"]
    falls = [each.change for each in setup if each.change.kind in ("price", "cache", "opening")]
    falls = [change for change in falls if (change.ratio or 1) < 1]
    baseline = _repriced(falls, rules, farther=min) if low else []
    for name in low:
        first = result.metrics[name]
        second = judge_metric(name, first.value, recorded(baseline, name), rules, run.broke_off)
        if second.label and second.reason != "low":
            result.metrics[name] = structs.replace(first, status="pass", reason=None)
