"""Replays a history in order, each run against those before it."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct, field, structs

from ci_bench.config.thresholds import Rules
from ci_bench.judging.assessment import ValuesByMetric, assess, judge_metrics
from ci_bench.judging.past import Pools
from ci_bench.judging.terms import Terms
from ci_bench.model.report import SetupFinding
from ci_bench.model.result import MetricResult
from ci_bench.model.run import LONG_AGO, Run, Status
from ci_bench.model.setup import SetupJudgement

RISES = (1.5, 2, 3, 5)
_RISING_METRICS = ("cost_usd", "total_tokens")
Row = tuple[float | None, ...]  # one run's value of each judged metric


class Step(NamedTuple):
    run: Run
    status: Status
    metrics: dict[str, MetricResult]
    setup: tuple[SetupJudgement, ...] = ()
    has_loop: bool = False

    @property
    def over_limit(self) -> bool:
        return any(result.over_limit for result in self.metrics.values())

    @property
    def was_scored(self) -> bool:
        return any(result.label for result in self.metrics.values())


def replay(runs: list[Run], terms: Terms) -> Iterator[Step]:
    """`runs` are one series, oldest first. Whether a run joins later baselines depends on its replayed status."""
    rules, pools = terms.rules, Pools(terms.rules)
    rows: dict[int, Row] = {}  # by the run's identity: read once, and not again for each baseline that it is in
    for run in runs:
        now = terms.now if run.date else LONG_AGO  # for an undated run, none is too old
        baseline = pools.baseline_of(run, now)
        metrics = judge_metrics(run, _by_metric([rows[id(other)] for other in baseline], rules), rules)
        assessed = assess(run, metrics, pools.past_of(run, now, baseline), terms)
        step = Step(run, assessed.status, assessed.metrics, tuple(assessed.setup), assessed.loop is not None)

        over_limit = step.over_limit or any(each.status == "fail" for each in step.setup)
        replayed = structs.replace(run, status=step.status, over_limit=over_limit)
        pools.add(replayed)
        rows[id(replayed)] = tuple(map(run.value, rules.metrics))
        yield step


def _by_metric(rows: list[Row], rules: Rules) -> ValuesByMetric:
    if not rows:
        return {name: [] for name in rules.metrics}
    columns = zip(rules.metrics, zip(*rows, strict=True), strict=True)
    return {name: [value for value in column if value is not None] for name, column in columns}


class Episode(SetupFinding, kw_only=True):
    """A set-up finding as it was first made, and for how many runs it lasted."""

    id: str
    date: datetime | None
    runs: int


class Backtest(Struct, kw_only=True):
    """One series under one method. Rates are shares of the judged runs, and None if there are none."""

    runs: int
    judged: int
    failed: list[str]
    warned: list[str]
    fail_rate: float | None
    warn_rate: float | None
    caught: dict[str, float | None]  # by the size of the rise
    looped: list[str]
    setup: list[Episode] = field(default_factory=list)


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
        looped=[step.run.id for step in steps if step.has_loop],
    )


def episodes(steps: list[Step]) -> list[tuple[Run, SetupJudgement, int]]:
    """Each finding at its first run, with the number of runs that had it. Later runs date it from the same change."""
    found: dict[tuple[str, bool, str], tuple[Run, SetupJudgement, int]] = {}
    for step in steps:
        for each in step.setup:
            change = each.change
            began_with = (*change.split.since, step.run)[0]
            key = (change.kind, (change.ratio or 1) > 1, began_with.key())
            run, first, count = found.get(key, (step.run, each, 0))
            found[key] = run, first, count + 1
    return list(found.values())


def _share(count: int, steps: list[Step]) -> float | None:
    return count / len(steps) if steps else None


def _would_fail(step: Step, rise: float) -> bool:
    """Whether the run would have failed at `rise` times its cost and tokens."""
    for name, result in step.metrics.items():
        factor = rise if name in _RISING_METRICS else 1
        if result.value is not None and result.limit is not None and result.value * factor > result.limit:
            return True
    return False
