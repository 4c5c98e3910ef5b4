"""Replays a history in order, each run against those before it."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct, structs

from ci_bench.config.thresholds import Rules
from ci_bench.judging.baseline import baseline_of, may_join
from ci_bench.judging.single import ValuesByMetric, judge_metrics, status_of
from ci_bench.model.result import MetricResult
from ci_bench.model.run import LONG_AGO, Run, Status

RISES = (1.5, 2, 3, 5)
_RISING_METRICS = ("cost_usd", "total_tokens")
Row = tuple[float | None, ...]  # one run's value of each judged metric


class Step(NamedTuple):
    run: Run
    status: Status
    metrics: dict[str, MetricResult]

    @property
    def over_limit(self) -> bool:
        return any(result.over_limit for result in self.metrics.values())

    @property
    def was_scored(self) -> bool:
        return any(result.label for result in self.metrics.values())


def replay(runs: list[Run], rules: Rules, now: datetime) -> Iterator[Step]:
    """`runs` are one series, oldest first. Whether a run joins later baselines depends on its replayed status."""
    pool: list[Run] = []
    rows: dict[int, Row] = {}  # by the run's identity: read once, and not again for each baseline that it is in
    for run in runs:
        baseline = baseline_of(run, pool, rules.baseline, now if run.date else LONG_AGO)  # undated: none is too old
        metrics = judge_metrics(run, _by_metric([rows[id(other)] for other in baseline], rules), rules)
        step = Step(run, status_of(run, metrics, rules), metrics)
        replayed = structs.replace(run, status=step.status, over_limit=step.over_limit)
        if may_join(replayed, rules.baseline):
            pool.append(replayed)
            rows[id(replayed)] = tuple(map(run.value, rules.metrics))
        yield step


def _by_metric(rows: list[Row], rules: Rules) -> ValuesByMetric:
    if not rows:
        return {name: [] for name in rules.metrics}
    columns = zip(rules.metrics, zip(*rows, strict=True), strict=True)
    return {name: [value for value in column if value is not None] for name, column in columns}


class Backtest(Struct, kw_only=True):
    """One series under one method. Rates are shares of the judged runs, and None if there are none."""

    runs: int
    judged: int
    failed: list[str]
    warned: list[str]
    fail_rate: float | None
    warn_rate: float | None
    caught: dict[str, float | None]  # by the size of the rise


class SeriesBacktest(Struct):
    series: str
    repository: str | None
    method: str  # the one that the thresholds choose
    methods: dict[str, Backtest]


def backtest(steps: list[Step]) -> Backtest:
    judged = [step for step in steps if step.status != "learning"]
    failed = [step.run.id for step in judged if step.status == "fail"]
    warned = [step.run.id for step in judged if step.status == "warn"]
    ordinary = [step for step in judged if step.was_scored and not step.run.broke_off]
    return Backtest(
        runs=len(steps),
        judged=len(judged),
        failed=failed,
        warned=warned,
        fail_rate=_share(len(failed), judged),
        warn_rate=_share(len(warned), judged),
        caught={f"{rise:g}": _share(sum(_would_fail(step, rise) for step in ordinary), ordinary) for rise in RISES},
    )


def _share(count: int, steps: list[Step]) -> float | None:
    return count / len(steps) if steps else None


def _would_fail(step: Step, rise: float) -> bool:
    """Whether the run would have failed at `rise` times its cost and tokens."""
    for name, result in step.metrics.items():
        factor = rise if name in _RISING_METRICS else 1
        if result.value is not None and result.limit is not None and result.value * factor > result.limit:
            return True
    return False
