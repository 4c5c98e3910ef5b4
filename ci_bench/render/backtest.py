"""A backtest for the terminal."""

from collections.abc import Iterator

from msgspec import structs
from rich.console import RenderableType

from ci_bench.judging.replay import RISES, Backtest, Episode, SeriesBacktest
from ci_bench.model.run import Run
from ci_bench.model.setup import SetupJudgement
from ci_bench.render.console import table
from ci_bench.render.setup import finding_of
from ci_bench.text.escape import code
from ci_bench.text.phrases import counted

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
