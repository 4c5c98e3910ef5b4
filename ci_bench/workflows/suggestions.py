"""Why a baseline is empty, where an option of the command line would mend it."""

from ci_bench.config.thresholds import Thresholds
from ci_bench.history.protocol import History, Query
from ci_bench.judging.baseline import may_join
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

    rule = thresholds.rules(first.run.series).baseline
    if (
        rule.include == "default-branch"
        and not place.default_branch
        and not any(may_join(run, rule) for run in earlier)
    ):
        return [notes.NAME_THE_DEFAULT_BRANCH]
    return []
