"""Notes: what a reader should know beside the verdict."""

import json
from collections.abc import Mapping

from ci_bench.config.finding import ThresholdsNote
from ci_bench.errors import CiBenchError, GitHubError, HistoryError
from ci_bench.history.protocol import Skipped
from ci_bench.model.estimate import SeriesEstimate
from ci_bench.model.label import Label
from ci_bench.readers.discovery import Discovery
from ci_bench.render import figures
from ci_bench.text.escape import code
from ci_bench.text.phrases import counted, listed

NAME_THE_DEFAULT_BRANCH = (
    "`include: default-branch` leaves out every stored run. "
    "If that branch is neither `main` nor `master`, name it with `--default-branch`."
)
NO_PULL_REQUEST = "This job is on no pull request, so there is no diff to price."
WORKFLOW_CHANGED = (
    "There is no session, so only the diff was judged. "
    "claude-code-action does not start on a pull request that changes its workflow."
)
NO_SESSION_FOUND = (
    "No session of Claude Code, Codex, Gemini CLI, Copilot CLI, Qwen Code or pi was written in this workspace since "
    "the job began, or since its last ci-bench step. If an agent did run, name its file in `session`."
)
PULL_REQUEST_UNKNOWN = (
    "The pull request could not be looked up, so its diff was not priced, and the checkout's thresholds were not used."
)
A_SESSION_IS_MISSING = "One of the named sessions is missing or empty."
LABEL_UNKNOWN = "The label could not be looked up, so it accepts nothing. If it is on, run the job again."
COMMENT_LEFT = "The comment is left as it is: it shows a later commit, or a run of this one."
FORK_NOT_SAVED = "Not saved: a run that may come from a fork never joins the history."
FAILURE_NOT_SAVED = "Not saved: a failed run that may belong to a pull request never joins the history."
_TO_READ_MERGES = "a GITHUB_TOKEN with `pull-requests: read`"
_UNTIL_THE_MERGE = (
    "Until the merge, this pull request's copy applies only where it is stricter than the built-in values."
)


def about_thresholds(note: ThresholdsNote) -> str:
    match note.kind:
        case "checkout differs":
            return f"The checkout's {code(note.file)} differs from the base's, whose thresholds apply until the merge."
        case "not in base":
            return f"The base commit has no {code(note.file)}. {_UNTIL_THE_MERGE}"
        case "base is broken":
            return f"The base's {code(note.file)} cannot be loaded. {_UNTIL_THE_MERGE}"
        case "endless learning":
            return "`baseline.min_runs` is above `baseline.last`, so the gate will never finish learning."
        case "fell back to checkout":
            return f"{note.problem}. The checked-out thresholds apply instead."
        case "fell back to built-in":
            return f"{note.problem}. The built-in thresholds apply instead."
        case "yml ignored":
            return (
                f"thresholds.yml is not read; rename it {note.file}, "
                "or name it with `--thresholds` or the input `thresholds`."
            )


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


def shared_series(series: str) -> str:
    return (
        f"Another step or job of this CI run has the series {code(series)} too. They share one baseline and one "
        "comment, which shows the gravest verdict. Unless they do the same work, set `series` on each."
    )


def carry_over(series: str, similar: str) -> str:
    setting = json.dumps({series: {"baseline": {"also": [similar]}}}, ensure_ascii=False)
    return (
        f"The history has a similar series, {code(similar, 200)}. If this job was renamed, carry its runs over with "
        f"`baseline.also` in the thresholds: {code(f'series: {setting}', 500)}"
    )


def more_series(count: int) -> str:
    return f"Not priced: the {count:,} cheapest series of this repository. Name one with `series`."


def nothing_to_price(series: str) -> str:
    return f"No change to the set-up of {figures.job_name(series)} was found."


def about_estimate(series: list[SeriesEstimate], unpriced_runs: int) -> list[str]:
    notes = []
    young = [code(each.series) for each in series if each.days < 29]
    if young:
        notes.append(f"Scaled up from less than 30 days of runs: {', '.join(young[:10])}.")
    left_as_is = [code(each.series) for each in series if each.usd_per_month and each.new_usd_per_month is None]
    if left_as_is and len(series) > 1:
        notes.append(f"The total counts these as they are now: {', '.join(left_as_is[:10])}.")
    if unpriced_runs:
        notes.append(f"Left out, for lack of a cost: {counted(unpriced_runs, 'run')}.")
    return notes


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


def recorded(read: int, added: int, history_name: str) -> str:
    sentence = f"Recorded {counted(added, 'new run')} in {history_name}"
    if added < read:
        return f"{sentence} ({read - added:,} already there)"
    return sentence


def copied_unknown_fields(names: list[str]) -> str:
    return f"Copied as they are, since this release does not know them: {', '.join(map(code, names[:20]))}"


def kept_their_repositories(counts: Mapping[str, int]) -> str:
    """`counts` are of runs, by repository."""
    runs = counted(sum(counts.values()), "run")
    return f"Kept the repository of {runs} ({_first_names(counts)}): `--repository` is only for runs that name none"


def merges_unknown(counts: Mapping[str, int], cause: str) -> str:
    """`counts` are of pull requests, by repository."""
    pull_requests = counted(sum(counts.values()), "pull request")
    return f"Not known to be merged or not, and so left out: {pull_requests} of {_first_names(counts)}. {cause}."


def why_merges_are_unknown(error: GitHubError) -> str:
    return f"The look-up failed ({code(str(error), 200)}); {error.advice(_TO_READ_MERGES)}"


def merges_refused(error: GitHubError) -> str:
    return f"merges cannot be looked up ({error}); {error.advice(_TO_READ_MERGES)}"


def merges_without_a_repository(count: int) -> str:
    return f"{counted(count, 'pull request')} with no repository cannot be looked up; pass `--repository`."


def _first_names(counts: Mapping[str, int]) -> str:
    names = [code(name) for name in sorted(counts)]
    return listed(names if len(names) <= 4 else [*names[:3], f"{len(names) - 3:,} more"])


def left_out_as_running(count: int) -> str:
    return f"Left out: {counted(count, 'session')} still running"


def measured_without_thresholds(error: CiBenchError) -> str:
    return f"{error}. The runs are measured without your `prices` and `fields`."


def about_the_search(found: Discovery, *, has_runs: bool) -> list[str]:
    """Beside a session of this job's, those of other workspaces are taken to be other jobs'."""
    notes = []
    if found.elsewhere and not has_runs:
        notes.append(
            f"Left out: {counted(found.elsewhere, 'session file')} of agents that worked outside this workspace."
        )
    if found.unreadable and not has_runs:  # the runs have their own note
        notes.append("A folder in which agents keep their sessions cannot be read. The log names it.")
    if found.has_opencode:
        notes.append("opencode has been at work, but its database is not read. Name its output in `session`.")
    return notes


def measured_for_a_later_job(count: int) -> str:
    return f"Measured {counted(count, 'run')}; pass the output `packed-run` to a later job."


def wrote_page(path: object, runs: int) -> str:
    return f"Wrote {path} from {counted(runs, 'run')}"
