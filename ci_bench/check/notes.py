"""The notes that a report shows beside the verdict: what could not be read, and hints about a thin baseline."""

import json
from collections import Counter
from datetime import UTC, datetime
from difflib import SequenceMatcher

from ci_bench.check.baseline import build_pool, select_job_runs
from ci_bench.check.label import Label
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.errors import CiBenchError, GitHubError, HistoryError
from ci_bench.core.place import Place
from ci_bench.core.run import Run
from ci_bench.core.text import code, counted, listed
from ci_bench.history.store import History, Query, SkippedCounts

NO_PULL_REQUEST = "This job is not on a pull request, so there is no diff to price."
WORKFLOW_CHANGED = (
    "There is no session, so only the diff was judged. "
    "claude-code-action does not start on a pull request that changes its workflow."
)
PULL_REQUEST_UNKNOWN = (
    "The pull request could not be looked up, so its diff was not priced, and the checkout's thresholds were not used."
)
SESSION_MISSING = "One of the named sessions is missing or empty."
LABEL_UNKNOWN = "The label could not be looked up this time, so it accepted nothing."
FORK_NOT_SAVED = "This run was not saved to the history, because it may come from a fork."
FAILURE_NOT_SAVED = "This run was not saved to the history, because it failed and may belong to a pull request."
GRANT_WRITE = "Let this job write to the history (for the default one, `contents: write`), and run it again."

_MAX_RUNS_SEARCHED = 300  # for a similar job, among the repository's latest runs
_MIN_SIMILARITY = 0.6


def label_effect(label: Label, *, covers_this_run: bool) -> str:
    if label.name and covers_this_run:
        return f"The label {code(label.name)} accepts these figures."
    if label.name:
        return (
            f"The label {code(label.name)} accepted an earlier run, not this one. "
            "To accept this one too, remove the label, add it again and re-run the failed job."
        )
    if covers_this_run:
        return "`--accept` accepts these figures."
    return (
        "`--accept` covers an earlier run of this pull request, not this one. "
        "Once this run is saved, `--accepted-at` with a later time accepts it."
    )


def shared_series(series: str) -> str:
    return (
        f"Another step or job of this CI run uses the name {code(series)} too. They share one baseline and one "
        "comment, which shows the most severe verdict. Unless they do the same work, set `series` on each."
    )


def series_not_priced(count: int) -> str:
    return f"The {count:,} cheapest jobs were not priced. To price one of them, set `series` in `mode: estimate`."


def diff_not_read(error: GitHubError) -> str:
    problem, advice = code(str(error), 200), error.advice("`pull-requests: read` and `contents: read`")
    return f"The pull request's files could not be read ({problem}), so its diff was not priced; {advice}."


def broken_thresholds(error: CiBenchError) -> str:
    return f"The thresholds have an error too: {code(str(error), 500)}"


def damaged_history(skipped: SkippedCounts) -> list[str]:
    counts = {"damaged line": skipped.lines, "stray file": skipped.files}
    things = [counted(count, noun) for noun, count in counts.items() if count]
    return [f"The history has {listed(things)}, which the baseline leaves out. The log says where."] if things else []


# The next notes leave the error's message to the log, since it may name a path or a server.


def public_cause(error: CiBenchError) -> str:
    """Says what went wrong without the error's own text, which may name a path or a server."""
    if isinstance(error, HistoryError):
        return f"The history could not be read{because(error)}"
    return "There was an error"


def only_caps(error: CiBenchError) -> str:
    return f"{public_cause(error)}, so only the caps were applied. The log says more."


def nothing_to_judge(error: CiBenchError) -> str:
    what = "history" if isinstance(error, HistoryError) else "thresholds"
    return f"The {what} could not be read, but there was nothing to judge. The log says why."


def budgets_not_applied(cause: str) -> str:
    return f"The budgets cannot be applied: {cause}. The log says more."


def not_saved(error: HistoryError) -> str:
    return f"This run was not saved{because(error)}, so ci-bench cannot learn from it. The log says what to do."


def acceptance_not_saved(reason: str) -> str:
    return f"The acceptance was not saved{reason}, so the first runs after the merge can fail and open an alert."


def other_jobs_not_priced(error: CiBenchError) -> str:
    reason = because(error) if isinstance(error, HistoryError) else ""
    return f"The diff was not priced for the repository's other jobs{reason}. The log says more."


def because(error: HistoryError) -> str:
    return f" because {error.cause}" if error.cause else ""


def suggest_earlier_name(
    history: History, series: str, runs: list[Run], stored: list[Run], thresholds: Thresholds
) -> list[str]:
    """For a job that is still learning, names a similar one that it may have been renamed from."""
    run, rules = runs[0], thresholds.rules(series)
    if len(stored) >= 3 * rules.baseline.min_runs or thresholds.earlier_names(series):
        return []
    pool = build_pool(select_job_runs(stored, runs, run, rules.baseline), rules)
    if len(pool.baseline_for(run, datetime.now(UTC))) >= rules.baseline.min_runs:
        return []

    latest = history.read(Query(repository=run.repository, last=_MAX_RUNS_SEARCHED))
    similar = _most_similar_series(series, [run, *stored], latest)
    if not similar:
        return []
    setting = json.dumps({series: {"baseline": {"also": [similar]}}}, ensure_ascii=False)
    return [
        f"The history has a similar job, {code(similar, 200)}. If this job was renamed, carry its runs over with "
        f"`baseline.also` in `thresholds.yaml`: {code(f'series: {setting}', 500)}"
    ]


def _most_similar_series(series: str, own_runs: list[Run], latest: list[Run]) -> str | None:
    """A job that ran in the same CI run as ours cannot be its earlier name."""
    own_ci_runs = {run.run_url for run in own_runs} - {None}
    siblings = {run.series for run in latest if run.run_url in own_ci_runs}
    sizes = Counter(run.series for run in latest if run.series and run.series not in {series, *siblings})

    def similarity(name: str) -> float:
        shares_a_part = set(name.lower().split("/")) & set(series.lower().split("/"))
        return max(SequenceMatcher(None, name.lower(), series.lower()).ratio(), _MIN_SIMILARITY if shares_a_part else 0)

    candidates = [name for name, size in sizes.items() if size > len(own_runs) and similarity(name) >= _MIN_SIMILARITY]
    return max(candidates, key=similarity, default=None)


def suggest_options(
    history: History, series: str | None, stored: list[Run], thresholds: Thresholds, place: Place
) -> list[str]:
    """Says why the baseline is empty, where a command-line option would fix that."""
    if not stored:
        latest = history.read(Query(last=100))
        if not latest:
            return [f"{code(history.name, 300)} holds no runs yet; `--save` or `record` adds them."]
        others = sorted({run.series for run in latest if run.series and run.series != series})
        if not others:
            return []
        names = ", ".join(map(code, others[:5]))
        return [f"The history has no run of this job. Choose one with `--series`: {names}."]

    rules = thresholds.rules(series)
    must_guess_branch = rules.baseline.include == "default-branch" and not place.default_branch
    if must_guess_branch and not build_pool(stored, rules).eligible:
        return [
            "`include: default-branch` leaves out every stored run. "
            "If that branch is neither `main` nor `master`, name it with `--default-branch`."
        ]
    return []
