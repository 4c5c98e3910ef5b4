from collections.abc import Iterator
from typing import Any, get_args

import click
from msgspec import Struct

from ci_bench import units
from ci_bench.cli import options
from ci_bench.errors import HistoryError
from ci_bench.escape import code
from ci_bench.history.protocol import Query
from ci_bench.judging.replay import RISES, Backtest, backtest, replay
from ci_bench.render.console import show, table
from ci_bench.render.files import as_json
from ci_bench.run import DEFAULT_SERIES, Run, by_series
from ci_bench.thresholds import Method, Thresholds

_LISTED = 10


class _Series(Struct):
    series: str
    repository: str | None
    method: str  # the one that the thresholds choose
    methods: dict[str, Backtest]


@click.command("backtest")
@options.baseline
@options.thresholds
@options.series
@options.repository
@options.as_json
def command(baseline: str, thresholds: Thresholds, series: str | None, repository: str | None, **given: Any) -> None:
    """Replay the history: what these thresholds would have failed, and how large a rise they catch."""
    with options.history_at(baseline) as history:
        runs = history.read(Query(series, repository))
    if not runs:
        raise HistoryError(f"{history.name} holds no runs to replay; check --baseline and --series, or `record` some")
    groups = by_series(runs, series or DEFAULT_SERIES)
    results = [_backtest(name or DEFAULT_SERIES, scope, group, thresholds) for (name, scope), group in groups.items()]
    if given["as_json"]:
        click.echo(as_json({"schema": 1, "series": results}))
    else:
        show([part for result in results for part in _parts(result)])
        click.echo("Rates are of the judged runs. A rise multiplies each run's cost and tokens in turn.")


def _backtest(series: str, scope: str, runs: list[Run], thresholds: Thresholds) -> _Series:
    methods = {
        method: backtest(list(options.progress(replay(runs, thresholds.rules(series, method)), len(runs), method)))
        for method in get_args(Method)
    }
    return _Series(series, scope or None, thresholds.rules(series).method, methods)


def _parts(result: _Series) -> Iterator[Any]:
    def percent(share: float | None) -> str:
        return "—" if share is None else f"{share:.1%}"

    where = f" in {code(result.repository)}" if result.repository else ""
    yield f"Series {code(result.series)}{where}: {units.counted(result.methods['log'].runs, 'run')}"
    yield table(
        ["Method", "Judged", "Failed", "Rate", "Warned", "Rate", *(f"Catches {rise:g}×" for rise in RISES)],
        [
            [
                f"{method} (in use)" if method == result.method else method,
                *(f"{each.judged:,}", f"{len(each.failed):,}", percent(each.fail_rate)),
                *(f"{len(each.warned):,}", percent(each.warn_rate), *map(percent, each.caught.values())),
            ]
            for method, each in result.methods.items()
        ],
    )
    in_use = result.methods[result.method]
    for verb, ids in (("failed", in_use.failed), ("warned", in_use.warned)):
        if ids:
            earlier = f" and {len(ids) - _LISTED:,} earlier (--json lists all)" if len(ids) > _LISTED else ""
            yield f"Would have {verb}: {', '.join(map(code, ids[-_LISTED:]))}{earlier}"
    yield ""
