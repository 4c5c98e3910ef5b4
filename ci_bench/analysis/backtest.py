"""`backtest`: what the thresholds would have said of a history, under each method.

Replays a history in order, each run against those before it.

A backtest for the terminal.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple, get_args

from msgspec import Struct, field, structs
from rich.console import RenderableType

from ci_bench.check.baseline import Pools
from ci_bench.check.context import JudgingContext, contexts_by_series
from ci_bench.check.judge import ValuesByMetric, assess, judge_metrics
from ci_bench.check.report import MetricResult, SetupFinding, SetupJudgement
from ci_bench.check.setup.wording import finding_of
from ci_bench.config.files import ThresholdsSource
from ci_bench.config.finding import resolve_thresholds
from ci_bench.config.thresholds import Method, Rules
from ci_bench.core.console import table
from ci_bench.core.errors import HistoryError
from ci_bench.core.place import DEFAULT_SERIES, mark_default_branch, series_name
from ci_bench.core.progress import Progress, silent
from ci_bench.core.run import LONG_AGO, Run, Status, by_series
from ci_bench.core.text import code, counted
from ci_bench.history.aliases import WithEarlierNames, WithLongNames, merge_earlier_names, merge_long_names
from ci_bench.history.store import History, Query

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


def replay(runs: list[Run], terms: JudgingContext) -> Iterator[Step]:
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
    ordinary = [step for step in judged if step.was_scored and not step.run.ended_early]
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


_COLUMNS = ("Method", "Judged", "Failed", "Rate", "Warned", "Rate", *(f"Catches {rise:g}×" for rise in RISES))
_MOST_IDS = 10


def episode_of(run: Run, first: SetupJudgement, runs: int, series: str | None) -> Episode:
    return Episode(**structs.asdict(finding_of(first, series)), id=run.id, date=run.date, runs=runs)


def backtest_parts(results: list[SeriesBacktest]) -> Iterator[RenderableType]:
    for result in results:
        yield from _series_parts(result)
        yield ""
    yield "Rates are of the judged runs. A rise multiplies each run's cost and tokens in turn."


def _series_parts(result: SeriesBacktest) -> Iterator[RenderableType]:
    in_use = result.methods[result.method]
    repository = f" in {code(result.repository)}" if result.repository else ""
    yield f"Series {code(result.series)}{repository}: {counted(in_use.runs, 'run')}"
    yield table(_COLUMNS, [_row(method, each, method == result.method) for method, each in result.methods.items()])
    if in_use.failed:
        yield f"Would have failed: {_latest_ids(in_use.failed)}"
    if in_use.warned:
        yield f"Would have warned: {_latest_ids(in_use.warned)}"
    if in_use.looped:
        yield f"Looped: {_latest_ids(in_use.looped)}"
    if in_use.setup:
        yield "The set-up check would have found:"
        yield from map(_episode_line, in_use.setup[-_MOST_IDS:])
    if len(in_use.setup) > _MOST_IDS:
        yield f"  and {len(in_use.setup) - _MOST_IDS:,} earlier (--json lists all)"


def _episode_line(episode: Episode) -> str:
    when = f"{episode.date:%Y-%m-%d}, " if episode.date else ""
    lasted = counted(episode.runs, "run")
    return f"  {episode.status.upper()} {episode.kind} ({when}{code(episode.id)}, for {lasted}): {episode.text}"


def _row(method: str, backtest: Backtest, is_in_use: bool) -> list[str]:
    return [
        f"{method} (in use)" if is_in_use else method,
        f"{backtest.judged:,}",
        f"{len(backtest.failed):,}",
        _percent(backtest.fail_rate),
        f"{len(backtest.warned):,}",
        _percent(backtest.warn_rate),
        *map(_percent, backtest.caught.values()),
    ]


def _percent(share: float | None) -> str:
    return "—" if share is None else f"{share:.1%}"


def _latest_ids(ids: list[str]) -> str:
    text = ", ".join(map(code, ids[-_MOST_IDS:]))
    if len(ids) > _MOST_IDS:
        text += f" and {len(ids) - _MOST_IDS:,} earlier (--json lists all)"
    return text


class BacktestRequest(Struct, frozen=True, kw_only=True):
    thresholds: ThresholdsSource
    series: str | None = None
    repository: str | None = None
    default_branch: str | None = None
    progress: Progress = silent


def backtest_history(request: BacktestRequest, history: History) -> list[SeriesBacktest]:
    thresholds = resolve_thresholds(request.thresholds).thresholds
    asked_series = series_name(request.series or "") or None
    history = WithEarlierNames(WithLongNames(history, request.series), thresholds.earlier_names)
    runs = history.read(Query(asked_series, request.repository))
    if not runs:
        raise HistoryError(f"{history.name} holds no runs to replay; check --baseline and --series, or `record` some")
    runs = mark_default_branch(
        merge_earlier_names(merge_long_names(runs), thresholds.earlier_names), request.default_branch
    )

    results = []
    for (series, repository), group in by_series(runs, asked_series or DEFAULT_SERIES).items():
        by_method = {}
        for method in get_args(Method):
            terms = contexts_by_series(thresholds, method=method)(series)
            steps = list(request.progress(replay(group, terms), len(group), method))
            by_method[method] = backtest(steps)
            by_method[method].setup = [episode_of(*each, series) for each in episodes(steps)]
        in_use = thresholds.rules(series).method
        results.append(SeriesBacktest(series or DEFAULT_SERIES, repository or None, in_use, by_method))
    return results
