"""Notes: what a reader should know beside the verdict."""

from ci_bench.config.finding import ThresholdsNote
from ci_bench.errors import GitHubError, HistoryError
from ci_bench.model.estimate import SeriesEstimate
from ci_bench.model.label import Label
from ci_bench.render import figures
from ci_bench.text.escape import code
from ci_bench.text.phrases import counted

NAME_THE_DEFAULT_BRANCH = (
    "`include: default-branch` leaves out every stored run. "
    "If that branch is neither `main` nor `master`, name it with `--default-branch`."
)
NO_PULL_REQUEST = "This job is on no pull request, so there is no diff to price."
WORKFLOW_CHANGED = (
    "There is no session, so only the diff was judged. "
    "claude-code-action does not start on a pull request that changes its workflow."
)
FORK_NOT_SAVED = "Not saved: a run that may come from a fork never joins the history."
FAILURE_NOT_SAVED = "Not saved: a failed run that may belong to a pull request never joins the history."


def about_thresholds(note: ThresholdsNote) -> str:
    match note.kind:
        case "checkout differs":
            return (
                f"The checkout's {code(note.file)} differs from the base commit's, "
                "whose thresholds apply until the merge."
            )
        case "not in base":
            return f"The base commit has no {code(note.file)}, so the checkout's applies."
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
    advice = "; that needs `pull-requests: read` and `contents: read`" if error.status in (401, 403, 404) else ""
    return f"The pull request's files could not be read ({code(str(error), 200)}), so its diff was not priced{advice}."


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


def recorded(read: int, added: int, history_name: str) -> str:
    sentence = f"Recorded {counted(added, 'new run')} in {history_name}"
    if added < read:
        return f"{sentence} ({read - added:,} already there)"
    return sentence


def copied_unknown_fields(names: list[str]) -> str:
    return f"Copied as they are, since this release does not know them: {', '.join(map(code, names[:20]))}"


def left_out_as_running(count: int) -> str:
    return f"Left out: {counted(count, 'session')} still running"


def measured_for_a_later_job(count: int) -> str:
    return f"Measured {counted(count, 'run')}; pass the output `run` to a later job."


def wrote_page(path: object, runs: int) -> str:
    return f"Wrote {path} from {counted(runs, 'run')}"
