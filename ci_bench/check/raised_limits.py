"""Room: a higher limit for a run that is dearer for a known reason, which is not its author's fault.

Whether the size of a pull request predicts its cost, in one series' own history.

A heavy kind of task that keeps coming back. It is far above the baseline each time, but it is no accident.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from statistics import median

import numpy as np
from msgspec import Struct, structs

from ci_bench.check.baseline import Past
from ci_bench.check.loops import loop_in
from ci_bench.check.report import MetricResult, Room, RoomReason, SetupChange, SetupJudgement
from ci_bench.check.scores import Sample, judge_metric
from ci_bench.check.setup.splits import count_spells
from ci_bench.config.thresholds import Rules
from ci_bench.core.metrics import METRICS
from ci_bench.core.run import Run, recorded

_FEWEST_RUNS = 15
_LEAST_T = 3.5
_FARTHEST = math.log(10)  # beyond the largest pull request in the baseline, since costs level off


class SizeTrend(Struct):
    """Cost grows as the changed lines to the power of `slope`."""

    slope: float
    size: float  # of the judged run, as a logarithm
    usual_lines: float

    def factor_from(self, other: Run) -> float:
        """How much more the other run would have cost at the judged run's size."""
        lines = self.usual_lines if other.changed_lines is None else other.changed_lines
        return math.exp(self.slope * (self.size - math.log1p(lines)))


def size_trend(run: Run, baseline: list[Run]) -> SizeTrend | None:
    """None unless the run's pull request is larger than usual, and larger ones have clearly cost more."""
    if run.changed_lines is None:
        return None
    sized = [other for other in baseline if other.changed_lines is not None and other.value("cost_usd")]
    if len(sized) < _FEWEST_RUNS:
        return None
    lines = np.array([other.changed_lines for other in sized], dtype=np.float64)
    sizes, costs = np.log1p(lines), np.log([other.cost_usd or 1 for other in sized])
    if run.changed_lines <= np.median(lines) or not np.ptp(sizes) or not np.ptp(costs):
        return None

    correlation = float(np.corrcoef(sizes, costs)[0, 1])
    t = correlation * math.sqrt((len(sized) - 2) / max(1 - correlation**2, 1e-9))
    if t < _LEAST_T:
        return None
    slope = min(1, correlation * float(costs.std() / sizes.std()))
    size = min(math.log1p(run.changed_lines), float(sizes.max()) + _FARTHEST)
    return SizeTrend(slope, size, float(np.median(lines)))


_CLOSE = 2  # times, either way
_FEWEST_SHARE = 0.02  # of the runs; any long baseline has a few dear ones by chance


def heavy_peers(run: Run, metric: str, heavy_from: float, others: Sequence[Run]) -> list[Run]:
    """Other changes' runs that were as heavy as this one, where they show a recurring kind of task.

    Heavy runs are those that the baseline sets aside or has rejected. Two of them must have an ordinary run in between,
    since an unbroken row is an episode. One is enough if it is of the same named task, which has never been lighter.
    """
    value = run.value(metric)
    if value is None or not _did_its_work(run):
        return []

    def is_peer(other: Run) -> bool:
        theirs = other.value(metric) or 0
        is_close = value / _CLOSE <= theirs <= value * _CLOSE
        is_heavy = other.was_rejected or theirs > heavy_from
        return is_close and is_heavy and _did_its_work(other) and not (run.commit and other.commit == run.commit)

    peers = list(filter(is_peer, others))
    peers_and_lighter_runs = (
        other for other in others if is_peer(other) or (other.value(metric) or 0) < value / _CLOSE
    )
    recurs = count_spells(list(map(is_peer, peers_and_lighter_runs))) >= 2 and _changes_among(peers) >= 2
    # One that only warned may have had this very room. If it could raise the limit, that would creep up without end.
    measured = [peer for peer in peers if peer.status != "warn" or peer.accepted]
    if len(peers) >= _FEWEST_SHARE * len(others) and recurs:
        return measured
    same_task = [is_peer(other) for other in others if run.task and other.task == run.task]
    return measured if same_task and all(same_task) else []


def limit_among(peers: list[Run], metric: str) -> float | None:
    values = recorded(peers, metric)
    return _CLOSE * median(values) if values else None


def _did_its_work(run: Run) -> bool:
    return run.outcome in (None, "ok") and loop_in(run) is None


def _changes_among(runs: Iterable[Run]) -> int:
    return len({run.pull_request or run.commit or run.run_url or id(run) for run in runs})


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
        second = judge_metric(name, first.value, recorded(baseline, name), rules, run.ended_early)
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
        second = judge_metric(name, first.value, recorded(baseline, name), rules, run.ended_early)
        if second.label and second.reason != "low":
            result.metrics[name] = structs.replace(first, status="pass", reason=None)
