"""Asks GitHub which pull requests were merged. What it cannot tell stays unknown, and a note says so."""

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from ci_bench.errors import GitHubError
from ci_bench.model.run import Run
from ci_bench.progress import Progress, silent
from ci_bench.render import notes
from ci_bench.summaries.snapshot import PullRequestKey, Window, runs_by_pull_request

if TYPE_CHECKING:
    from ci_bench.github.client import GitHub


class Merges(NamedTuple):
    merged: list[PullRequestKey]
    notes: list[str]


def ask_about_merges(
    github: "GitHub | None",
    runs: list[Run],
    window: Window,
    repository_of_unnamed_runs: str | None = None,
    progress: Progress = silent,
) -> Merges:
    """About the window's pull requests of which no run is marked as merged. Only a wrong token is an error."""
    if github is None:
        return Merges([], [])
    from ci_bench.github.repository import merge_states

    wanted: dict[str, list[PullRequestKey]] = defaultdict(list)
    for key, own_runs in runs_by_pull_request(runs, window).items():
        if not any(run.merged for run in own_runs):
            wanted[key.repository or (repository_of_unnamed_runs or "").lower()].append(key)
    unnamed = wanted.pop("", [])

    merged: list[PullRequestKey] = []
    unknown: dict[str, dict[str, int]] = defaultdict(dict)  # how many, by cause and repository
    outage = ""  # at the rate limit, or once GitHub gives no answer, nothing more is asked
    for repository, keys in progress(wanted.items(), len(wanted), "Asking GitHub"):
        states: dict[int, bool] = {}
        cause = outage
        try:
            if not outage:
                for number, is_merged in merge_states(github, repository, {key.number for key in keys}):
                    states[number] = is_merged
        except GitHubError as error:
            if error.status == 401:
                raise GitHubError(notes.merges_refused(error)) from None
            cause = notes.why_merges_are_unknown(error)
            outage = cause if error.status is None else ""
        merged += [key for key in keys if states.get(key.number)]
        unanswered = sum(key.number not in states for key in keys)
        if unanswered:
            unknown[cause][repository] = unanswered

    remarks = [notes.merges_unknown(counts, cause) for cause, counts in unknown.items()]
    if unnamed:
        remarks.append(notes.merges_without_a_repository(len(unnamed)))
    return Merges(merged, remarks)
