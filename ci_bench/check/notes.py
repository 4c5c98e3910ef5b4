"""Notes: what a reader should know beside the verdict.

Notes on a baseline that may not be the one that the user means, and what would mend it.
"""

import json
from collections import Counter
from difflib import SequenceMatcher

from ci_bench.check.baseline import pools_of
from ci_bench.check.label import Label
from ci_bench.check.report import Report
from ci_bench.check.request import CheckRequest
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.errors import CiBenchError, GitHubError, HistoryError
from ci_bench.core.place import Place
from ci_bench.core.run import Run
from ci_bench.core.text import code, counted, listed
from ci_bench.history.store import History, Query, Skipped


def shared_series(series: str) -> str:
    return (
        f"Another step or job of this CI run has the series {code(series)} too. They share one baseline and one "
        "comment, which shows the gravest verdict. Unless they do the same work, set `series` on each."
    )


NAME_THE_DEFAULT_BRANCH = (
    "`include: default-branch` leaves out every stored run. "
    "If that branch is neither `main` nor `master`, name it with `--default-branch`."
)
NO_PULL_REQUEST = "This job is on no pull request, so there is no diff to price."
WORKFLOW_CHANGED = (
    "There is no session, so only the diff was judged. "
    "claude-code-action does not start on a pull request that changes its workflow."
)
PULL_REQUEST_UNKNOWN = (
    "The pull request could not be looked up, so its diff was not priced, and the checkout's thresholds were not used."
)
A_SESSION_IS_MISSING = "One of the named sessions is missing or empty."
LABEL_UNKNOWN = "The label could not be looked up, so it accepts nothing. If it is on, run the job again."
FORK_NOT_SAVED = "Not saved: a run that may come from a fork never joins the history."
FAILURE_NOT_SAVED = "Not saved: a failed run that may belong to a pull request never joins the history."


def about_label(label: Label, *, covers_this_run: bool) -> str:
    if label.name and covers_this_run:
        return f"The label {code(label.name)} accepts these figures."
    if label.name:
        return (
            f"The label {code(label.name)} is on, but it accepted an earlier run, not this one. "
            "Remove it, then add it again."
        )
    if covers_this_run:
        return "`--accept` accepts these figures."
    return (
        "`--accept` covers an earlier run of this pull request, not this one. "
        "Once this run is saved, `--accepted-at` with a later time accepts it."
    )


def diff_not_read(error: GitHubError) -> str:
    problem, advice = code(str(error), 200), error.advice("`pull-requests: read` and `contents: read`")
    return f"The pull request's files could not be read ({problem}), so its diff was not priced; {advice}."


def only_caps(error: Exception) -> str:
    what = "There was an error"
    if isinstance(error, HistoryError):
        what = f"The history could not be read{_because(error)}"
    return f"{what}, so only the caps were applied. The log says more."


def broken_thresholds(error: CiBenchError) -> str:
    return f"Also: {code(str(error), 500)}"


def diff_left_out(error: CiBenchError) -> str:
    """The error itself stays in the log, since it may name a path or a server."""
    what = "history" if isinstance(error, HistoryError) else "thresholds"
    return f"The {what} could not be read, but there was nothing to judge. The log says why."


def about_history(skipped: Skipped) -> list[str]:
    things = [
        counted(count, noun)
        for count, noun in ((skipped.lines, "damaged line"), (skipped.files, "stray file"))
        if count
    ]
    return [f"The history has {listed(things)}, which the baseline lacks. The log says where."] if things else []


def carry_over(series: str, similar: str) -> str:
    setting = json.dumps({series: {"baseline": {"also": [similar]}}}, ensure_ascii=False)
    return (
        f"The history has a similar series, {code(similar, 200)}. If this job was renamed, carry its runs over with "
        f"`baseline.also` in the thresholds: {code(f'series: {setting}', 500)}"
    )


def more_series(count: int) -> str:
    return f"Not priced: the {count:,} cheapest series of this repository. Name one with `series`."


def empty_history(name: str) -> str:
    return f"{code(name, 300)} holds no runs yet; `--save` or `record` adds them."


def choose_a_series(names: list[str]) -> str:
    return f"The history has no run of this series. Choose one with `--series`: {', '.join(map(code, names[:5]))}."


def saved(count: int, history_name: str) -> str:
    return f"Saved {counted(count, 'new run')} in {history_name}"


def not_saved(error: HistoryError) -> str:
    return f"The run was not saved, and the verdict stands. {error}"


def not_saved_in_public(error: HistoryError) -> str:
    return f"This run was not saved{_because(error)}, so the baseline does not learn from it."


def _because(error: HistoryError) -> str:
    return f" because {error.cause}" if error.cause else ""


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
        found.append(shared_series(run.series))

    is_new = baseline.n < baseline.min_runs and len(earlier) < 3 * baseline.min_runs
    if is_new and not thresholds.earlier_names(run.series):
        latest = history.read(Query(repository=run.repository, last=_RUNS_TO_SEARCH))
        similar = _similar_series(run.series, [run, *earlier], latest)
        found += [carry_over(run.series, similar)] if similar else []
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
            return [empty_history(history.name)]
        other_series = sorted({run.series for run in latest if run.series and run.series != first.run.series})
        return [choose_a_series(other_series)] if other_series else []

    rules = thresholds.rules(first.run.series)
    must_guess_the_branch = rules.baseline.include == "default-branch" and not place.default_branch
    if must_guess_the_branch and not pools_of(earlier, rules).joinable:
        return [NAME_THE_DEFAULT_BRANCH]
    return []
