"""Why a baseline is empty, where an option of the command line would mend it."""

from ci_bench.config.thresholds import Thresholds
from ci_bench.history.protocol import History, Query
from ci_bench.judging.past import pools_of
from ci_bench.model.place import Place
from ci_bench.model.report import Report
from ci_bench.model.run import Run
from ci_bench.render import notes


def suggestions(
    history: History, report: Report, earlier: list[Run], thresholds: Thresholds, place: Place
) -> list[str]:
    first = report.runs[0]
    if not earlier:
        latest = history.read(Query(last=100))
        if not latest:
            return [notes.empty_history(history.name)]
        other_series = sorted({run.series for run in latest if run.series and run.series != first.run.series})
        return [notes.choose_a_series(other_series)] if other_series else []

    rules = thresholds.rules(first.run.series)
    must_guess_the_branch = rules.baseline.include == "default-branch" and not place.default_branch
    if must_guess_the_branch and not pools_of(earlier, rules).joinable:
        return [notes.NAME_THE_DEFAULT_BRANCH]
    return []
