"""`backtest`: replays a history under each method, and prints which runs would have failed or warned."""

from collections.abc import Iterator
from datetime import datetime
from typing import get_args

from msgspec import Struct, structs
from rich.console import RenderableType

from ci_bench.check.baseline import BaselinePool, JudgingContext, build_context
from ci_bench.check.judge import Assessment, assess
from ci_bench.check.report import MetricResults, SetupFinding, new_job_wide_ratios
from ci_bench.config.thresholds import Method, Thresholds
from ci_bench.core.console import table
from ci_bench.core.errors import HistoryError
from ci_bench.core.place import DEFAULT_SERIES, mark_default_branch, series_name
from ci_bench.core.progress import Progress
from ci_bench.core.run import UNIX_EPOCH, Run, by_series
from ci_bench.core.text import code, counted
from ci_bench.history.names import rename_runs
from ci_bench.history.store import History, Query

_RISES = (1.5, 2, 3, 5)
_RISING_METRICS = ("cost_usd", "total_tokens")
_COLUMNS = ("Method", "Judged", "Failed", "Rate", "Warned", "Rate", *(f"Catches {rise:g}×" for rise in _RISES))
_MAX_LISTED = 10


class SetupEpisode(SetupFinding, kw_only=True):
    """A setup finding as it was first reported, with the run that had it and the number of runs that it lasted."""

    id: str
    date: datetime | None
    runs: int


class MethodBacktest(Struct, kw_only=True):
    """One job under one method. Rates are shares of the judged runs, and None if there are none."""

    runs: int
    judged: int
    failed: list[str]
    warned: list[str]
    fail_rate: float | None
    warn_rate: float | None
    caught: dict[str, float | None]  # by the size of the rise
    looped: list[str]
    setup: list[SetupEpisode]


class JobBacktest(Struct):
    series: str
    repository: str | None
    method: str  # the one that the thresholds choose
    methods: dict[str, MethodBacktest]


def backtest_history(
    history: History,
    thresholds: Thresholds,
    series: str | None,
    repository: str | None,
    default_branch: str | None,
    progress: Progress,
) -> list[JobBacktest]:
    asked_series = series_name(series or "") or None
    history.register_series(series)
    runs = history.read(Query(asked_series, repository, aliases=thresholds.earlier_names(asked_series)))
    if not runs:
        raise HistoryError(
            f"{history.name} has no runs to replay; check --baseline and --series, or run `ci-bench import`"
        )
    runs = rename_runs(runs, thresholds.earlier_names)
    runs = mark_default_branch(runs, default_branch)

    results = []
    for (name, scope), group in by_series(runs, asked_series or DEFAULT_SERIES).items():
        by_method = {}
        for method in get_args(Method):
            context = build_context(thresholds, name, method=method)
            by_method[method] = summarize_replay(list(progress(replay(group, context), len(group), method)))
        in_use = thresholds.rules(name).method
        results.append(JobBacktest(name or DEFAULT_SERIES, scope or None, in_use, by_method))
    return results


def replay(runs: list[Run], context: JudgingContext) -> Iterator[Assessment]:
    """Judges each of one job's runs, oldest first, against those before it.

    Whether a run joins later baselines depends on its replayed status, and not on the stored one.
    """
    names, pool = list(context.rules.metrics), BaselinePool(context.rules)
    rows: dict[int, tuple[float | None, ...]] = {}  # each run's values, cached because it is in many baselines
    for run in runs:
        now = context.now if run.date else UNIX_EPOCH  # nothing is too old for an undated run
        earlier = pool.earlier_runs(run, now)
        columns = list(zip(*(rows[id(other)] for other in earlier.baseline), strict=True)) or [()] * len(names)
        values = {
            name: [value for value in column if value is not None] for name, column in zip(names, columns, strict=True)
        }
        assessment = assess(run, values, earlier, context)

        warned = new_job_wide_ratios(finding for _, finding in assessment.setup)
        replayed = structs.replace(
            run, status=assessment.status, over_limit=assessment.over_limit, warned_ratios=warned
        )
        pool.add(replayed)
        rows[id(replayed)] = tuple(map(run.value, names))
        yield assessment


def summarize_replay(assessments: list[Assessment]) -> MethodBacktest:
    judged = [each for each in assessments if each.status != "learning"]
    failed = [each.run.id for each in judged if each.status == "fail"]
    warned = [each.run.id for each in judged if each.status == "warn"]
    finished = [each.metrics for each in judged if not each.run.ended_early]
    scored = [metrics for metrics in finished if any(result.label for result in metrics.values())]
    return MethodBacktest(
        runs=len(assessments),
        judged=len(judged),
        failed=failed,
        warned=warned,
        fail_rate=_share(len(failed), len(judged)),
        warn_rate=_share(len(warned), len(judged)),
        caught={f"{rise:g}": _share(sum(_would_fail(each, rise) for each in scored), len(scored)) for rise in _RISES},
        looped=[each.run.id for each in assessments if each.loop],
        setup=_find_episodes(assessments),
    )


def _share(count: int, total: int) -> float | None:
    return count / total if total else None


def _would_fail(metrics: MetricResults, rise: float) -> bool:
    """Whether the run would have failed at `rise` times its cost and tokens."""
    for name, result in metrics.items():
        factor = rise if name in _RISING_METRICS else 1
        if result.value is not None and result.limit is not None and result.value * factor > result.limit:
            return True
    return False


def _find_episodes(assessments: list[Assessment]) -> list[SetupEpisode]:
    """Findings belong to one episode if they have the same kind and direction, and began with the same run."""
    episodes: dict[tuple[object, ...], SetupEpisode] = {}
    for each in assessments:
        for change, finding in each.setup:
            first_run = change.split.since[0] if change.split.since else each.run
            key = (change.kind, change.ratio > 1, first_run.id, first_run.date)
            if key not in episodes:
                episodes[key] = SetupEpisode(**structs.asdict(finding), id=each.run.id, date=each.run.date, runs=0)
            episodes[key].runs += 1
    return list(episodes.values())


def render_backtest(results: list[JobBacktest]) -> Iterator[RenderableType]:
    for result in results:
        in_use = result.methods[result.method]
        job = code(result.series) + (f" in {code(result.repository)}" if result.repository else "")
        yield from (_describe_result(job, in_use), "")
        yield table(_COLUMNS, [_row(name, each, name == result.method) for name, each in result.methods.items()])
        lists = {"Failed runs": in_use.failed, "Runs with a warning": in_use.warned, "Runs that looped": in_use.looped}
        for heading, ids in lists.items():
            if ids:
                yield f"{heading}: {', '.join(map(code, ids[-_MAX_LISTED:]))}{_unlisted_note(len(ids))}"
        if in_use.setup:
            yield "The check would have reported these changes of setup:"
            yield from map(_episode_line, in_use.setup[-_MAX_LISTED:])
        if unlisted := _unlisted_note(len(in_use.setup)):
            yield f" {unlisted}"
        yield ""
    yield '"Catches 2×" is the share of runs that would have failed if they had used twice the money and tokens.'
    yield "To fail fewer runs, raise `fail_z` in thresholds.yaml. To catch smaller rises, lower it."


def _describe_result(job: str, backtest: MethodBacktest) -> str:
    runs = counted(backtest.runs, "run")
    if not backtest.judged:
        return f"{job} has {runs}. The check would still be learning."
    results = f"failed {len(backtest.failed):,} and warned about {len(backtest.warned):,}"
    return f"{job} has {runs}. The check would have judged {backtest.judged:,} of them, {results}."


def _row(method: str, backtest: MethodBacktest, is_in_use: bool) -> list[str]:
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


def _unlisted_note(total: int) -> str:
    return f" and {total - _MAX_LISTED:,} earlier (--json lists them all)" if total > _MAX_LISTED else ""


def _episode_line(episode: SetupEpisode) -> str:
    when = f" on {episode.date:%Y-%m-%d}" if episode.date else ""
    lasted = counted(episode.runs, "run")
    return f"- From run {code(episode.id)}{when}, for {lasted} ({episode.status}): {episode.text}"
