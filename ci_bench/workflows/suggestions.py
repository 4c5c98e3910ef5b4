"""Notes on a baseline that may not be the one that the user means, and what would mend it."""

from collections import Counter
from difflib import SequenceMatcher

from ci_bench.config.thresholds import Thresholds
from ci_bench.history.protocol import History, Query
from ci_bench.judging.past import pools_of
from ci_bench.model.place import Place
from ci_bench.model.report import Report
from ci_bench.model.run import Run
from ci_bench.render import notes
from ci_bench.workflows.check_request import CheckRequest

_RUNS_TO_SEARCH = 300  # the repository's latest, of any series
_ALIKE = 0.6


def about_the_series(
    request: CheckRequest, history: History, report: Report, earlier: list[Run], thresholds: Thresholds
) -> list[str]:
    run, baseline, found = report.runs[0].run, report.runs[0].baseline, []
    if not (run.series and history.keeps_places):
        return []
    judged_ids = {each.run.id for each in report.runs}
    has_a_twin = any(run.run_url and each.run_url == run.run_url and each.id not in judged_ids for each in earlier)
    if request.shares_its_series or (request.may_have_a_twin and has_a_twin):
        found.append(notes.shared_series(run.series))

    is_new = baseline.n < baseline.min_runs and len(earlier) < 3 * baseline.min_runs
    if is_new and not thresholds.earlier_names(run.series):
        latest = history.read(Query(repository=run.repository, last=_RUNS_TO_SEARCH))
        similar = _similar_series(run.series, [run, *earlier], latest)
        found += [notes.carry_over(run.series, similar)] if similar else []
    return found


def _similar_series(series: str, own: list[Run], latest: list[Run]) -> str | None:
    """The series that this one may have been renamed from. One that ran in the same CI run is another job."""
    own_ci_runs = {run.run_url for run in own} - {None}
    siblings = {run.series for run in latest if run.run_url in own_ci_runs}
    sizes = Counter(run.series for run in latest if run.series and run.series not in {series, *siblings})

    def likeness(name: str) -> float:
        shares_a_part = set(name.lower().split("/")) & set(series.lower().split("/"))
        return max(SequenceMatcher(None, name.lower(), series.lower()).ratio(), _ALIKE if shares_a_part else 0)

    candidates = [name for name, size in sizes.items() if size > len(own) and likeness(name) >= _ALIKE]
    return max(candidates, key=likeness, default=None)


def about_options(
    history: History, report: Report, earlier: list[Run], thresholds: Thresholds, place: Place
) -> list[str]:
    """Why the baseline is empty, where an option of the command line would mend it."""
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
