"""`backtest`: what the thresholds would have said of a history, under each method."""

from typing import get_args

from msgspec import Struct

from ci_bench.config.files import ThresholdsSource
from ci_bench.config.thresholds import Method
from ci_bench.errors import HistoryError
from ci_bench.history.earlier_names import WithEarlierNames, merge_earlier_names
from ci_bench.history.long_names import WithLongNames, merge_long_names
from ci_bench.history.protocol import History, Query
from ci_bench.judging.replay import SeriesBacktest, backtest, episodes, replay
from ci_bench.model.place import mark_default_branch
from ci_bench.model.run import by_series
from ci_bench.model.series import DEFAULT_SERIES, series_name
from ci_bench.progress import Progress, silent
from ci_bench.render.backtest import episode_of
from ci_bench.workflows.terms import terms_by_series
from ci_bench.workflows.thresholds import thresholds_from


class BacktestRequest(Struct, frozen=True, kw_only=True):
    thresholds: ThresholdsSource
    series: str | None = None
    repository: str | None = None
    default_branch: str | None = None
    progress: Progress = silent


def backtest_history(request: BacktestRequest, history: History) -> list[SeriesBacktest]:
    thresholds = thresholds_from(request.thresholds).thresholds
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
            terms = terms_by_series(thresholds, method=method)(series)
            steps = list(request.progress(replay(group, terms), len(group), method))
            by_method[method] = backtest(steps)
            by_method[method].setup = [episode_of(*each, series) for each in episodes(steps)]
        in_use = thresholds.rules(series).method
        results.append(SeriesBacktest(series or DEFAULT_SERIES, repository or None, in_use, by_method))
    return results
