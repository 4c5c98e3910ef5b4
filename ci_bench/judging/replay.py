"""Replays a history in order, each run against those before it."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct, structs

from ci_bench.judging.baseline import may_join, select
from ci_bench.judging.single import judge_metrics, status_of
from ci_bench.report import MetricResult
from ci_bench.run import LONG_AGO, Run, Status
from ci_bench.thresholds import Rules

RISES = (1.5, 2, 3, 5)
_RISING_METRICS = ("cost_usd", "total_tokens")


class Step(NamedTuple):
    run: Run
    status: Status
    metrics: dict[str, MetricResult]

    @property
    def over_limit(self) -> bool:
        return any(result.over_limit for result in self.metrics.values())


def replay(runs: list[Run], rules: Rules) -> Iterator[Step]:
    """`runs` are one series, oldest first. The status that counts is the replayed one, not the stored one."""
    pool: list[Run] = []
    figures: dict[int, tuple[float | None, ...]] = {}  # read once for each run, not once for each baseline
    for run in runs:
        baseline = select(run, pool, rules.baseline, run.date or LONG_AGO)
        columns = (
            zip(*(figures[id(other)] for other in baseline), strict=True) if baseline else [()] * len(rules.metrics)
        )
        values = {
            name: [value for value in column if value is not None]
            for name, column in zip(rules.metrics, columns, strict=True)
        }
        metrics = judge_metrics(run, values, rules)
        step = Step(run, status_of(run, metrics, rules), metrics)
        replayed = structs.replace(run, status=step.status, over_limit=step.over_limit)
        if may_join(replayed, rules.baseline):
            pool.append(replayed)
            figures[id(replayed)] = tuple(map(run.value, rules.metrics))
        yield step


class Backtest(Struct):
    """One series under one method. Rates are shares of the judged runs, and None if there are none."""

    runs: int
    judged: int
    failed: list[str]
    warned: list[str]
    fail_rate: float | None
    warn_rate: float | None
    caught: dict[str, float | None]


class SeriesBacktest(Struct):
    series: str
    repository: str | None
    method: str  # the one that the thresholds choose
    methods: dict[str, Backtest]


def backtest(steps: list[Step]) -> Backtest:
    judged = [step for step in steps if step.status != "learning"]
    failed, warned = ([step.run.id for step in judged if step.status == status] for status in ("fail", "warn"))
    ordinary = [step for step in judged if not step.run.broke_off and any(r.label for r in step.metrics.values())]

    def share(count: int, of: list[Step]) -> float | None:
        return count / len(of) if of else None

    caught = {f"{rise:g}": share(sum(_would_fail(step, rise) for step in ordinary), ordinary) for rise in RISES}
    return Backtest(
        len(steps), len(judged), failed, warned, share(len(failed), judged), share(len(warned), judged), caught
    )


def _would_fail(step: Step, rise: float) -> bool:
    """Had this run cost `rise` times as much, for as many times the tokens."""
    return any(
        result.value * (rise if name in _RISING_METRICS else 1) > result.limit
        for name, result in step.metrics.items()
        if result.value is not None and result.limit is not None
    )
