"""Reads a pull request's diff for each series that is judged."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from ci_bench.config.thresholds import Thresholds
from ci_bench.errors import GitHubError
from ci_bench.judging.setup.diff import used_models
from ci_bench.judging.setup.splits import USUAL_RUNS
from ci_bench.model.run import Run
from ci_bench.model.series import DEFAULT_SERIES
from ci_bench.workflows.terms import Diffs

if TYPE_CHECKING:
    from ci_bench.diffs.change import Change

OpenChange = Callable[[], "Change"]  # it is called several times, so its maker caches it


class WithDiffs(NamedTuple):
    runs: list[Run]
    diffs: Diffs
    error: GitHubError | None = None  # why the files could not be read


def with_their_diffs(
    runs: list[Run], earlier: list[Run], open_change: OpenChange | None, thresholds: Thresholds
) -> WithDiffs:
    """Each run learns whether its pull request changes the set-up. If GitHub refuses, the runs are judged without."""
    if open_change is None:
        return WithDiffs(runs, {})
    names = dict.fromkeys(run.series for run in runs)
    by_series = {name: [run for run in earlier + runs if run.series in (None, name)] for name in names}
    try:
        diffs = read_diffs(open_change, by_series, thresholds)
    except GitHubError as error:
        return WithDiffs(runs, {}, error)

    def marked(run: Run) -> Run:
        return structs.replace(run, changes_setup=bool(diffs[run.series].setup_paths)) if run.series in diffs else run

    return WithDiffs(list(map(marked, runs)), diffs)


def changes_the_setup(open_change: OpenChange | None) -> bool:
    """Whether a built-in set-up path has changed, or may have."""
    from ci_bench.diffs.paths import setup_paths

    if open_change is None:
        return False
    try:
        change = open_change()
    except GitHubError:
        return True
    return bool(setup_paths(change, ()))


def read_diffs(
    open_change: OpenChange,
    by_series: Mapping[str | None, list[Run]],
    thresholds: Thresholds,
    *,
    even_if_off: bool = False,
) -> Diffs:
    """A series' runs, oldest first, say which agent and model it uses."""
    from ci_bench.diffs.read import Series, read_diff  # which loads yaml

    wanted = [name for name in by_series if even_if_off or thresholds.rules(name).setup.is_on]
    if not wanted:
        return {}
    change, diffs = open_change(), {}
    for name in wanted:
        recent = by_series[name][-USUAL_RUNS:]
        agent = next((run.agent for run in reversed(recent) if run.agent), None)
        series = Series(name or DEFAULT_SERIES, agent, used_models(recent), thresholds.rules(name).setup.paths)
        diffs[name] = read_diff(change, series)
    return diffs
